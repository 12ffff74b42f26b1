/* What this user's processes on this host have open, as the JSON that cleat ls prints. */
#ifndef TOOLS_SURVEY_H
#define TOOLS_SURVEY_H

#include <jansson.h>

/* An object with the arrays "endpoints", "silent" and "services". All its text is plain. */
json_t *survey_take(void);

/* Gives each endpoint the object "rates", for how its counts grew since an earlier survey. */
void survey_add_rates(json_t *survey, const json_t *earlier, double seconds);

#endif
