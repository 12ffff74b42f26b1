/* Settings, read as people type them: any case, stray spaces, "64k" or "1.5 MiB". */
#ifndef CLT_BASE_SETTINGS_H
#define CLT_BASE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CLT_SECOND_NS ((uint64_t)1000000000)

/* NULL, or nothing but spaces. */
bool clt_setting_is_unset(const char *text);

/*
 * The library's CLEAT_X may also be spelled FI_CLEAT_X, which libfabric can list. Given that
 * spelling, this returns the one that counts. The macro gives the name and the text as arguments.
 */
const char *clt_setting_name(const char *fabric_name);
#define CLT_LIBRARY_SETTING(name) clt_setting_name("FI_" name), getenv(clt_setting_name("FI_" name))

/* These return 0 or -EINVAL. Size suffixes are powers of 1024. Choices end with NULL. */
int clt_parse_size(const char *text, size_t *value);
int clt_parse_bool(const char *text, bool *value);
int clt_parse_choice(const char *text, const char *const choices[], unsigned *index);
int clt_parse_duration(const char *text, uint64_t unit_ns, uint64_t *ns); /* for a bare number */

/* These give the fallback for unset text, and for bad text after a message that names it. */
size_t clt_setting_size(const char *name, const char *text, size_t min, size_t max,
			size_t fallback);
bool clt_setting_bool(const char *name, const char *text, bool fallback);
unsigned clt_setting_choice(const char *name, const char *text, const char *const choices[],
			    unsigned fallback);

/* Gives nanoseconds. A bare number, max and fallback are in the unit, which is "s" or "us". */
uint64_t clt_setting_duration(const char *name, const char *text, const char *unit, uint64_t max,
			      uint64_t fallback);

#endif
