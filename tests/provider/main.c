/* usage: test_provider [PATTERN]. Runs the tests whose names match, such as "*peek*". */
#include "provider/suite.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/sys.h"

const size_t path_lengths[PATHS] = { TINY, SMALL, MEDIUM, LARGE };

/* Forked children open endpoints of their own, and so start a thread. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "die_after_fork=0 halt_on_error=1 atexit_sleep_ms=0";
}

int clean_up(void **state)
{
	static const char *const settings[] = { "FI_CLEAT_COPY", "FI_CLEAT_EAGER_SIZE",
						"FI_CLEAT_SPIN_US", "FI_CLEAT_STATS",
						"FI_CLEAT_UNEXPECTED_SIZE" };

	clt_fault_hook = NULL;
	kill_children();
	close_endpoints();
	free_buffers();
	release_shared();
	for (size_t i = 0; i < CLT_COUNT(settings); i++)
		unsetenv(settings[i]);
	return 0;
}

static int fail_ticks(const char *call)
{
	return strcmp(call, "tick") ? 0 : EAGAIN;
}

void stop_ticks(void)
{
	clt_fault_hook = fail_ticks;
}

struct fi_cleat_ops *extension_of(const struct endpoint *endpoint)
{
	void *ops;

	assert_ok(fi_open_ops(&endpoint->domain->fid, FI_CLEAT_OPS, 0, &ops, NULL));
	return ops;
}

void for_each_copy_mode(void (*check)(void))
{
	static const char *const modes[] = { "auto", "staged", "direct" };

	for (size_t i = 0; i < CLT_COUNT(modes); i++) {
		setenv("FI_CLEAT_COPY", modes[i], 1);
		check();
		clean_up(NULL);
	}
}

void require_direct_reads(void)
{
	char from = 1, to;

	if (process_vm_readv(getpid(), &(struct iovec){ &to, 1 }, 1, &(struct iovec){ &from, 1 }, 1,
			     0) != 1)
		skip();
}

int main(int argc, char **argv)
{
	static int (*const groups[])(void) = {
		hint_tests,       address_tests,  object_tests,        call_tests,
		completion_tests, matching_tests, multi_receive_tests, size_tests,
		copy_tests,       flow_tests,     peer_tests,          thread_tests,
		footprint_tests,  model_tests,    counter_tests,       region_tests,
		rma_tests,        atomic_tests,   zero_copy_tests,     access_model_tests,
		connection_tests, context_tests,  driver_tests,        extension_tests,
		named_av_tests,   service_tests,  set_tests,           trigger_tests,
		waiting_tests,
	};
	struct fi_info *hints, *info = NULL;
	int failed = 0;

	/* Start libfabric before any fork, so that children need not. */
	setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, 0);
	setenv("FI_CLEAT_INNER", "off", 1);
	hints = default_hints();
	fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	fi_freeinfo(info);

	clean_up(NULL);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	for (size_t i = 0; i < CLT_COUNT(groups); i++)
		failed += groups[i]();
	return failed != 0;
}
