/* A line on standard error that says what is being measured. It is shown only on a terminal. */
#ifndef BENCH_DRIVER_PROGRESS_H
#define BENCH_DRIVER_PROGRESS_H

void progress_show(const char *format, ...) __attribute__((format(printf, 1, 2)));
void progress_clear(void);

#endif
