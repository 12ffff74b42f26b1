#ifndef ENGINE_CORE_STATS_H
#define ENGINE_CORE_STATS_H

#include "inspect/status.h"

/* For the engine's status. It takes none of the engine's locks. */
void stats_describe(struct clt_status *status, FILE *line);

#endif
