/* What the tests between hosts share. They run under scripts/hosts, on the first host. */
#ifndef TESTS_REMOTE_SUITE_H
#define TESTS_REMOTE_SUITE_H

#include "base/util.h"
#include "support/message.h"
#include "support/output.h"
#include "support/process.h"

#define HOME "10.77.0.1"
#define AWAY "10.77.0.2"
#define THIRD "10.77.0.3"

/* What a network has. A test that needs more is skipped. */
enum {
	PORTS = 1,       /* its names are IP addresses and port numbers */
	SOCKETS = 2,     /* it is tcp, whose kernel speaks for a paused or dead process */
	CABLES = 4,      /* it notices a host that is cut off, which no stand-in does */
	RXM = 8,         /* it is verbs under ofi_rxm */
	MADE_UP = 16,    /* it is a stand-in, whose devices the test can choose */
	LONG_NAMES = 32, /* they have room to show the device */
	OVER_TCP = 64,   /* it is tcp or a stand-in, and so has no queue pairs */
};

struct test {
	CMUnitTestFunction function;
	unsigned needs;
};

#define TEST(function) TEST_NEEDING(0, function)
#define TEST_NEEDING(needs, function) TEST_WITH(needs, function, clean_up)
#define TEST_WITH(needs, function, teardown)                                                       \
	{                                                                                          \
		.name = #function, run_if_possible, NULL, teardown, &(struct test)                 \
		{                                                                                  \
			function, needs                                                            \
		}                                                                                  \
	}

/* One length for each way that a message travels between hosts. */
enum {
	INLINE = 8,
	COPIED = 3000,
	LENT = 100001,
	BULK = 3 * CLT_MIB + 5,
	WAYS = 4
};

enum {
	WITH_REST = 300001,  /* over tcp: see link/ofi/rest.c */
	STUCK = 12 * CLT_MIB /* more than the kernel's buffers hold */
};

extern const size_t way_lengths[WAYS];

int clean_up(void **state);
void run_if_possible(void **test);

/*
 * For rounds that each start children. verbs lists a process's addresses once, so one that has used
 * it can start no child on another host. Over soft-RoCE, each round therefore has its own process.
 */
void in_rounds(size_t count, void (*body)(size_t round));

/* A child on that host. */
struct process *child_on(const char *host, void (*body)(struct process *parent));

/* Gives the shell command's wait status. */
int run_on(const char *host, const char *command);

/* Waits for the cue without calling into libfabric. */
void idle_until_cue(struct process *other);

/* Sends one message each way, so that the link is open. Both processes call it. */
void greet(struct endpoint *self);

/* The body of a child. */
void greet_and_idle(struct process *parent);

/* For a child that calls open_towards. meet also greets it. */
fi_addr_t add_peer(struct endpoint *self, struct process *child);
fi_addr_t meet(struct endpoint *self, struct process *child);

/* Sends a short message with tag 1 until the peer's host has it. Gives its error number or 0. */
int send_surely(struct endpoint *self);

/* A child with this body shows that a link still works after another has failed. */
void stand_by(struct process *parent);
void check_bystander(struct endpoint *self, struct process *child, fi_addr_t addr);

/* For two children that call open_towards, to have each other as peer. */
void swap_names(struct process *children[2]);

/* CLEAT_TEST_NETWORK names a stand-in, or "roce". Without it the network is tcp. */
bool network_is(const char *name);
bool network_has(unsigned needs);

/* Before an endpoint opens. The second does so only under ofi_rxm, where time tells of a death. */
void shorten_host_timeout(void);
void hasten_deaths(void);

/* For an operation with a lost peer. Only tcp always tells why it was lost. */
void expect_lost(int error, int over_tcp);
void expect_loss(struct fid_cq *cq, const void *context, int over_tcp);

/* What a line on standard error calls a peer on AWAY, and says of one that is cut off. */
const char *peer_in_text(void);
const char *cause_of_a_cut(void);

int message_tests(void);
int access_tests(void);
int name_tests(void);
int failure_tests(void);
int delay_tests(void);
int pause_tests(void);
int fault_tests(void);
int object_tests(void);
int collective_tests(void);
int stranger_tests(void);
int descriptor_tests(void);
int network_tests(void);

#endif
