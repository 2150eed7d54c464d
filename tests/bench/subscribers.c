/* subscribers SOCKET SESSION COUNT: that many subscribers, cheap enough not to be what a benchmark measures.
 *
 * Prints "ready" once all are subscribed, and when their streams have ended "SAMPLES P50 P99 MAX": how many
 * samples they received together, and the microseconds from an event to its being read. */
#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define SUBSCRIBERS_MAX 1024
#define BUCKET_US 10
#define BUCKETS 1000000

struct subscriber {
	int fd;
	size_t used;
	char text[256 << 10];
};

static uint64_t samples, buckets[BUCKETS];

static int subscribe(const char *path, const char *session)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	char byte = 0;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "%s", path);
	dprintf(fd,
		"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"session.subscribe\",\"params\":{\"name\":\"%s\"}}\n",
		session);
	while (byte != '\n')
		if (read(fd, &byte, 1) != 1)
			errx(1, "no reply");
	return fd;
}

static void count_line(const char *line, size_t size, uint64_t now)
{
	static const char start[] = "{\"type\":\"sample\",", key[] = "\"ts\":";
	const char *at;
	uint64_t ts = 0, bucket;

	if (size < sizeof(start) || memcmp(line, start, sizeof(start) - 1) != 0)
		return;
	at = memmem(line + sizeof(start), size - sizeof(start), key, sizeof(key) - 1);
	if (!at)
		errx(1, "a sample has no ts");
	for (at += sizeof(key) - 1; *at >= '0' && *at <= '9'; at++)
		ts = ts * 10 + (*at - '0');
	bucket = (now - ts) / 1000 / BUCKET_US;
	buckets[bucket < BUCKETS ? bucket : BUCKETS - 1]++;
	samples++;
}

/* Returns false at the end of the stream. */
static bool subscriber_read(struct subscriber *subscriber)
{
	char *line = subscriber->text, *end = line + subscriber->used, *newline;
	ssize_t size = read(subscriber->fd, end, sizeof(subscriber->text) - subscriber->used);
	struct timespec now;

	if (size <= 0)
		return false;
	clock_gettime(CLOCK_MONOTONIC, &now);
	for (end += size; (newline = memchr(line, '\n', end - line)); line = newline + 1)
		count_line(line, newline - line, now.tv_sec * 1000000000ULL + now.tv_nsec);
	subscriber->used = end - line;
	memmove(subscriber->text, line, subscriber->used);
	return true;
}

/* Rounded up to the end of its bucket. */
static uint64_t percentile_us(uint64_t percent)
{
	uint64_t bucket = 0;

	for (uint64_t seen = 0; seen * 100 < samples * percent; bucket++)
		seen += buckets[bucket];
	return bucket * BUCKET_US;
}

int main(int argc, char **argv)
{
	static struct subscriber subscribers[SUBSCRIBERS_MAX];
	long count = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	int poller = epoll_create1(0);

	if (count < 1 || count > SUBSCRIBERS_MAX)
		errx(2, "usage: subscribers SOCKET SESSION COUNT");
	for (long i = 0; i < count; i++) {
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = &subscribers[i] };

		subscribers[i].fd = subscribe(argv[1], argv[2]);
		if (epoll_ctl(poller, EPOLL_CTL_ADD, subscribers[i].fd, &event) < 0)
			err(1, "epoll");
	}
	dprintf(STDOUT_FILENO, "ready\n");
	while (count > 0) {
		struct epoll_event events[64];
		int ready = epoll_wait(poller, events, 64, -1);

		for (int i = 0; i < ready; i++) {
			struct subscriber *subscriber = events[i].data.ptr;

			if (!subscriber_read(subscriber)) {
				close(subscriber->fd);
				count--;
			}
		}
	}
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", samples, percentile_us(50),
	       percentile_us(99), percentile_us(100));
	return 0;
}
