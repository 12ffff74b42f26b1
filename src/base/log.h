/*
 * Logging. Two things are printed although neither CLEAT_LOG nor the sink's owner asks: a bad
 * setting, and why Cleat ended a link or gave up at a limit, which MPI would leave without a name.
 */
#ifndef CLT_BASE_LOG_H
#define CLT_BASE_LOG_H

enum clt_log_level {
	CLT_LOG_UNASKED, /* printed once, unless CLEAT_LOG is off */
	CLT_LOG_WARN,
	CLT_LOG_INFO,
	CLT_LOG_DEBUG,
};

typedef void clt_log_sink(enum clt_log_level level, const char *function, int line,
			  const char *text);

/* The sink gets every line, whatever CLEAT_LOG says, and does its own filtering. */
void clt_log_set_sink(clt_log_sink *sink);

/* Control characters in the formatted text are replaced, so it may quote users and peers. */
void clt_log(enum clt_log_level level, const char *function, int line, const char *format, ...)
	__attribute__((format(printf, 4, 5), cold));

#define clt_bad_setting(...) clt_log(CLT_LOG_UNASKED, __func__, __LINE__, __VA_ARGS__)
#define clt_gave_up(...) clt_log(CLT_LOG_UNASKED, __func__, __LINE__, __VA_ARGS__)
#define clt_warn(...) clt_log(CLT_LOG_WARN, __func__, __LINE__, __VA_ARGS__)
#define clt_info(...) clt_log(CLT_LOG_INFO, __func__, __LINE__, __VA_ARGS__)
#define clt_debug(...) clt_log(CLT_LOG_DEBUG, __func__, __LINE__, __VA_ARGS__)

#endif
