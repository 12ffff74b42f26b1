#include "provider/provider.h"

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "base/log.h"
#include "base/settings.h"
#include "provider/fabric.h"
#include "provider/info.h"

/* libcleat stays loaded after the core has unloaded this file. */
static void cleanup(void)
{
	clt_log_set_sink(NULL);
}

/* Not const: the core keeps its own state in here. */
static struct fi_provider provider = {
	.version = FI_VERSION(0, 1),
	.name = PROVIDER_NAME,
	.getinfo = info_get,
	.fabric = fabric_open,
	.cleanup = cleanup,
};

static void log_to_libfabric(enum clt_log_level level, const char *function, int line,
			     const char *text)
{
	static const enum fi_log_level levels[] = {
		[CLT_LOG_WARN] = FI_LOG_WARN,
		[CLT_LOG_INFO] = FI_LOG_INFO,
		[CLT_LOG_DEBUG] = FI_LOG_DEBUG,
	};

	if (fi_log_enabled(&provider, levels[level], FI_LOG_CORE))
		fi_log(&provider, levels[level], FI_LOG_CORE, function, line, "%s\n", text);
}

/* All are strings, because libfabric's own parser would read "64k" as 64. */
static void define_settings(void)
{
	fi_param_define(&provider, "eager_size", FI_PARAM_STRING,
			"Messages longer than this wait at the sender for their receive. "
			"From %zuk to %zuk (default: %zuk)",
			ENGINE_INJECT_LIMIT / CLT_KIB, ENGINE_EAGER_LIMIT / CLT_KIB,
			engine_default_tunables.eager_size / CLT_KIB);
	fi_param_define(&provider, "unexpected_size", FI_PARAM_STRING,
			"Memory that an endpoint may use for messages that come before their "
			"receive (default: %zuM)",
			engine_default_tunables.unexpected_size / CLT_MIB);
	fi_param_define(&provider, "copy", FI_PARAM_STRING,
			"How large messages move: staged (through shared memory), direct (the "
			"receiver reads the sender's memory) or auto (default: auto)");
	fi_param_define(&provider, "stats", FI_PARAM_STRING,
			"Print an endpoint's counts to standard error when it closes: on or off "
			"(default: off)");
}

static const char *setting_text(const char *name)
{
	char *text = NULL;

	fi_param_get_str(&provider, name, &text);
	return text;
}

void provider_read_settings(struct settings *settings)
{
	static const char *const copies[] = {
		[ENGINE_COPY_AUTO] = "auto",
		[ENGINE_COPY_STAGED] = "staged",
		[ENGINE_COPY_DIRECT] = "direct",
		NULL,
	};
	struct engine_tunables *tunables = &settings->tunables;

	*tunables = engine_default_tunables;
	tunables->eager_size =
		clt_setting_size("FI_CLEAT_EAGER_SIZE", setting_text("eager_size"),
				 ENGINE_INJECT_LIMIT, ENGINE_EAGER_LIMIT, tunables->eager_size);
	tunables->unexpected_size =
		clt_setting_size("FI_CLEAT_UNEXPECTED_SIZE", setting_text("unexpected_size"), 0,
				 ENGINE_MESSAGE_LIMIT, tunables->unexpected_size);
	tunables->copy =
		clt_setting_choice("FI_CLEAT_COPY", setting_text("copy"), copies, tunables->copy);
	settings->print_stats = clt_setting_bool("FI_CLEAT_STATS", setting_text("stats"), false);
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	/* The core skips a provider whose version is below the one that the program asks for. */
	provider.fi_version = fi_version();
	define_settings();
	clt_log_set_sink(log_to_libfabric);
	return &provider;
}
