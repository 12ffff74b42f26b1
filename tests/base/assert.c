/* Built twice: as a Debug build has the assertions, and as every other build has them. */
#undef CLT_CHECKS
#if WITH_CHECKS
#define CLT_CHECKS 1
#endif

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/assert.h"
#include "base/lock.h"

static unsigned evaluations;

static bool counted(bool value)
{
	evaluations++;
	return value;
}

static void a_condition_is_evaluated_once_or_not_at_all(void **state)
{
	clt_assert(counted(true));
	assert_int_equal(evaluations, WITH_CHECKS);
}

static void a_false_condition_aborts_only_with_checks(void **state)
{
	char line[512] = "";
	int fds[2], status;
	pid_t child;

	assert_int_equal(pipe(fds), 0);
	child = fork();
	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		dup2(fds[1], STDERR_FILENO);
		clt_assert(counted(false));
		_exit(0);
	}
	close(fds[1]);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(read(fds[0], line, sizeof(line) - 1) > 0, WITH_CHECKS);
	close(fds[0]);
	assert_int_equal(status, WITH_CHECKS ? SIGABRT : 0);
	assert_int_equal(strstr(line, "assert.c:") && strstr(line, "counted(false)"), WITH_CHECKS);
}

static void a_lock_that_is_switched_off_counts_as_held(void **state)
{
	struct clt_lock off = { .needed = false }, on = { .needed = true }, alias = { 0 };

	clt_lock_share(&alias, &on);
	assert_true(clt_lock_is_held(&off));
	assert_false(clt_lock_is_held(&on) || clt_lock_is_held(&alias));
	assert_true(clt_lock_try(&on));
	assert_true(clt_lock_is_held(&on) && clt_lock_is_held(&alias));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_condition_is_evaluated_once_or_not_at_all),
		cmocka_unit_test(a_false_condition_aborts_only_with_checks),
		cmocka_unit_test(a_lock_that_is_switched_off_counts_as_held),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
