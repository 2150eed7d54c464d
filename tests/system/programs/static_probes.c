/* Static probes of every shape. Each passes values that the test knows. With an argument, the program says
 * after each line of its input whether the semaphore of shop:guarded is set. */
#define _SDT_HAS_SEMAPHORES 1
#include <stdint.h>
#include <stdio.h>
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short name##_semaphore __attribute__((section(".probes"), used))
#define APART __attribute__((noinline))

SEMAPHORE(shop_widths);
SEMAPHORE(shop_constants);
SEMAPHORE(shop_memory);
SEMAPHORE(shop_globals);
SEMAPHORE(shop_indexed);
SEMAPHORE(shop_floating);
SEMAPHORE(shop_twelve);
SEMAPHORE(shop_sites);
SEMAPHORE(shop_guarded);
SEMAPHORE(till_bare);

struct order {
	long number;
	int change;
	const char *item;
};

struct order last = { 41, -42, "pear" };
int table[4] = { 10, 11, 12, 13 };
volatile int64_t wide = 0x1122334480f0f0f0;
volatile int two = 2;

/* The upper bits of each register hold the rest of `value`. */
APART void widths(int64_t value)
{
	STAP_PROBE8(shop, widths, (int8_t)value, (uint8_t)value, (int16_t)value, (uint16_t)value,
		    (int32_t)value, (uint32_t)value, -value, (uint64_t)-value);
}

APART void memory(struct order *order)
{
	STAP_PROBE3(shop, memory, order->number, order->change, order->item);
}

APART void globals(void)
{
	STAP_PROBE3(shop, globals, last.number, last.change, last.item);
}

APART void indexed(int *values, long index)
{
	STAP_PROBE2(shop, indexed, values[index], index);
}

APART void floating(double price, int count)
{
	STAP_PROBE2(shop, floating, price, count);
}

APART void sites(int first, struct order *order)
{
	STAP_PROBE1(shop, sites, first);
	STAP_PROBE1(shop, sites, order->change);
	STAP_PROBE1(shop, sites, -7);
}

int main(int count, char **words)
{
	char text[] = "fig";

	(void)words;
	while (count > 1 && getchar() != EOF) {
		printf("%d\n", shop_guarded_semaphore);
		fflush(stdout);
		if (shop_guarded_semaphore)
			STAP_PROBE1(shop, guarded, text);
	}
	widths(wide);
	STAP_PROBE3(shop, constants, -5, 4000000000U, INT64_MIN);
	memory(&(struct order){ 31, -32, text });
	globals();
	indexed(table, two);
	floating(two * 0.75, two);
	STAP_PROBE12(shop, twelve, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12);
	sites(two, &last);
	if (shop_guarded_semaphore)
		STAP_PROBE1(shop, guarded, text);
	STAP_PROBE(till, bare);
	return 0;
}
