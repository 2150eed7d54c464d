#include "client/cli/view/socket.h"

#include "client/cli/view/table.h"
#include "proto/util/json_get.h"

#include <string.h>

#define STATE_PREFIX "TCP_"
#define MAPPED_PREFIX "::ffff:"

bool socket_is_in(struct json_object *line)
{
	struct json_object *fields = member(line, "fields");

	return *member_string(fields, "saddr_v6") && *member_string(fields, "daddr_v6") &&
	       member(fields, "sport") && member(fields, "dport");
}

static const char *prefix_skip(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix);
}

/* The kernel fills the IPv6 field for IPv4 too, with the mapped address. */
static void end_print(FILE *out, struct json_object *fields, const char *address_key, const char *port_key)
{
	const char *address = member_string(fields, address_key);
	bool is_v4 = strchr(address, '.');

	fputs(is_v4 ? "" : "[", out);
	cell_print_padded(out, is_v4 ? prefix_skip(address, MAPPED_PREFIX) : address, 0);
	fputs(is_v4 ? ":" : "]:", out);
	cell_print(out, member(fields, port_key), CELL_TEXT, SIZE_MAX);
}

static void state_print(FILE *out, struct json_object *line, const char *key)
{
	const char *name = member_string(member(line, "names"), key);

	if (*name)
		cell_print_padded(out, prefix_skip(name, STATE_PREFIX), 0);
	else
		cell_print(out, member(member(line, "fields"), key), CELL_TEXT, SIZE_MAX);
}

void socket_print(FILE *out, struct json_object *line)
{
	struct json_object *fields = member(line, "fields");

	fputc(' ', out);
	end_print(out, fields, "saddr_v6", "sport");
	fputs("->", out);
	end_print(out, fields, "daddr_v6", "dport");
	if (!member(fields, "oldstate") && !member(fields, "newstate"))
		return;
	fputc(' ', out);
	state_print(out, line, "oldstate");
	fputs("->", out);
	state_print(out, line, "newstate");
}
