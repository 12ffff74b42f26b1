/* Settings, read as people type them: any case, stray spaces, "64k" or "1.5 MiB". */
#ifndef CLT_BASE_SETTINGS_H
#define CLT_BASE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

/* NULL, or nothing but spaces. */
bool clt_setting_is_unset(const char *text);

/* These return 0 or -EINVAL. Size suffixes are powers of 1024. Choices end with NULL. */
int clt_parse_size(const char *text, size_t *value);
int clt_parse_bool(const char *text, bool *value);
int clt_parse_choice(const char *text, const char *const choices[], unsigned *index);

/* These give the fallback for unset text, and for bad text after a warning that names it. */
size_t clt_setting_size(const char *name, const char *text, size_t min, size_t max,
			size_t fallback);
bool clt_setting_bool(const char *name, const char *text, bool fallback);
unsigned clt_setting_choice(const char *name, const char *text, const char *const choices[],
			    unsigned fallback);

#endif
