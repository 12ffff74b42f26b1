#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

bool clt_setting_is_unset(const char *text)
{
	return !text || !*skip_spaces(text);
}

const char *clt_setting_name(const char *fabric_name)
{
	return clt_setting_is_unset(getenv(fabric_name)) ? fabric_name + strlen("FI_")
							 : fabric_name;
}

int clt_parse_choice(const char *text, const char *const choices[], unsigned *index)
{
	text = skip_spaces(text);
	for (unsigned i = 0; choices[i]; i++) {
		size_t len = strlen(choices[i]);

		if (!strncasecmp(text, choices[i], len) && clt_setting_is_unset(text + len)) {
			*index = i;
			return 0;
		}
	}
	return -EINVAL;
}

int clt_parse_bool(const char *text, bool *value)
{
	static const char *const off_and_on[] = { "0", "1", "off",   "on",   "no", "yes",
						  "n", "y", "false", "true", NULL };
	unsigned index;

	if (clt_parse_choice(text, off_and_on, &index))
		return -EINVAL;
	*value = index % 2;
	return 0;
}

/* Not strtod: the program's locale must not change what "1.5M" means. */
static const char *parse_decimal(const char *text, long double *number)
{
	long double place = 1;

	if (!isdigit((unsigned char)*text))
		return NULL;
	for (*number = 0; isdigit((unsigned char)*text); text++)
		*number = *number * 10 + (*text - '0');
	if (*text == '.')
		while (isdigit((unsigned char)*++text))
			*number += (*text - '0') * (place /= 10);
	return text;
}

int clt_parse_size(const char *text, size_t *value)
{
	static const char *const units[] = { "",    "b", "bytes", "k",   "kb", "kib", "m",   "mb",
					     "mib", "g", "gb",    "gib", "t",  "tb",  "tib", NULL };
	long double number;
	unsigned unit;

	text = parse_decimal(skip_spaces(text), &number);
	if (!text || clt_parse_choice(text, units, &unit))
		return -EINVAL;
	number *= (uint64_t)1 << (unit / 3 * 10);
	if (number > (long double)SIZE_MAX)
		return -EINVAL;
	*value = (size_t)number;
	return 0;
}

int clt_parse_duration(const char *text, uint64_t unit_ns, uint64_t *ns)
{
	static const char *const units[] = { "",    "ns",     "us",      "µs",      "ms",
					     "s",   "sec",    "second",  "seconds", "m",
					     "min", "minute", "minutes", "h",       NULL };
	const double lengths[] = {
		(double)unit_ns, 1, 1e3, 1e3, 1e6, 1e9, 1e9, 1e9, 1e9, 6e10, 6e10, 6e10, 6e10,
		3.6e12
	};
	long double number;
	unsigned unit;

	text = parse_decimal(skip_spaces(text), &number);
	if (!text || clt_parse_choice(text, units, &unit) || number * lengths[unit] > 1e19)
		return -EINVAL;
	*ns = (uint64_t)(number * lengths[unit] + 0.5L);
	return 0;
}

uint64_t clt_setting_duration(const char *name, const char *text, const char *unit, uint64_t max,
			      uint64_t fallback)
{
	uint64_t unit_ns = strcmp(unit, "us") ? CLT_SECOND_NS : 1000, ns;

	if (clt_setting_is_unset(text))
		return fallback * unit_ns;
	if (!clt_parse_duration(text, unit_ns, &ns) && ns <= max * unit_ns)
		return ns;
	clt_bad_setting("%s is \"%s\", but accepts a time from 0 to %" PRIu64 " %s, such as 20 or "
			"1.5 ms; using %" PRIu64 " %s",
			name, text, max, unit, fallback, unit);
	return fallback * unit_ns;
}

size_t clt_setting_size(const char *name, const char *text, size_t min, size_t max, size_t fallback)
{
	size_t value;

	if (clt_setting_is_unset(text))
		return fallback;
	if (!clt_parse_size(text, &value) && value >= min && value <= max)
		return value;
	clt_bad_setting(
		"%s is \"%s\", but accepts a number from %zu to %zu, such as 4096, 64k or 1 MiB; "
		"using %zu",
		name, text, min, max, fallback);
	return fallback;
}

bool clt_setting_bool(const char *name, const char *text, bool fallback)
{
	bool value = fallback;

	if (!clt_setting_is_unset(text) && clt_parse_bool(text, &value))
		clt_bad_setting("%s is \"%s\", but accepts on or off; using %s", name, text,
				fallback ? "on" : "off");
	return value;
}

unsigned clt_setting_choice(const char *name, const char *text, const char *const choices[],
			    unsigned fallback)
{
	char accepted[128] = "";
	unsigned index = fallback;

	if (clt_setting_is_unset(text) || !clt_parse_choice(text, choices, &index))
		return index;
	for (size_t i = 0; choices[i]; i++) {
		size_t used = strlen(accepted);

		snprintf(accepted + used, sizeof(accepted) - used, i ? ", %s" : "%s", choices[i]);
	}
	clt_bad_setting("%s is \"%s\", but accepts %s; using %s", name, text, accepted,
			choices[fallback]);
	return fallback;
}
