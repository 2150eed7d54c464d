/* Two processes that each sleep, and then spend some time in one function of their own. */
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void spin(void)
{
	while (clock() < CLOCKS_PER_SEC / 25)
		for (volatile int i = 0; i < 1000000; i++)
			continue;
}

int main(void)
{
	pid_t child = fork();

	usleep(1000);
	spin();
	return child < 0 || (child > 0 && wait(NULL) != child);
}
