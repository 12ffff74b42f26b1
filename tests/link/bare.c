/* An engine in a program that links neither the provider nor libfabric. */
#include <stdio.h>
#include <string.h>

#include "engine/engine.h"
#include "support/test.h"

/* libfabric 1.17 keeps a copy of the fi_info of each tcp endpoint. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libfabric.so";
}

static bool has_libfabric(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[4096];
	bool found = false;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		found |= strstr(line, "/libfabric.so") != NULL;
	fclose(maps);
	return found;
}

static void libfabric_is_loaded_only_for_other_hosts(void **state)
{
	struct engine_config config = { .tunables = engine_default_tunables };
	struct engine *engine;

	assert_int_equal(engine_open(&config, &engine), 0);
	assert_int_equal(engine_name(engine)->inner_len, 0);
	assert_false(has_libfabric());
	engine_close(engine);

	config.remote = (struct net_config){ .wanted = true, .provider = "tcp", .interface = "lo" };
	assert_int_equal(engine_open(&config, &engine), 0);
	assert_int_not_equal(engine_name(engine)->inner_len, 0);
	assert_true(has_libfabric());
	engine_close(engine);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(libfabric_is_loaded_only_for_other_hosts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
