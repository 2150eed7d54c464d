#include "decode/socket_address.h"

#include "decode/syscall/types.h"

#include <arpa/inet.h>
#include <stddef.h>

/* inet_ntop would call sprintf, which costs more than the rest of a line. */
static void write_ipv4(struct text *text, const unsigned char *bytes)
{
	for (int i = 0; i < 4; i++) {
		text_number(text, bytes[i], 10, 1);
		text_add(text, ".", i < 3);
	}
}

bool socket_address_write_ip(struct text *text, struct bytes address)
{
	struct sockaddr_in6 copy = { 0 };
	char ipv6[INET6_ADDRSTRLEN];

	memcpy(&copy, address.data, address.size < sizeof(copy) ? address.size : sizeof(copy));
	if (copy.sin6_family == AF_INET && address.size >= offsetof(struct sockaddr_in, sin_zero)) {
		write_ipv4(text, address.data + offsetof(struct sockaddr_in, sin_addr));
	} else if (copy.sin6_family == AF_INET6 &&
		   address.size >= offsetof(struct sockaddr_in6, sin6_scope_id)) {
		text_string(text, "[");
		text_string(text, inet_ntop(AF_INET6, &copy.sin6_addr, ipv6, sizeof(ipv6)));
		text_string(text, "]");
	} else {
		return false;
	}
	text_string(text, ":");
	text_number(text, ntohs(copy.sin6_port), 10, 1);
	return true;
}

/* An abstract name is all the bytes after its first NUL. A path ends at a NUL, if it has one. */
static void write_unix(struct text *text, struct bytes name)
{
	if (name.size && !name.data[0]) {
		text_string(text, "@");
		text_add(text, name.data + 1, name.size - 1);
	} else {
		text_add(text, name.data, strnlen((const char *)name.data, name.size));
	}
}

void socket_address_write(struct text *text, struct bytes address)
{
	const struct symbol_name *known = call_families;
	sa_family_t family;
	struct bytes rest;

	if (address.size < sizeof(family) || socket_address_write_ip(text, address))
		return;
	memcpy(&family, address.data, sizeof(family));
	rest = (struct bytes){ address.data + sizeof(family), address.size - sizeof(family) };
	if (family == AF_UNIX) {
		write_unix(text, rest);
		return;
	}
	while (known->name && known->value != family)
		known++;
	text_string(text, known->name ?: "AF_");
	if (!known->name)
		text_number(text, family, 10, 1);
	/* The rest of AF_UNSPEC means nothing, and programs leave it uninitialised. */
	for (size_t i = 0; family != AF_UNSPEC && i < rest.size; i++) {
		text_add(text, ":", !i);
		text_number(text, rest.data[i], 16, 2);
	}
}
