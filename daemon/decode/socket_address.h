/* A `struct sockaddr` as text. */
#pragma once

#include "decode/bytes.h"
#include "decode/tracepoint/text_buffer.h"

/* Appends "10.0.0.1:80" or "[::1]:443". For any other family it appends nothing and returns false. */
bool socket_address_write_ip(struct text *text, struct bytes address);

/* The same, or a Unix socket's path or "@abstract" name, or else the family and the other bytes in hex, as in
 * "AF_NETLINK:00000000000001000000". It appends nothing for a Unix socket without a name. */
void socket_address_write(struct text *text, struct bytes address);
