/* The provider as libfabric's core sees it, and its FI_CLEAT_* settings. */
#ifndef PROVIDER_PROVIDER_H
#define PROVIDER_PROVIDER_H

#include "engine/engine.h"

/* Of the provider, its one fabric and its one domain. */
#define PROVIDER_NAME "cleat"

struct settings {
	struct engine_tunables tunables;
	bool print_stats;
};

void provider_read_settings(struct settings *settings);

#endif
