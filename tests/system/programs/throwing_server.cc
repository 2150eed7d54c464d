// Serves a bounded load of its own on loopback, and prints each reply. The handler returns in the usual way,
// returns from a catch block, which gcc moves to a cold part, or lets an exception pass.
#include <arpa/inet.h>
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr long CLIENTS = 4, REQUESTS = 400;

__attribute__((noipa)) long parse(long request)
{
	if (request % 10 == 3)
		throw std::runtime_error("passes the handler");
	if (request % 10 == 7)
		throw request;
	return 2 * request;
}

extern "C" __attribute__((noipa)) long handle(long request)
{
	try {
		return parse(request) + 1;
	} catch (long) {
		return -7;
	}
}

static void serve(int listener)
{
	int peer = accept(listener, nullptr, nullptr);

	for (long value; recv(peer, &value, sizeof(value), MSG_WAITALL) == sizeof(value);) {
		try {
			value = handle(value);
		} catch (const std::exception &) {
			value = -3;
		}
		send(peer, &value, sizeof(value), 0);
	}
}

static void ask(sockaddr_in address, long first, long *replies)
{
	int peer = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(peer, (sockaddr *)&address, sizeof(address)) < 0)
		_exit(1);
	for (long request = first; request < REQUESTS; request += CLIENTS) {
		send(peer, &request, sizeof(request), 0);
		recv(peer, &replies[request], sizeof(request), MSG_WAITALL);
	}
	close(peer);
}

int main()
{
	sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);
	std::vector<std::thread> threads;
	long replies[REQUESTS] = {};

	if (bind(listener, (sockaddr *)&address, size) < 0 || listen(listener, CLIENTS) < 0 ||
	    getsockname(listener, (sockaddr *)&address, &size) < 0)
		return 1;
	for (long first = 0; first < CLIENTS; first++) {
		threads.emplace_back(serve, listener);
		threads.emplace_back(ask, address, first, replies);
	}
	for (auto &thread : threads)
		thread.join();
	for (long reply : replies)
		std::printf("%ld\n", reply);
}
