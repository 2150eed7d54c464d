// Spends a tenth of a second in main > shapes::Scene::draw > shapes::Grid<long>::operator() > shapes::hot<3>.
#include <time.h>

#define FRAME __attribute__((noinline))

namespace shapes
{
template <int step> FRAME void hot()
{
	for (volatile long i = 0; i < 600000; i = i + step)
		;
}

template <typename Count> struct Grid {
	FRAME void operator()(Count ticks) const
	{
		while (clock() < ticks)
			hot<3>();
	}
};

struct Scene {
	FRAME void draw(const Grid<long> &grid)
	{
		grid(clock() + CLOCKS_PER_SEC / 10);
	}
};
} // namespace shapes

int main()
{
	shapes::Scene().draw(shapes::Grid<long>());
}
