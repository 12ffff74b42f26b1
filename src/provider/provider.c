/* The entry point through which libfabric loads the provider. */
#include "provider/provider.h"

#include <rdma/providers/fi_log.h>

/* libcleat stays loaded after libfabric has unloaded this file. */
static void cleanup(void)
{
	clt_log_set_sink(NULL);
}

static void log_to_libfabric(enum clt_log_level level, const char *function, int line,
			     const char *text)
{
	static const enum fi_log_level levels[] = {
		[CLT_LOG_UNASKED] = FI_LOG_WARN,
		[CLT_LOG_WARN] = FI_LOG_WARN,
		[CLT_LOG_INFO] = FI_LOG_INFO,
		[CLT_LOG_DEBUG] = FI_LOG_DEBUG,
	};

	if (fi_log_enabled(&provider, levels[level], FI_LOG_CORE))
		fi_log(&provider, levels[level], FI_LOG_CORE, function, line, "%s\n", text);
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	/* libfabric skips a provider whose version is below the one that the program asks for. */
	provider.fi_version = fi_version();
	provider.getinfo = info_get;
	provider.fabric = fabric_open;
	provider.cleanup = cleanup;
	object_extension = &extension_ops;
	provider_define_settings();
	clt_log_set_sink(log_to_libfabric);
	return &provider;
}
