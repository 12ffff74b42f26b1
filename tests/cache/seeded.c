/* The model, fed from seeds. CLEAT_TEST_SEED names the first. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/model.h"
#include "events/space.h"

static char seed_note[48];

static void name_seed(int number)
{
	if (write(STDERR_FILENO, seed_note, strlen(seed_note)) < 0)
		_exit(1);
}

static void run_seeds(unsigned threads, size_t count)
{
	static uint8_t bytes[8000];
	const char *first = getenv("CLEAT_TEST_SEED");

	for (unsigned seed = first ? strtoul(first, NULL, 10) : 0; count--; seed++) {
		unsigned state = seed;

		snprintf(seed_note, sizeof(seed_note), "with CLEAT_TEST_SEED=%u\n", seed);
		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = rand_r(&state) >> 8;
		bytes[sizeof(bytes) - 1] = seed;
		assert_true(model_run(bytes, sizeof(bytes), threads) > 0);
	}
}

static void run_and_name_seed(unsigned threads)
{
	need_sources(CLEAT_SOURCE_HOOKS | CLEAT_SOURCE_KERNEL);
	signal(SIGABRT, name_seed);
	run_seeds(threads, rounds(16, 1000));
}

static void one_thread_follows_the_model(void)
{
	run_and_name_seed(1);
}

static void four_threads_follow_the_model(void)
{
	run_and_name_seed(MODEL_MOST_THREADS);
}

static void run_quietly(void *unused)
{
	close(STDERR_FILENO);
	run_seeds(1, 1);
}

static void the_model_notices_a_missing_source(void)
{
	setenv("CLEAT_SOURCES", "hooks", 1);
	setenv("CLEAT_CACHE_TRUST", "hooks", 1);
	assert_int_equal(run_in_child(run_quietly, NULL), 128 + SIGABRT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(one_thread_follows_the_model),
		ISOLATED(four_threads_follow_the_model),
		ISOLATED(the_model_notices_a_missing_source),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
