#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"

static const char *const level_names[] = { "off", "warn", "info", "debug", NULL };
static clt_log_sink *_Atomic log_sink;
static unsigned print_level;

static void read_level(void)
{
	const char *text = getenv("CLEAT_LOG");
	bool on;

	if (clt_setting_is_unset(text) || !clt_parse_choice(text, level_names, &print_level))
		return;
	if (!clt_parse_bool(text, &on)) {
		print_level = on ? CLT_LOG_INFO : 0;
		return;
	}
	print_level = CLT_LOG_WARN;
	dprintf(STDERR_FILENO, "cleat: CLEAT_LOG accepts off, warn, info or debug; using warn\n");
}

void clt_log_set_sink(clt_log_sink *sink)
{
	atomic_store(&log_sink, sink);
}

void clt_log(enum clt_log_level level, const char *function, int line, const char *format, ...)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	clt_log_sink *sink = atomic_load(&log_sink);
	int saved_errno = errno;
	char text[512];
	va_list args;

	pthread_once(&once, read_level);
	if (!sink && level > print_level)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (char *c = text; *c; c++)
		if ((unsigned char)*c < ' ' || (unsigned char)*c > '~')
			*c = '?';
	if (sink)
		sink(level, function, line, text);
	if (level <= print_level)
		dprintf(STDERR_FILENO, "cleat[%d] %s: %s\n", getpid(), level_names[level], text);
	errno = saved_errno;
}
