/* The kernel's TCP and socket tracepoints, which spread two addresses over up to seven fields. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct json_object;

/* The fields that `socket_print` stands for, between spaces. */
#define SOCKET_FIELDS " saddr daddr saddr_v6 daddr_v6 sport dport family oldstate newstate "

/* Whether the sample has the addresses and ports of both ends. */
bool socket_is_in(struct json_object *line);
/* Prints " 10.0.0.1:41000->10.0.0.2:80 SYN_SENT->ESTABLISHED": the local end, the peer, and any change of
 * state. */
void socket_print(FILE *out, struct json_object *line);
