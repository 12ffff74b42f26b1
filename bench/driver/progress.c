#include "driver/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define WIDTH 60

void progress_show(const char *format, ...)
{
	char text[WIDTH + 1];
	va_list args;

	if (!isatty(STDERR_FILENO))
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "%-*s\r", WIDTH, text);
}

void progress_clear(void)
{
	progress_show("%s", "");
}
