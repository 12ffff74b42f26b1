/* cleat ls and cleat top, looking at this process and a child. Other processes may be listed too.
 */
#include <jansson.h>
#include <poll.h>
#include <rdma/fi_ext_cleat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/message.h"
#include "support/process.h"

static FILE *start(const char *arguments)
{
	char line[4096];
	FILE *output;

	snprintf(line, sizeof(line), "exec \"$TESTED_COMMAND\" %s", arguments);
	output = popen(line, "re");
	assert_non_null(output);
	return output;
}

static json_t *read_screen(FILE *output)
{
	json_t *screen = json_loadf(output, JSON_DISABLE_EOF_CHECK, NULL);

	assert_non_null(screen);
	return screen;
}

static json_t *list(void)
{
	FILE *output = start("ls --json");
	json_t *screen = read_screen(output);

	assert_ok(pclose(output));
	return screen;
}

/* The sum over this process's endpoints. */
static double ours(const json_t *screen, const char *group, const char *field)
{
	json_t *endpoint;
	double sum = 0;
	size_t index;

	json_array_foreach (json_object_get(screen, "endpoints"), index, endpoint)
		if (json_integer_value(json_object_get(endpoint, "pid")) == getpid())
			sum += json_number_value(
				json_object_get(json_object_get(endpoint, group), field));
	return sum;
}

static void counts_and_depths_are_listed(void **state)
{
	struct endpoint *a, *b;
	json_t *screen;

	open_pair(NULL, &a, &b);
	transfer(a, b, 1 << 20, 1);
	for (uint64_t tag = 10; tag < 13; tag++)
		send_and_wait(a, 8, tag);
	await_arrival(a, b);
	post_receive(b, 8, 20);
	post_receive(b, 8, 21);
	screen = list();
	assert_int_equal(ours(screen, "counts", "sent"), 5);
	assert_int_equal(ours(screen, "counts", "staged_bytes") +
				 ours(screen, "counts", "direct_bytes"),
			 1 << 20);
	assert_int_equal(ours(screen, "depths", "unexpected"), 3);
	assert_int_equal(ours(screen, "depths", "posted"), 2);
	json_decref(screen);
}

static void top_sees_traffic_as_it_flows(void **state)
{
	struct pollfd shown = { .events = POLLIN };
	struct endpoint *a, *b;
	json_t *screen;
	FILE *output;
	double rate;

	open_pair(NULL, &a, &b);
	output = start("top --json --interval 20ms");
	shown.fd = fileno(output);
	do {
		do {
			transfer(a, b, 8, 1);
			free_buffers();
		} while (!poll(&shown, 1, 0));
		screen = read_screen(output);
		rate = ours(screen, "rates", "received");
		assert_true(rate * 0.02 <= ours(screen, "counts", "received"));
		json_decref(screen);
	} while (rate == 0);
	pclose(output);
}

static void list_own_receive(struct process *parent)
{
	json_t *screen;

	post_receive(endpoint_open(NULL), 8, 1);
	screen = list();
	assert_int_equal(ours(screen, "depths", "posted"), 1);
	json_decref(screen);
}

static void a_forked_child_lists_its_own_endpoints_alone(void **state)
{
	post_receive(endpoint_open(NULL), 8, 1);
	child_finish(child_start(list_own_receive));
}

static void wait_to_be_killed(struct process *parent)
{
	endpoint_open(NULL);
	cue(parent);
	await_cue(parent);
}

static void names_stay_text_and_a_stopped_process_is_named(void **state)
{
	struct fi_cleat_service_attr attr = { .attributes = "caf\xc3\xa9 \033[2J\xc2\x9b\xff\n" };
	struct process *child = child_start(wait_to_be_killed);
	struct endpoint *owner = endpoint_open(NULL);
	bool has_service = false, has_child = false;
	char name[32], pid[16], line[4096];
	struct fi_cleat_ops *ops;
	FILE *output;

	snprintf(name, sizeof(name), "shown-%d", getpid());
	snprintf(pid, sizeof(pid), " %d", child->pid);
	attr.name = name;
	assert_ok(fi_open_ops(&owner->domain->fid, FI_CLEAT_OPS, 0, (void **)&ops, NULL));
	assert_ok(ops->register_service(&owner->ep->fid, &attr));
	await_cue(child);
	child_stop(child);
	for (output = start("ls"); fgets(line, sizeof(line), output);) {
		assert_null(strchr(line, '\033'));
		has_service |= strstr(line, name) && strstr(line, " caf\xc3\xa9 ?[2J????\n");
		has_child |= strstr(line, "Stopped") && strstr(line, pid);
	}
	assert_ok(pclose(output));
	assert_true(has_service);
	assert_true(has_child);
}

static int clean_up(void **state)
{
	kill_children();
	close_endpoints();
	free_buffers();
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(counts_and_depths_are_listed, clean_up),
		cmocka_unit_test_teardown(top_sees_traffic_as_it_flows, clean_up),
		cmocka_unit_test_teardown(a_forked_child_lists_its_own_endpoints_alone, clean_up),
		cmocka_unit_test_teardown(names_stay_text_and_a_stopped_process_is_named, clean_up),
	};

	setenv("TESTED_COMMAND", COMMAND, 1);
	setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
