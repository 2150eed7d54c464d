/* The protocol's methods. Each answers its call, now or later, with `call_reply` or `call_fail`.
 *
 * To add one: write it in the file for its subject, declare it here, and give it a row in the table in
 * dispatch.c. Then describe it in request.json and reply.json of proto/schema, and in docs/protocol.md.
 * catalog.c has the shortest examples. */
#pragma once

#include "server/methods/call.h"

/* sessions.c */
void method_start(struct call *call);
void method_check(struct call *call);
void method_stop(struct call *call);
void method_pause(struct call *call);
void method_resume(struct call *call);
void method_status(struct call *call);
void method_list(struct call *call);

/* forget.c */
void method_forget(struct call *call);

/* subscribe.c */
void method_subscribe(struct call *call);

/* history_open.c */
void method_history_open(struct call *call);

/* snapshot.c */
void method_snapshot(struct call *call);
void method_snapshot_list(struct call *call);
void method_snapshot_fetch(struct call *call);

/* daemon.c */
void method_daemon_status(struct call *call);

/* catalog.c */
void method_event_list(struct call *call);
void method_event_describe(struct call *call);
void method_recipe_list(struct call *call);
