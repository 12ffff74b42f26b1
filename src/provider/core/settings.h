/* The FI_CLEAT_* settings. */
#ifndef PROVIDER_CORE_SETTINGS_H
#define PROVIDER_CORE_SETTINGS_H

#include <rdma/providers/fi_prov.h>

#include "engine/engine.h"

/* Of the provider, its one fabric and its one domain. */
#define PROVIDER_NAME "cleat"

enum {
	DEFAULT_SPIN_US = 100,
	LONGEST_SPIN_US = 10000000
};

struct settings {
	struct engine_tunables tunables;
	struct net_config remote;
	uint64_t key; /* for programs that give no authorization key */
	size_t spin_us;
	bool print_stats;
};

extern struct fi_provider provider; /* under which libfabric files the settings and the log */

void provider_define_settings(void);
void provider_read_settings(struct settings *settings);

/* False if the user has switched other hosts off. */
bool provider_reaches_hosts(void);

#endif
