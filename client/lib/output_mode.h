/* The mode of a new file that -o names. Traces hold kernel addresses and other users' doings. */
#pragma once

#define OUTPUT_FILE_MODE 0640
