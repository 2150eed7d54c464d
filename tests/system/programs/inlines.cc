// Spends its time in code that is inlined three deep, and uses enough of the library to have thousands more.
// The tests find each function's line by the comment on it, so the lines must stay as they are.
// clang-format off
#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace shop {
volatile long total;

inline __attribute__((always_inline)) void add(long turns)
{
	for (long i = 0; i < turns; i++) total += i; // in add
}

struct Cart {
	__attribute__((always_inline)) void fill(long turns) { add(turns); } // in fill
};

__attribute__((noinline)) void sell(long turns)
{
	Cart().fill(turns); // in sell
}

inline __attribute__((always_inline)) void open(long turns)
{
	sell(turns); // in open
}
}

int main(int argc, char **argv)
{
	std::map<std::string, int> counts;
	std::vector<std::string> words(argv, argv + argc);

	std::sort(words.begin(), words.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
	for (auto &word : words)
		counts[word]++;
	shop::open(atol(argv[1])); // in main
	return counts.empty();
}
