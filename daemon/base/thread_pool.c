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
	/* The loop's. */
	unsigned int unfinished, in_line_running;
	struct job *line_first, *line_last;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake, gone;
	struct job *waiting, *finished;
	unsigned int threads, idle, waiting_count;
	bool closing;
};

static void job_finish(struct thread_pool *jobs, struct job *job)
{
	pthread_mutex_lock(&jobs->lock);
	job->next = jobs->finished;
	jobs->finished = job;
	/* From here on this thread is as good as idle, so the loop's next job does not make another. */
	jobs->idle++;
	pthread_mutex_unlock(&jobs->lock);
	eventfd_write(jobs->finished_fd, 1);
}

/* NULL means that the thread should end. */
static struct job *job_take(struct thread_pool *jobs)
{
	struct timespec deadline;
	struct job *job;
	int result = 0;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += IDLE_SECONDS;
	pthread_mutex_lock(&jobs->lock);
	while (!jobs->waiting && !jobs->closing && result != ETIMEDOUT)
		result = pthread_cond_clockwait(&jobs->wake, &jobs->lock, CLOCK_MONOTONIC, &deadline);
	jobs->idle--;
	job = jobs->waiting;
	if (job) {
		jobs->waiting = job->next;
		jobs->waiting_count--;
	} else {
		jobs->threads--;
		pthread_cond_signal(&jobs->gone);
	}
	pthread_mutex_unlock(&jobs->lock);
	return job;
}

static void *thread_main(void *context)
{
	struct thread_pool *jobs = context;

	for (struct job *job; (job = job_take(jobs));) {
		job->work(job->context);
		job_finish(jobs, job);
	}
	return NULL;
}

static bool thread_start(struct thread_pool *jobs)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, thread_main, jobs) != 0)
		return false;
	pthread_detach(thread);
	jobs->threads++;
	jobs->idle++;
	return true;
}

void thread_pool_run(struct thread_pool *jobs, struct job *job)
{
	bool has_thread;

	jobs->unfinished++;
	pthread_mutex_lock(&jobs->lock);
	has_thread = jobs->idle > jobs->waiting_count || thread_start(jobs) || jobs->threads;
	if (has_thread) {
		job->next = jobs->waiting;
		jobs->waiting = job;
		jobs->waiting_count++;
	}
	pthread_mutex_unlock(&jobs->lock);
	if (has_thread) {
		pthread_cond_signal(&jobs->wake);
		return;
	}
	/* The host allows no thread. A stalled loop is better than a session that never ends. */
	job->work(job->context);
	job_finish(jobs, job);
	jobs->idle--;
}

static void line_advance(struct thread_pool *jobs)
{
	struct job *job = jobs->line_first;

	if (!job || jobs->in_line_running == IN_LINE_RUNNING_MAX)
		return;
	jobs->line_first = job->next;
	jobs->in_line_running++;
	thread_pool_run(jobs, job);
}

void thread_pool_run_in_line(struct thread_pool *jobs, struct job *job)
{
	job->in_line = true;
	job->next = NULL;
	*(jobs->line_first ? &jobs->line_last->next : &jobs->line_first) = job;
	jobs->line_last = job;
	line_advance(jobs);
}

static void jobs_collect(evutil_socket_t fd, short what, void *context)
{
	struct thread_pool *jobs = context;
	struct job *job, *next;
	eventfd_t count;

	(void)what;
	eventfd_read(fd, &count);
	pthread_mutex_lock(&jobs->lock);
	job = jobs->finished;
	jobs->finished = NULL;
	pthread_mutex_unlock(&jobs->lock);
	for (; job; job = next) {
		next = job->next;
		jobs->unfinished--;
		jobs->in_line_running -= job->in_line;
		job->done(job->context);
		line_advance(jobs);
	}
}

struct thread_pool *thread_pool_new(struct event_base *base)
{
	struct thread_pool *jobs = calloc(1, sizeof(*jobs));

	if (!jobs)
		return NULL;
	pthread_mutex_init(&jobs->lock, NULL);
	pthread_cond_init(&jobs->wake, NULL);
	pthread_cond_init(&jobs->gone, NULL);
	jobs->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (jobs->finished_fd >= 0)
		jobs->finished_event =
			event_new(base, jobs->finished_fd, EV_READ | EV_PERSIST, jobs_collect, jobs);
	if (!jobs->finished_event || event_add(jobs->finished_event, NULL) < 0) {
		thread_pool_free(jobs);
		return NULL;
	}
	return jobs;
}

void thread_pool_free(struct thread_pool *jobs)
{
	if (!jobs)
		return;
	while (jobs->unfinished) {
		poll(&(struct pollfd){ .fd = jobs->finished_fd, .events = POLLIN }, 1, -1);
		jobs_collect(jobs->finished_fd, EV_READ, jobs);
	}
	pthread_mutex_lock(&jobs->lock);
	jobs->closing = true;
	pthread_cond_broadcast(&jobs->wake);
	while (jobs->threads)
		pthread_cond_wait(&jobs->gone, &jobs->lock);
	pthread_mutex_unlock(&jobs->lock);
	if (jobs->finished_event)
		event_free(jobs->finished_event);
	if (jobs->finished_fd >= 0)
		close(jobs->finished_fd);
	free(jobs);
}
