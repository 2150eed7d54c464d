/* Everything that one worker leaves for the next, each with an id and the version of its layout.
 *
 * Most entries are parts of a session's durable memory, which `durable_part` finds by id. A worker never
 * reads what was written under other versions than its own.
 *
 * To change a layout, raise its version here and run `tests/layouts --update`. Do so too when the same bytes
 * get another meaning, which no test can see. To add one, append a row with the next id, name its types with
 * DURABLE_LAYOUT, and run the same command. To retire one, raise its version and keep its row. */
#pragma once

/* ROW(name, id, version) */
#define DURABLE_LAYOUTS(ROW)                                                                                 \
	ROW(DURABLE_HEADER, 0, 1)	 /* the list of parts, and the undo log */                           \
	ROW(DURABLE_KEEPER_TAGS, 1, 5)	 /* no part: what each descriptor that the keeper holds is for */    \
	ROW(DURABLE_REFUSALS, 2, 1)	 /* no part: the table of sessions that could not start */           \
	ROW(DURABLE_SESSION, 3, 7)	 /* a session's identity, and where it is in its life */             \
	ROW(DURABLE_SPEC_GIVEN, 4, 1)	 /* JSON text */                                                     \
	ROW(DURABLE_SPEC_EXPANDED, 5, 1) /* JSON text */                                                     \
	ROW(DURABLE_EVENT_DEFS, 6, 7)                                                                        \
	ROW(DURABLE_BACKLOG, 7, 2) /* also covers the backlog's own file */                                  \
	ROW(DURABLE_TASKS, 8, 1)                                                                             \
	ROW(DURABLE_CGROUPS, 9, 1)                                                                           \
	ROW(DURABLE_MAPS, 10, 1)                                                                             \
	ROW(DURABLE_KERNEL_FRAMES, 11, 1)                                                                    \
	ROW(DURABLE_LOSS_LOG, 12, 3)                                                                         \
	ROW(DURABLE_ANALYSIS, 13, 2)                                                                         \
	ROW(DURABLE_CAPTURE, 14, 2)                                                                          \
	ROW(DURABLE_DRAIN, 15, 4)                                                                            \
	ROW(DURABLE_COUNTERS, 16, 1)                                                                         \
	ROW(DURABLE_SYSCALLS, 17, 10) /* also covers the map and the records of the BPF programs */          \
	ROW(DURABLE_SYSCALL_COUNTERS, 18, 1)                                                                 \
	ROW(DURABLE_UNFINISHED, 19, 3)                                                                       \
	ROW(DURABLE_THINNING, 20, 2)

#define DURABLE_ROW_ID(name, id, version) name = (id),
enum durable_id {
	DURABLE_LAYOUTS(DURABLE_ROW_ID)
};

/* What keeper and worker compare. It is the sum of the versions, so it rises whenever one of them does. */
#define DURABLE_ROW_PLUS(name, id, version) +(version) /* NOLINT(bugprone-macro-parentheses) */
#define WORKER_STATE_VERSION (0 DURABLE_LAYOUTS(DURABLE_ROW_PLUS))

/* Names the types that a layout consists of, beside their definitions; nested types are found without help.
 * Several files may name types for one id, each once. It makes no code, only debug information that
 * tests/layouts reads. */
#define DURABLE_LAYOUT(id, ...) typedef void layout_of_##id(__VA_ARGS__)
/* Stands among those types for a constant that the layout depends on, but that no type shows. */
#define DURABLE_NUMBER(number) char(*)[number]
