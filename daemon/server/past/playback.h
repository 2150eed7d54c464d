/* Sends one subscriber the lines of one session from a history's files. It blocks, so it runs off the loop,
 * and touches nothing but the files, the socket and its own struct.
 *
 * Between two runs it keeps no lines. When the socket fills it notes how much of the frame has gone, and the
 * next run decompresses that frame again. So a subscriber that stops reading holds an open file, and memory
 * for frames is needed only by the few runs that the thread pool lets go at once. */
#pragma once

#include "proto/history/index.h"
#include "server/past/survey.h"
#include "stream/backlog.h"
#include "stream/selection.h"

/* What a playback holds while it has a file open, and what a run adds to that at most. */
#define PLAYBACK_MEMORY (80U << 10)
#define PLAYBACK_RUN_MEMORY (HISTORY_TEXT_MAX + HISTORY_PACKED_MAX + (256U << 10))

struct evbuffer;
struct history_walk;

enum playback_outcome {
	PLAYBACK_MORE,	  /* it has had its time, or has reached `held` */
	PLAYBACK_BLOCKED, /* the socket is full */
	PLAYBACK_DRY,	  /* the files have no more of this session; see `next_id` */
	PLAYBACK_ENDED,	  /* the `end` line of the last session is in `pending` */
	PLAYBACK_FAILED,
};

/* Set the first group of members, set `fd` to -1, and zero the rest. */
struct playback {
	struct history_reach reach; /* `first` moves on with the files */
	struct selection selection;
	struct cursor at;   /* the last line that was sent or passed over */
	uint64_t accounted; /* the samples up to there, or HISTORY_UNKNOWN */
	struct cursor last; /* the newest line when the subscription began */
	bool introduced;    /* the subscriber has the `session` line that goes with `at` */
	/* Lines of its own making. They follow what the run has sent, and the caller sends them before the
	 * next. */
	struct evbuffer *pending;

	/* Set before each run. */
	struct backlog_cursor
		held;	    /* the oldest line that the backlog can give instead; `seq` is 0 for none */
	bool growing;	    /* the session may still write to the files */
	bool has_uncounted; /* it has had losses of unknown size */

	uint64_t next_id; /* after PLAYBACK_DRY: the session that follows in the files, or 0 */
	uint64_t missed;  /* samples that were pruned unread, since the caller last cleared it */

	int fd;
	uint64_t number, size;
	struct history_walk *walk;
	struct history_frame frame;
	bool has_frame, files_missing;
	bool sent_damaged; /* what was sent of the frame is the `lost` line that stands for it */
	size_t sent;	   /* of the frame's selected lines; while it is not 0, no other line may be sent */
};

enum playback_outcome playback_run(struct playback *playback, int socket_fd);

/* Lets go of the open file. The next run finds its place again. */
void playback_rest(struct playback *playback);

/* Adds what this subscriber chose to a `session` line. */
void playback_mark_header(const struct playback *playback, struct json_object *header);

/* Puts the `session` line of the stream's next session into `pending`, and takes it over. Returns 0 or
 * -ENOMEM. */
int playback_introduce(struct playback *playback, struct json_object *header);
