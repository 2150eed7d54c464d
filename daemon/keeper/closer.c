#include "keeper/closer.h"

#include "base/log.h"
#include "privsep/tracefs.h"
#include "proto/util/quantity.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

/* A slow close gives way to threads that open events, but for half a second at most, so that closing never
 * stops altogether. One 50 ms close in that time slows them by a tenth. */
#define YIELD_STEP_MS 20
#define YIELD_STEPS_MAX 25

/* A traced task that forks or exits needs the kernel's lock once for each event that it inherits. Without a
 * pause it would get a single turn between two slow closes. */
#define SLOW_CLOSE_MS 5
#define PAUSE_MS 3

#define PROBE_ATTEMPTS 20

struct job {
	STAILQ_ENTRY(job) link;
	int fd; /* or -1 for a probe */
	uint16_t tracepoint;
	struct tracefs_probe probe;
};

STAILQ_HEAD(jobs, job);

struct closer {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct jobs quick, slow;
	size_t pending; /* with the one in progress */
	bool hurry, rush, stopping;
	bool in_slow[UINT16_MAX + 1]; /* by tracepoint */
};

static void job_run(const struct job *job)
{
	int result, attempts = 0;

	if (job->fd >= 0) {
		close(job->fd);
		return;
	}
	/* A worker on its way out may still hold an event. */
	while ((result = probe_remove(job->probe)) == -EBUSY && ++attempts < PROBE_ATTEMPTS)
		poll(NULL, 0, 50);
	if (result < 0 && result != -ENOENT)
		log_warning("cannot remove a probe: %s; the next daemon to start will", strerror(-result));
}

/* Called with the lock, which it gives up meanwhile. */
static void run_first(struct closer *closer, struct jobs *jobs)
{
	struct job *job = STAILQ_FIRST(jobs);
	bool may_pause = jobs == &closer->slow && !closer->hurry;
	uint64_t start = monotonic_ms();

	STAILQ_REMOVE_HEAD(jobs, link);
	if (jobs == &closer->slow)
		closer->in_slow[job->tracepoint] = false;
	pthread_mutex_unlock(&closer->lock);

	job_run(job);
	free(job);
	if (may_pause && monotonic_ms() - start > SLOW_CLOSE_MS)
		poll(NULL, 0, PAUSE_MS);

	pthread_mutex_lock(&closer->lock);
	closer->pending--;
	closer->rush &= closer->pending > 0;
	pthread_cond_broadcast(&closer->changed);
}

/* Called with the lock, which it gives up meanwhile. */
static void yield_step(struct closer *closer)
{
	uint64_t until = monotonic_ms() + YIELD_STEP_MS;
	struct timespec deadline = { (time_t)(until / 1000), (long)(until % 1000) * 1000000 };

	while (!closer->rush &&
	       pthread_cond_clockwait(&closer->changed, &closer->lock, CLOCK_MONOTONIC, &deadline) == 0)
		;
}

static void *closer_run(void *argument)
{
	struct closer *closer = argument;
	unsigned int yields = 0;

	pthread_mutex_lock(&closer->lock);
	while (closer->pending || !closer->stopping) {
		if (!closer->pending) {
			pthread_cond_wait(&closer->changed, &closer->lock);
		} else if (!STAILQ_EMPTY(&closer->quick)) {
			run_first(closer, &closer->quick);
		} else if (!closer->hurry && !closer->rush && yields < YIELD_STEPS_MAX &&
			   tracefs_has_openers()) {
			yield_step(closer);
			yields++;
		} else {
			run_first(closer, &closer->slow);
			yields = 0;
		}
	}
	pthread_mutex_unlock(&closer->lock);
	return NULL;
}

int closer_new(struct closer **result)
{
	struct closer *closer = calloc(1, sizeof(*closer));
	int code;

	if (!closer)
		return -ENOMEM;
	pthread_mutex_init(&closer->lock, NULL);
	pthread_cond_init(&closer->changed, NULL);
	STAILQ_INIT(&closer->quick);
	STAILQ_INIT(&closer->slow);
	code = pthread_create(&closer->thread, NULL, closer_run, closer);
	if (code) {
		free(closer);
		return -code;
	}
	*result = closer;
	return 0;
}

void closer_free(struct closer *closer)
{
	if (!closer)
		return;
	pthread_mutex_lock(&closer->lock);
	closer->stopping = true;
	pthread_cond_broadcast(&closer->changed);
	pthread_mutex_unlock(&closer->lock);
	pthread_join(closer->thread, NULL);
	free(closer);
}

static void closer_add(struct closer *closer, const struct job *given)
{
	struct job *job = malloc(sizeof(*job));

	if (!job) {
		job_run(given);
		return;
	}
	*job = *given;
	pthread_mutex_lock(&closer->lock);
	if (job->fd < 0 || (job->tracepoint && !closer->in_slow[job->tracepoint])) {
		closer->in_slow[job->tracepoint] = true;
		STAILQ_INSERT_TAIL(&closer->slow, job, link);
	} else {
		STAILQ_INSERT_TAIL(&closer->quick, job, link);
	}
	closer->pending++;
	pthread_cond_broadcast(&closer->changed);
	pthread_mutex_unlock(&closer->lock);
}

void closer_add_event(struct closer *closer, int fd, uint16_t tracepoint)
{
	closer_add(closer, &(struct job){ .fd = fd, .tracepoint = tracepoint });
}

void closer_add_probe(struct closer *closer, struct tracefs_probe probe)
{
	closer_add(closer, &(struct job){ .fd = -1, .probe = probe });
}

void closer_rush(struct closer *closer)
{
	pthread_mutex_lock(&closer->lock);
	closer->rush = closer->pending > 0;
	pthread_cond_broadcast(&closer->changed);
	pthread_mutex_unlock(&closer->lock);
}

void closer_make_room(struct closer *closer, size_t most)
{
	pthread_mutex_lock(&closer->lock);
	closer->hurry = true;
	while (closer->pending > most)
		pthread_cond_wait(&closer->changed, &closer->lock);
	closer->hurry = false;
	pthread_mutex_unlock(&closer->lock);
}

bool closer_wait(struct closer *closer)
{
	struct timespec deadline;
	bool done;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec++;
	pthread_mutex_lock(&closer->lock);
	while (closer->pending &&
	       pthread_cond_clockwait(&closer->changed, &closer->lock, CLOCK_MONOTONIC, &deadline) == 0)
		;
	done = !closer->pending;
	pthread_mutex_unlock(&closer->lock);
	return done;
}
