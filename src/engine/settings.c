/* Reading the FI_CLEAT_* settings, which every client honours alike. */
#include <ctype.h>
#include <stdio.h>

#include "base/settings.h"
#include "engine/engine.h"

enum {
	LONGEST_TIMEOUT_S = 1000000
};

#define SETTING(name) name, source(name)

/* Leaves it empty for "auto". A name that is too long is cut, and then matches nothing. */
static void read_name(const char *text, char name[NET_NAME_SIZE])
{
	unsigned choice;
	size_t len;

	name[0] = '\0';
	if (!text || clt_setting_is_unset(text) ||
	    !clt_parse_choice(text, (const char *const[]){ "auto", NULL }, &choice))
		return;
	while (isspace((unsigned char)*text))
		text++;
	for (len = strlen(text); isspace((unsigned char)text[len - 1]);)
		len--;
	snprintf(name, NET_NAME_SIZE, "%.*s", (int)clt_min(len, NET_NAME_SIZE), text);
}

bool engine_may_reach_hosts(setting_source *source)
{
	const char *inner = source("FI_CLEAT_INNER");
	bool on;

	return clt_setting_is_unset(inner) || clt_parse_bool(inner, &on) || on;
}

static uint32_t read_timeout(setting_source *source, const char *name, unsigned default_s)
{
	uint64_t ns = clt_setting_duration(SETTING(name), "s", LONGEST_TIMEOUT_S, default_s);

	return (ns + 999999) / 1000000;
}

static void read_remote_settings(setting_source *source, struct settings *settings)
{
	const char *key = source("FI_CLEAT_KEY"), *inner = source("FI_CLEAT_INNER");
	const char *timeout = source("FI_CLEAT_TIMEOUT");
	bool has_timeout = timeout && !clt_parse_duration(timeout, 1, &(uint64_t){ 0 });
	struct net_config *remote = &settings->remote;
	bool on;

	*remote = (struct net_config){ .wanted = engine_may_reach_hosts(source) };
	read_name(inner && !clt_parse_bool(inner, &on) ? NULL : inner, remote->provider);
	read_name(source("FI_CLEAT_INTERFACE"), remote->interface);
	remote->timeout_ms = read_timeout(source, "FI_CLEAT_TIMEOUT", 0);
	remote->host_timeout_ms = read_timeout(source, "FI_CLEAT_HOST_TIMEOUT",
					       has_timeout ? 0 : DEFAULT_HOST_TIMEOUT_S);
	settings->key = clt_setting_is_unset(key) ? 0 : clt_hash_bytes(key, strlen(key));
	settings->tunables.remote_eager_size =
		clt_setting_size(SETTING("FI_CLEAT_REMOTE_EAGER_SIZE"), ENGINE_INJECT_LIMIT,
				 ENGINE_ZCOPY_LIMIT, settings->tunables.remote_eager_size);
}

void engine_read_settings(setting_source *source, struct settings *settings)
{
	static const char *const copies[] = {
		[ENGINE_COPY_AUTO] = "auto",
		[ENGINE_COPY_STAGED] = "staged",
		[ENGINE_COPY_DIRECT] = "direct",
		NULL,
	};
	struct engine_tunables *tunables = &settings->tunables;

	*tunables = engine_default_tunables;
	tunables->eager_size = clt_setting_size(SETTING("FI_CLEAT_EAGER_SIZE"), ENGINE_INJECT_LIMIT,
						ENGINE_EAGER_LIMIT, tunables->eager_size);
	tunables->unexpected_size =
		clt_setting_size(SETTING("FI_CLEAT_UNEXPECTED_SIZE"), 0, ENGINE_MESSAGE_LIMIT,
				 tunables->unexpected_size);
	tunables->backlog_limit = clt_setting_size(SETTING("FI_CLEAT_BACKLOG_LIMIT"), CLT_MIB,
						   ENGINE_MESSAGE_LIMIT, tunables->backlog_limit);
	tunables->copy = clt_setting_choice(SETTING("FI_CLEAT_COPY"), copies, tunables->copy);
	tunables->link_ahead = clt_setting_size(SETTING("FI_CLEAT_LINK_AHEAD"), 0,
						ENGINE_LINK_AHEAD_LIMIT, tunables->link_ahead);
	settings->spin_us = clt_setting_duration(SETTING("FI_CLEAT_SPIN_US"), "us", LONGEST_SPIN_US,
						 DEFAULT_SPIN_US) /
			    1000;
	settings->print_stats = clt_setting_bool(SETTING("FI_CLEAT_STATS"), false);
	read_remote_settings(source, settings);
}
