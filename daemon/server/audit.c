#include "server/audit.h"

#include "base/log.h"
#include "proto/util/json_get.h"
#include "server/peer.h"
#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#define JOINED_NAMES_SHOWN 64 /* bytes; one item of combined recipes may list hundreds of calls */
#define EVENTS_SHOWN 16

struct peer_text {
	char text[80];
};

/* Under sudo the uid is root's, and the login uid still tells the person. It is -1 where nobody logged in. */
static uid_t login_uid(pid_t pid)
{
	char path[32], digits[16];

	snprintf(path, sizeof(path), "/proc/%d/loginuid", pid);
	if (fd_read_short(open(path, O_RDONLY | O_CLOEXEC), digits, sizeof(digits)) <= 0)
		return (uid_t)-1;
	return (uid_t)strtoul(digits, NULL, 10);
}

static struct peer_text peer_text(const struct peer *peer)
{
	uid_t login = login_uid(peer->pid);
	struct peer_text who;

	if (!peer->pid)
		snprintf(who.text, sizeof(who.text), "uid %u (in another pid namespace)", peer->uid);
	else if (login == (uid_t)-1 || login == peer->uid)
		snprintf(who.text, sizeof(who.text), "uid %u (pid %d)", peer->uid, peer->pid);
	else
		snprintf(who.text, sizeof(who.text), "uid %u (pid %d, login uid %u)", peer->uid, peer->pid,
			 login);
	return who;
}

/* The target comes first, so that long event names cannot push it out of the message. */
static void start_log(const struct registry_entry *entry, struct json_object *info, const char *relation,
		      const char *agent)
{
	const struct spec *spec = session_info(entry->session)->spec;
	struct json_object *recipe = member(member(info, "spec"), "recipe");
	char what[ERROR_MESSAGE_MAX] = "";
	FILE *out = fmemopen(what, sizeof(what), "w");

	if (out) {
		if (recipe)
			fprintf(out, "recipe %s, with ", json_object_get_string(recipe));
		for (size_t i = 0; i < spec->event_count && i < EVENTS_SHOWN; i++)
			fprintf(out, "%s%.*s", i ? ", " : "",
				spec->is_combined ? JOINED_NAMES_SHOWN : INT_MAX, spec->events[i].names);
		if (spec->event_count > EVENTS_SHOWN)
			fprintf(out, " and %zu more", spec->event_count - EVENTS_SHOWN);
		fclose(out);
	}
	log_session(LOG_NOTICE, entry->name, "started %s %s on %s: %.*s", relation, agent,
		    member_string(info, "target"), (int)sizeof(what), what);
}

void audit_start_by(const struct registry_entry *entry, const struct peer *peer)
{
	struct json_object *info = entry_describe(entry, NULL);

	start_log(entry, info, "by", peer_text(peer).text);
	json_object_put(info);
}

void audit_start_from(const struct registry_entry *entry, const char *source)
{
	struct json_object *info = entry_describe(entry, NULL), *warnings = member(info, "warnings");

	start_log(entry, info, "from", source);
	for (size_t i = 0; i < array_length(warnings); i++)
		log_session(LOG_WARNING, entry->name, "%s",
			    json_object_get_string(json_object_array_get_idx(warnings, i)));
	json_object_put(info);
}

void audit_change(const char *session, const char *change, const struct peer *peer)
{
	log_session(LOG_NOTICE, session, "%s by %s", change, peer_text(peer).text);
}
