/* Makes sure that no program reports success after its output has gone nowhere. */
#pragma once

/* Call it first in main. It fills the standard descriptors that are closed, so that no socket or file takes
 * their place, and a write to a closed standard output still fails. When the program exits with 0 although
 * stdio could not write to standard output, it says so and exits with 1. A reader that has left its pipe is
 * no failure. Code that writes to the descriptor itself checks its own writes. */
void standard_streams_guard(void);
