#include "support/output.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/test.h"

static int saved = -1, capture;

void output_capture(void)
{
	saved = dup(STDERR_FILENO);
	capture = memfd_create("output", 0);
	assert_int_equal(dup2(capture, STDERR_FILENO), STDERR_FILENO);
}

const char *output_release(void)
{
	static char text[4096];

	memset(text, 0, sizeof(text));
	if (saved < 0)
		return text;
	dup2(saved, STDERR_FILENO);
	close(saved);
	saved = -1;
	assert_true(pread(capture, text, sizeof(text) - 1, 0) >= 0);
	close(capture);
	return text;
}

void expect_one_line(const char *peer, const char *cause)
{
	const char *text = output_release(), *end = strchr(text, '\n');

	if (!end || end[1] || !strstr(text, peer) || !strstr(text, cause))
		fail_msg("expected one line with \"%s\" and \"%s\", but got \"%s\"", peer, cause,
			 text);
}
