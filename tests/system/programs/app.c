/* The "./app" of docs/one-liners.md: it does one of each thing that they look for. With an argument it
 * repeats that until it is killed, or for ten minutes. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static int handle(const char *path, int size)
{
	static const char zeros[1000];
	int fd = open(path, O_WRONLY), written;

	if (fd < 0)
		return -1;
	written = (int)write(fd, zeros, (size_t)size);
	close(fd);
	return written;
}

static void connect_nowhere(void)
{
	struct sockaddr_un address = { AF_UNIX, "absent.sock" };
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		abort();
	close(fd);
}

static void spin(void)
{
	clock_t end = clock() + CLOCKS_PER_SEC / 5;

	while (clock() < end)
		for (volatile int i = 0; i < 1000000; i++)
			continue;
}

int main(int argc, char **argv)
{
	alarm(600);
	do {
		handle("/dev/null", 7);
		handle("/dev/null", 1000);
		handle("absent", 0);
		connect_nowhere();
		spin();
		usleep(50000);
	} while (argc > 1 && argv[1]);
	return system("exec /bin/true done");
}
