#include "output.h"

#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool json_wanted;

bool is_capable_terminal(void)
{
	const char *terminal = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
}

static bool wants_colour(void)
{
	const char *refusal = getenv("NO_COLOR");

	return is_capable_terminal() && !(refusal && *refusal);
}

const char *style(enum style style)
{
	static const char *const sequences[] = { [STYLE_PLAIN] = "\033[0m",
						 [STYLE_BOLD] = "\033[1m",
						 [STYLE_GOOD] = "\033[32m",
						 [STYLE_WARNING] = "\033[33m",
						 [STYLE_BAD] = "\033[31m" };

	return wants_colour() ? sequences[style] : "";
}

/* The length of the printable character that the text begins with, or 0. */
static size_t printable_length(const unsigned char *text)
{
	size_t len = *text < 0x80 ? 1 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
	json_t *valid;

	if (*text < ' ' || *text == 0x7f || (*text == 0xc2 && text[1] < 0xa0))
		return 0;
	if (len == 1)
		return 1;
	valid = json_stringn((const char *)text, strnlen((const char *)text, len));
	json_decref(valid);
	return valid ? len : 0;
}

static char *make_plain(char *text)
{
	for (char *at = text; *at;) {
		size_t len = printable_length((unsigned char *)at);

		if (!len)
			*at = '?';
		at += len ? len : 1;
	}
	return text;
}

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format, va_list args)
{
	char *text;

	if (vasprintf(&text, format, args) < 0) {
		fputs("cleat: out of memory\n", stderr);
		exit(EXIT_FAILURE);
	}
	return text;
}

char *text_of(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = format_list(format, args);
	va_end(args);
	return text;
}

char *plain(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	text = format_list(format, args);
	va_end(args);
	return make_plain(text);
}

json_t *json_plain(const char *text)
{
	char *safe = plain("%s", text);
	json_t *value = json_string(safe);

	free(safe);
	return value;
}

void print_json(json_t *value)
{
	json_dumpf(value, stdout, JSON_REAL_PRECISION(6));
	putchar('\n');
	fflush(stdout);
	json_decref(value);
}

__attribute__((format(printf, 1, 0))) static void say_list(const char *format, va_list args)
{
	char *text = make_plain(format_list(format, args));

	fprintf(stderr, "cleat: %s\n", text);
	free(text);
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say_list(format, args);
	va_end(args);
}

void fail(int status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say_list(format, args);
	va_end(args);
	exit(status);
}

char *beside_me(const char *relative)
{
	char *self = realpath("/proc/self/exe", NULL), *joined, *path;

	if (!self)
		fail(EXIT_FAILURE, "cannot find where it is installed, for want of /proc/self/exe");
	joined = text_of("%s/%s", dirname(self), relative);
	path = realpath(joined, NULL);
	free(joined);
	free(self);
	return path;
}
