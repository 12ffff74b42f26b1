/* cleat run: starts the command, stands in for it, and says if Cleat went unused. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "environment.h"
#include "inspect/usage.h"
#include "output.h"

enum {
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

/* All but those of job control, which must stop this process too for a shell to notice. */
static sigset_t awaited_signals(void)
{
	sigset_t set;

	sigfillset(&set);
	sigdelset(&set, SIGTSTP);
	sigdelset(&set, SIGTTIN);
	sigdelset(&set, SIGTTOU);
	sigdelset(&set, SIGCONT);
	return set;
}

/* Unlike posix_spawn, execvp runs a script that has no #! line, as a shell does. */
static pid_t start(char *const command[], const sigset_t *mask)
{
	pid_t child = fork();
	int error;

	if (child > 0)
		return child;
	if (child == 0) {
		sigprocmask(SIG_SETMASK, mask, NULL);
		execvp(*command, command);
	}
	error = errno;
	say("cannot run %s: %s", *command, strerror(error));
	if (child == 0)
		_exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
	return child;
}

/* A terminal signals the child by itself, and to mpirun a second interrupt means "at once". */
static int await(pid_t child, const sigset_t *awaited)
{
	siginfo_t info;
	int status = 0;

	while (!waitpid(child, &status, WNOHANG))
		if (sigwaitinfo(awaited, &info) > 0 && info.si_signo != SIGCHLD &&
		    (info.si_code != SI_KERNEL || info.si_signo == SIGHUP))
			kill(child, info.si_signo);
	return status;
}

static int run_to_the_end(char *const command[])
{
	sigset_t awaited = awaited_signals(), before;
	pid_t child;

	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, &before);
	child = start(command, &before);
	return child < 0 ? W_EXITCODE(EXIT_CANNOT_RUN, 0) : await(child, &awaited);
}

/* A shell tells a death by signal from an exit status, and stops a loop only for the first. */
static int end_like(int status)
{
	sigset_t fatal;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&fatal);
	sigaddset(&fatal, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &fatal, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

static void report(const struct clt_usage_report *usage_report, const struct arguments *arguments)
{
	const char *name = *arguments->words;

	if (clt_usage_saw(usage_report, CLT_USAGE_TALKED))
		return;
	if (clt_usage_saw(usage_report, CLT_USAGE_OPENED))
		say("%s opened Cleat, but sent nothing through it.%s", name,
		    arguments->mpich_nolocal ? ""
					     : " MPICH does so within a host only with "
					       "cleat run --mpich-nolocal.");
	else if (environment_obstacle())
		say("%s finished without using Cleat on this host. Your setting %s was kept.", name,
		    environment_obstacle());
	else
		say("%s finished without using Cleat on this host. See cleat doctor.", name);
}

int command_run(const struct arguments *arguments)
{
	struct clt_usage_report usage_report;
	bool watching;
	int status;

	if (!*arguments->words)
		fail(EXIT_USAGE, "run needs a command, as in: cleat run -- mpirun -n 4 ./app");
	environment_apply(arguments);
	watching = !arguments->quiet && !clt_usage_open(&usage_report);
	status = run_to_the_end(arguments->words);
	/* After a failure, the program's own last words matter more. */
	if (watching && !status)
		report(&usage_report, arguments);
	if (watching)
		clt_usage_close(&usage_report);
	return end_like(status);
}
