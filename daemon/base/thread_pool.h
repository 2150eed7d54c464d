/* Runs slow work on other threads, and reports back on the loop. */
#pragma once

#include <stdbool.h>

struct event_base;
struct thread_pool;

/* The caller owns it, and keeps it alive until `done` is called. */
struct job {
	void (*work)(void *context); /* on another thread */
	void (*done)(void *context); /* on the loop, afterwards */
	void *context;
	struct job *next;
	bool in_line;
};

struct thread_pool *thread_pool_new(struct event_base *base);

/* Waits for every job, and calls each `done` that is still due. */
void thread_pool_free(struct thread_pool *pool);

/* No job waits behind another: threads are made as needed, and end when they have been idle a while. */
void thread_pool_run(struct thread_pool *pool, struct job *job);

/* For work that any number of clients may ask for at once: only a few such jobs run, and the others wait in
 * the order they came. */
void thread_pool_run_in_line(struct thread_pool *pool, struct job *job);
