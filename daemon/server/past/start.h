/* Finds the session of a history with which a subscription begins. It blocks, and any thread may call it. */
#pragma once

#include "server/past/survey.h"
#include "stream/selection.h"

struct start_search {
	struct history_reach reach;
	const struct selection *selection;
	uint64_t id;	  /* the session that is wanted, or 0 for the first that reaches `selection->since` */
	bool newest_only; /* with no `id`, it is to find only `newest` */
	uint64_t next_file; /* if `id` ran unrecorded: the number of the first file after it; else 0 */

	/* What was found. The caller owns the JSON. */
	uint64_t number;	    /* of that session's oldest file, or 0 */
	struct json_object *header; /* its `session` line */
	uint64_t next_id;	    /* the first session from `next_file` on, or 0 */
	struct file_survey tail;    /* its last file */
	struct file_survey newest;  /* the history's last file */
	uint64_t newest_first;	    /* the oldest file of that one's session */
	struct json_object
		*events; /* an object with a key for each event of that session and the later ones */
};

/* Sets `id` too. Returns 0 or a negative errno. */
int start_search_run(struct start_search *search);
