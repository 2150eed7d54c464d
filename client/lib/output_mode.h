/* The mode of a new file that -o names. Others may not read it, because traces hold kernel addresses and show
 * what other users do. */
#pragma once

#define OUTPUT_FILE_MODE 0640
