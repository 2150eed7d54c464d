/* The file that stands in for a CPU's ring and AUX area, in that order. */
#pragma once

#ifndef MOCK_PT
#define MOCK_PT "mock-pt"
#endif
#define MOCK_PMU_TYPE 4242
#define MOCK_PAGE 4096
#define MOCK_RING (256 << 10)
#define MOCK_AREA (16 << 10)
