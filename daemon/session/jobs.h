/* Runs slow work on other threads, and reports back on the loop. */
#pragma once

#include <stdbool.h>

struct event_base;
struct jobs;

/* The caller owns it, and keeps it alive until `done` is called. */
struct job {
	void (*work)(void *context); /* on another thread */
	void (*done)(void *context); /* on the loop, afterwards */
	void *context;
	struct job *next;
	bool in_line;
};

struct jobs *jobs_new(struct event_base *base);

/* Waits for every job, and calls what is left of their `done`. */
void jobs_free(struct jobs *jobs);

/* No job waits behind another: threads are made as they are needed, and end when they have been idle a while.
 */
void jobs_run(struct jobs *jobs, struct job *job);

/* For work that any number of clients may ask for at once: only a few such jobs run, and the others wait in
 * the order they came. */
void jobs_run_in_line(struct jobs *jobs, struct job *job);
