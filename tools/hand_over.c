/*
 * Loading Debian's libfabric takes a fifth of a second, and one of the libraries under it takes
 * over signals. cleat run can afford neither, so the subcommands that need it run in a second
 * program.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "output.h"

static _Noreturn void hand_over(const struct arguments *arguments)
{
	const char *program = beside_me("../libexec/cleat-inspect");

	if (program)
		execv(program, arguments->all);
	fail(EXIT_FAILURE, "cannot run libexec/cleat-inspect: %s", strerror(errno));
}

int command_doctor(const struct arguments *arguments)
{
	hand_over(arguments);
}

int command_ls(const struct arguments *arguments)
{
	hand_over(arguments);
}

int command_top(const struct arguments *arguments)
{
	hand_over(arguments);
}
