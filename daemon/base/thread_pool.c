#include "base/thread_pool.h"

#include <errno.h>
#include <event2/event.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define IDLE_SECONDS 5
#define IN_LINE_RUNNING_MAX 2

struct thread_pool {
	struct event *finished_event;
	int finished_fd;
	/* Only the loop's thread uses these. */
	unsigned int unfinished, in_line_running;
	struct job *line_first, *line_last;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake, gone;
	struct job *waiting, *finished;
	unsigned int threads, idle, waiting_count;
	bool closing;
};

static void job_finish(struct thread_pool *pool, struct job *job)
{
	pthread_mutex_lock(&pool->lock);
	job->next = pool->finished;
	pool->finished = job;
	/* From here on this thread is as good as idle, so the loop's next job does not make another. */
	pool->idle++;
	pthread_mutex_unlock(&pool->lock);
	eventfd_write(pool->finished_fd, 1);
}

/* NULL means that the thread should end. */
static struct job *job_take(struct thread_pool *pool)
{
	struct timespec deadline;
	struct job *job;
	int result = 0;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += IDLE_SECONDS;
	pthread_mutex_lock(&pool->lock);
	while (!pool->waiting && !pool->closing && result != ETIMEDOUT)
		result = pthread_cond_clockwait(&pool->wake, &pool->lock, CLOCK_MONOTONIC, &deadline);
	pool->idle--;
	job = pool->waiting;
	if (job) {
		pool->waiting = job->next;
		pool->waiting_count--;
	} else {
		pool->threads--;
		pthread_cond_signal(&pool->gone);
	}
	pthread_mutex_unlock(&pool->lock);
	return job;
}

static void *thread_main(void *context)
{
	struct thread_pool *pool = context;

	for (struct job *job; (job = job_take(pool));) {
		job->work(job->context);
		job_finish(pool, job);
	}
	return NULL;
}

static bool thread_start(struct thread_pool *pool)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, thread_main, pool) != 0)
		return false;
	pthread_detach(thread);
	pool->threads++;
	pool->idle++;
	return true;
}

void thread_pool_run(struct thread_pool *pool, struct job *job)
{
	bool has_thread;

	pool->unfinished++;
	pthread_mutex_lock(&pool->lock);
	has_thread = pool->idle > pool->waiting_count || thread_start(pool) || pool->threads;
	if (has_thread) {
		job->next = pool->waiting;
		pool->waiting = job;
		pool->waiting_count++;
	}
	pthread_mutex_unlock(&pool->lock);
	if (has_thread) {
		pthread_cond_signal(&pool->wake);
		return;
	}
	/* The host allows no thread. A stalled loop is better than a session that never ends. */
	job->work(job->context);
	job_finish(pool, job);
	pool->idle--;
}

static void line_advance(struct thread_pool *pool)
{
	struct job *job = pool->line_first;

	if (!job || pool->in_line_running == IN_LINE_RUNNING_MAX)
		return;
	pool->line_first = job->next;
	pool->in_line_running++;
	thread_pool_run(pool, job);
}

void thread_pool_run_in_line(struct thread_pool *pool, struct job *job)
{
	job->in_line = true;
	job->next = NULL;
	*(pool->line_first ? &pool->line_last->next : &pool->line_first) = job;
	pool->line_last = job;
	line_advance(pool);
}

static void jobs_collect(evutil_socket_t fd, short what, void *context)
{
	struct thread_pool *pool = context;
	struct job *job, *next;
	eventfd_t count;

	(void)what;
	eventfd_read(fd, &count);
	pthread_mutex_lock(&pool->lock);
	job = pool->finished;
	pool->finished = NULL;
	pthread_mutex_unlock(&pool->lock);
	for (; job; job = next) {
		next = job->next;
		pool->unfinished--;
		pool->in_line_running -= job->in_line;
		job->done(job->context);
		line_advance(pool);
	}
}

struct thread_pool *thread_pool_new(struct event_base *base)
{
	struct thread_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->wake, NULL);
	pthread_cond_init(&pool->gone, NULL);
	pool->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (pool->finished_fd >= 0)
		pool->finished_event =
			event_new(base, pool->finished_fd, EV_READ | EV_PERSIST, jobs_collect, pool);
	if (!pool->finished_event || event_add(pool->finished_event, NULL) < 0) {
		thread_pool_free(pool);
		return NULL;
	}
	return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
	if (!pool)
		return;
	while (pool->unfinished) {
		poll(&(struct pollfd){ .fd = pool->finished_fd, .events = POLLIN }, 1, -1);
		jobs_collect(pool->finished_fd, EV_READ, pool);
	}
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_cond_broadcast(&pool->wake);
	while (pool->threads)
		pthread_cond_wait(&pool->gone, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	if (pool->finished_event)
		event_free(pool->finished_event);
	if (pool->finished_fd >= 0)
		close(pool->finished_fd);
	free(pool);
}
