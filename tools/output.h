/* What every subcommand prints with. */
#ifndef TOOLS_OUTPUT_H
#define TOOLS_OUTPUT_H

#include <jansson.h>
#include <stdbool.h>

enum {
	EXIT_USAGE = 2
};

enum style {
	STYLE_PLAIN,
	STYLE_BOLD,
	STYLE_GOOD,
	STYLE_WARNING,
	STYLE_BAD,
};

/* Set by --json. */
extern bool json_wanted;

/* Whether standard output takes escape sequences. */
bool is_capable_terminal(void);

/* The escape sequence for standard output: empty unless that is a terminal that wants colour. */
const char *style(enum style style);

/*
 * Formats into memory that the caller frees. Control characters and bytes that are not UTF-8 become
 * question marks, so that text from anywhere is safe for a terminal and valid in JSON.
 */
char *plain(const char *format, ...) __attribute__((format(printf, 1, 2)));
json_t *json_plain(const char *text);

/* Prints one line, and releases the value. */
void print_json(json_t *value);

/* These print "cleat: " and plain text to standard error. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* asprintf, or exits. */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* An absolute path from one that is relative to this program's folder, or NULL if nothing is there.
 */
char *beside_me(const char *relative);

#endif
