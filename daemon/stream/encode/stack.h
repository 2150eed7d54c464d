/* A call stack as members of a stream line. */
#pragma once

#include "stacks/frame.h"
#include "stream/encode/writer.h"

/* Writes ,"stack":[...] and, where it was cut short, ,"stack_truncated":true. With
 * `hides_kernel`, the `ip` of a kernel frame is 0x0. */
void encode_stack(struct json *json, const struct stack *stack, bool hides_kernel);
