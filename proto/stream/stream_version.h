/* The `version` of a stream's `session` line. Adding keys or types of line does not change it. */
#pragma once

#define STREAM_VERSION 1
