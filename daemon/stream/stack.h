/* A call stack as members of a stream line. */
#pragma once

#include "enrich/frame.h"
#include "stream/json.h"

/* Writes ,"stack":[...] and, where it was cut short, ,"stack_truncated":true. */
void encode_stack(struct json *json, const struct stack *stack);
