#include "provider/suite.h"

#include <stdio.h>
#include <sys/uio.h>

#include "base/sys.h"
#include "support/output.h"

const size_t path_lengths[PATHS] = { TINY, SMALL, MEDIUM, LARGE };

int clean_up(void **state)
{
	static const char *const settings[] = { "FI_CLEAT_BACKLOG_LIMIT",  "FI_CLEAT_COPY",
						"FI_CLEAT_EAGER_SIZE",     "FI_CLEAT_LINK_AHEAD",
						"FI_CLEAT_SPIN_US",        "FI_CLEAT_STATS",
						"FI_CLEAT_UNEXPECTED_SIZE" };

	clt_fault_hook = NULL;
	fputs(output_release(), stderr);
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

int link_on_first_use(void **state)
{
	return setenv("FI_CLEAT_LINK_AHEAD", "0", 1);
}

struct fi_cleat_ops *extension_of(const struct endpoint *endpoint)
{
	void *ops;

	assert_ok(fi_open_ops(&endpoint->domain->fid, FI_CLEAT_OPS, 0, &ops, NULL));
	return ops;
}

uint64_t read_stat(struct endpoint *endpoint, struct fid *fid, const char *name)
{
	struct fi_cleat_stat stats[64];
	ssize_t count = extension_of(endpoint)->read_stats(fid, stats, CLT_COUNT(stats));

	assert_in_range(count, 1, CLT_COUNT(stats));
	assert_int_equal(extension_of(endpoint)->read_stats(fid, NULL, 0), count);
	while (count--)
		if (!strcmp(stats[count].name, name))
			return stats[count].value;
	fail_msg("there is no statistic %s", name);
	return 0;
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

/* Upwards, which Yama and PID namespaces forbid first. */
static void try_to_read(struct process *parent)
{
	static const char from = 1;
	char to = 0;

	process_vm_readv(parent->pid, &(struct iovec){ &to, 1 }, 1,
			 &(struct iovec){ (void *)&from, 1 }, 1, 0);
	tell(parent, &to, 1);
}

void require_direct_reads(void)
{
	struct process *child = child_start(try_to_read);
	char was_read;

	hear(child, &was_read, 1);
	child_finish(child);
	if (!was_read)
		skip();
}
