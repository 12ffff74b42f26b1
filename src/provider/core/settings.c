#include "provider/core/settings.h"

#include <ctype.h>
#include <stdio.h>

#include "base/settings.h"

enum {
	DEFAULT_HOST_TIMEOUT_S = 60,
	LONGEST_TIMEOUT_S = 1000000
};

/* Not const: libfabric keeps its own state in here. */
struct fi_provider provider = { .version = FI_VERSION(0, 1), .name = PROVIDER_NAME };

/* All are strings, because libfabric's own parser would read "64k" as 64. */
#define DEFINE(name, ...) fi_param_define(&provider, name, FI_PARAM_STRING, __VA_ARGS__)

static void define_remote_settings(void)
{
	DEFINE("inner", "The provider that reaches other hosts: its name, off, or auto for the "
			"first of cxi, efa, verbs and tcp (default: auto)");
	DEFINE("interface", "The network interface, IP address or libfabric domain for other hosts "
			    "(default: the inner provider's first)");
	DEFINE("key", "The job's secret, for programs that give no auth_key. Peers must have the "
		      "same. Needed between hosts where addresses are host and port");
	DEFINE("timeout", "Seconds of silence after which a peer on another host is lost, even one "
			  "that is only paused, or 0 for never (default: 0)");
	DEFINE("host_timeout",
	       "Seconds after which a peer is lost if its host does not answer, or 0 for "
	       "never (default: %d, or 0 if timeout is set)",
	       DEFAULT_HOST_TIMEOUT_S);
	DEFINE("remote_eager_size", "As eager_size, between hosts (default: %zuk)",
	       engine_default_tunables.remote_eager_size / CLT_KIB);
}

/* libcleat reads these itself, under either name. */
static void define_library_settings(void)
{
	DEFINE("log", "Also CLEAT_LOG. What to print to standard error: off, warn, info or debug "
		      "(default: only bad settings and failures that have no other name)");
	DEFINE("socket_dir",
	       "Also CLEAT_SOCKET_DIR. A folder for local sockets, so that processes in "
	       "separate network namespaces can share memory (default: abstract names)");
	DEFINE("sources",
	       "Also CLEAT_SOURCES. How memory may be watched: all, hooks, kernel or none "
	       "(default: all)");
	DEFINE("cache_max_regions",
	       "Also CLEAT_CACHE_MAX_REGIONS. Registrations that a cache retains "
	       "(default: 128k)");
	DEFINE("cache_max_bytes",
	       "Also CLEAT_CACHE_MAX_BYTES. Memory that a cache keeps registered "
	       "(default: a quarter of the machine's)");
	DEFINE("cache_trust",
	       "Also CLEAT_CACHE_TRUST. The source that may be relied on alone: none, hooks, "
	       "kernel or both (default: none)");
}

void provider_define_settings(void)
{
	DEFINE("eager_size",
	       "Messages longer than this wait at the sender for their receive. "
	       "From %zuk to %zuk (default: %zuk)",
	       ENGINE_INJECT_LIMIT / CLT_KIB, ENGINE_EAGER_LIMIT / CLT_KIB,
	       engine_default_tunables.eager_size / CLT_KIB);
	DEFINE("unexpected_size",
	       "Memory that an endpoint may use for messages that come before their "
	       "receive (default: %zuM)",
	       engine_default_tunables.unexpected_size / CLT_MIB);
	DEFINE("backlog_limit",
	       "The most memory that such messages, or operations that wait for room, may "
	       "take when a program cannot go on without more (default: %zuG)",
	       engine_default_tunables.backlog_limit / CLT_MIB / CLT_KIB);
	DEFINE("copy", "How large messages move: staged (through shared memory), direct (the "
		       "receiver reads the sender's memory) or auto (default: auto)");
	DEFINE("spin_us", "Microseconds that a blocking call polls before it sleeps (default: %d)",
	       DEFAULT_SPIN_US);
	DEFINE("link_ahead",
	       "With no more addresses than this, peers on one host link before their "
	       "first message. From 0 to %zu (default: %zu)",
	       ENGINE_LINK_AHEAD_LIMIT, engine_default_tunables.link_ahead);
	DEFINE("stats", "Print an endpoint's counts to standard error when it closes: on or off "
			"(default: off)");
	define_remote_settings();
	define_library_settings();
}

static const char *setting_text(const char *name)
{
	char *text = NULL;

	fi_param_get_str(&provider, name, &text);
	return text;
}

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

bool provider_reaches_hosts(void)
{
	const char *inner = setting_text("inner");
	bool on;

	return clt_setting_is_unset(inner) || clt_parse_bool(inner, &on) || on;
}

static uint32_t read_timeout(const char *variable, const char *name, unsigned default_s)
{
	uint64_t ns = clt_setting_duration(variable, setting_text(name), "s", LONGEST_TIMEOUT_S,
					   default_s);

	return (ns + 999999) / 1000000;
}

static void read_remote_settings(struct settings *settings)
{
	const char *key = setting_text("key"), *inner = setting_text("inner");
	const char *timeout = setting_text("timeout");
	bool has_timeout = timeout && !clt_parse_duration(timeout, 1, &(uint64_t){ 0 });
	struct net_config *remote = &settings->remote;
	bool on;

	*remote = (struct net_config){ .wanted = provider_reaches_hosts() };
	read_name(inner && !clt_parse_bool(inner, &on) ? NULL : inner, remote->provider);
	read_name(setting_text("interface"), remote->interface);
	remote->timeout_ms = read_timeout("FI_CLEAT_TIMEOUT", "timeout", 0);
	remote->host_timeout_ms = read_timeout("FI_CLEAT_HOST_TIMEOUT", "host_timeout",
					       has_timeout ? 0 : DEFAULT_HOST_TIMEOUT_S);
	settings->key = clt_setting_is_unset(key) ? 0 : clt_hash_bytes(key, strlen(key));
	settings->tunables.remote_eager_size = clt_setting_size(
		"FI_CLEAT_REMOTE_EAGER_SIZE", setting_text("remote_eager_size"),
		ENGINE_INJECT_LIMIT, ENGINE_EAGER_LIMIT, settings->tunables.remote_eager_size);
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
	tunables->backlog_limit =
		clt_setting_size("FI_CLEAT_BACKLOG_LIMIT", setting_text("backlog_limit"), CLT_MIB,
				 ENGINE_MESSAGE_LIMIT, tunables->backlog_limit);
	tunables->copy =
		clt_setting_choice("FI_CLEAT_COPY", setting_text("copy"), copies, tunables->copy);
	tunables->link_ahead = clt_setting_size("FI_CLEAT_LINK_AHEAD", setting_text("link_ahead"),
						0, ENGINE_LINK_AHEAD_LIMIT, tunables->link_ahead);
	settings->spin_us = clt_setting_duration("FI_CLEAT_SPIN_US", setting_text("spin_us"), "us",
						 LONGEST_SPIN_US, DEFAULT_SPIN_US) /
			    1000;
	settings->print_stats = clt_setting_bool("FI_CLEAT_STATS", setting_text("stats"), false);
	read_remote_settings(settings);
}
