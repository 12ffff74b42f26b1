/*
 * memcpy is tuned for lines that are local or in memory. Asking early for the lines that another
 * core holds, and for the right to write them, about doubles the rate between two cores.
 */
#include "engine/copy.h"

enum {
	AHEAD = 1024
};

CLT_INLINE void prefetch(const char *line, bool to_write)
{
	if (to_write)
		__builtin_prefetch(line, 1);
	else
		__builtin_prefetch(line, 0);
}

CLT_INLINE void copy_lines(char *restrict to, const char *restrict from, size_t len, bool in)
{
	const char *shared = in ? to : from;
	size_t at;

	for (at = 0; at < clt_min(len, AHEAD); at += CLT_CACHE_LINE)
		prefetch(shared + at, in);
	for (at = 0; at + AHEAD < len; at += CLT_CACHE_LINE) {
		prefetch(shared + at + AHEAD, in);
		memcpy(to + at, from + at, CLT_CACHE_LINE);
	}
	memcpy(to + at, from + at, len - at);
}

void copy_long_in(char *restrict shared, const char *restrict from, size_t len)
{
	copy_lines(shared, from, len, true);
}

void copy_long_out(char *restrict to, const char *restrict shared, size_t len)
{
	copy_lines(to, shared, len, false);
}
