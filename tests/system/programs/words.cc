// Ordinary optimised C++ for the benchmark of inlined frames: it makes words, and matches, counts and sorts
// them. An argument "wait" writes a line and waits for one. A number works for that many milliseconds of CPU
// time.
#include <algorithm>
#include <ctime>
#include <iostream>
#include <map>
#include <random>
#include <regex>
#include <unordered_map>

static size_t round_of_work(std::mt19937 &dice)
{
	std::regex pattern("([a-d]+)e(f|g)*");
	std::unordered_map<std::string, int> counts;
	std::map<size_t, std::vector<std::string>> by_length;
	size_t matches = 0;

	for (int i = 0; i < 2000; i++) {
		std::string word;

		std::generate_n(std::back_inserter(word), 2 + dice() % 8, [&] { return 'a' + dice() % 7; });
		matches += std::regex_match(word, pattern);
		if (!counts[word]++)
			by_length[word.size()].push_back(word);
	}
	for (auto &[length, words] : by_length)
		std::sort(words.begin(), words.end());
	return matches;
}

int main(int argc, char **argv)
{
	std::mt19937 dice;
	size_t matches = 0;

	for (std::string step : std::vector<std::string>(argv + 1, argv + argc)) {
		if (step == "wait") {
			std::cout << matches << std::endl;
			std::getline(std::cin, step);
			continue;
		}
		for (clock_t end = clock() + std::stol(step) * CLOCKS_PER_SEC / 1000; clock() < end;)
			matches += round_of_work(dice);
	}
}
