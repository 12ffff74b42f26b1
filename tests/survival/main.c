/* usage: test_survival [PATTERN]. Runs the tests whose names match, such as "*killed*". */
#include "survival/suite.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "survival/conversation.h"

enum {
	LOG_LINES = 64,
	LINE_SIZE = 256
};

const struct options everything = { .caps = ONE_SIDED, .wait_obj = FI_WAIT_UNSPEC };

static void (*next_body)(struct process *parent);

/* Shared with children. */
static struct {
	atomic_size_t written;
	_Atomic char line[LOG_LINES][LINE_SIZE];
} * warnings;

bool is_full_run(void)
{
	return getenv("CLEAT_TEST_FULL");
}

bool peers_are_remote(void)
{
	return getenv("CLEAT_TEST_PEER_HOST");
}

static void move_and_run(struct process *parent)
{
	char path[64];
	int host;

	snprintf(path, sizeof(path), "/run/netns/%s", getenv("CLEAT_TEST_PEER_HOST"));
	host = open(path, O_RDONLY | O_CLOEXEC);
	assert_ok(setns(host, CLONE_NEWNET));
	close(host);
	next_body(parent);
}

struct process *peer_start(void (*body)(struct process *parent))
{
	next_body = body;
	return child_start(peers_are_remote() ? move_and_run : body);
}

struct endpoint *open_on_port(unsigned port)
{
	struct fi_info *hints = default_hints();
	struct options options = everything;
	struct endpoint *endpoint;
	char service[16];

	hints->caps |= options.caps;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	snprintf(service, sizeof(service), "%u", port);
	assert_ok(fi_getinfo(API_VERSION, "127.0.0.1", service, FI_SOURCE | FI_NUMERICHOST, hints,
			     &options.info));
	endpoint = endpoint_open(&options);
	fi_freeinfo(options.info);
	fi_freeinfo(hints);
	return endpoint;
}

unsigned port_of(const struct endpoint *endpoint)
{
	struct sockaddr_in name;

	memcpy(&name, endpoint->name.bytes, sizeof(name));
	return ntohs(name.sin_port);
}

struct event sleep_until_event(struct fid_cq *cq)
{
	struct event event = { 0 };
	ssize_t count;

	do
		count = fi_cq_sreadfrom(cq, &event.entry, 1, &event.source, NULL,
					1000 * patience_seconds());
	while (count < 0 && count != -FI_EAVAIL && count != -FI_EAGAIN && errors_are_expected);
	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(cq, &event.entry, 0);
	assert_int_equal(count, 1);
	return event;
}

static void keep_warning(enum clt_log_level level, const char *function, int line, const char *text)
{
	_Atomic char *kept;

	if (level > CLT_LOG_WARN)
		return;
	kept = warnings->line[warnings->written++ % LOG_LINES];
	for (size_t i = 0, len = clt_min(strlen(text), LINE_SIZE - 1); i < LINE_SIZE; i++)
		kept[i] = i < len ? text[i] : '\0';
}

static bool was_logged(const char *text)
{
	char line[LINE_SIZE];

	for (size_t at = 0; at < LOG_LINES; at++) {
		for (size_t i = 0; i < LINE_SIZE; i++)
			line[i] = warnings->line[at][i];
		if (strstr(line, text))
			return true;
	}
	return false;
}

void expect_logged(const char *text)
{
	struct patience patience = { 0 };

	while (!was_logged(text))
		keep_waiting(&patience, text);
	for (size_t at = 0; at < LOG_LINES; at++)
		warnings->line[at][0] = '\0';
}

int main(int argc, char **argv)
{
	/* Containers come first: a process reads CLEAT_SOCKET_DIR with its first endpoint. */
	static int (*const groups[])(void) = { container_tests, bad_byte_tests, absence_tests,
					       overload_tests,  shortage_tests, first_contact_tests,
					       crash_tests,     stall_tests,    soak_tests,
					       doorbell_tests };
	int failed = 0;

	setenv("FI_CLEAT_INNER", peers_are_remote() ? "on" : "off", 1);
	start_libfabric();
	warnings = mmap(NULL, sizeof(*warnings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	clt_log_set_sink(keep_warning);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	for (size_t i = 0; i < CLT_COUNT(groups); i++)
		failed += groups[i]();
	return failed != 0;
}
