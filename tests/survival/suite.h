/* What the tests of crashes, shortages, bad bytes and containers share. */
#ifndef TESTS_SURVIVAL_SUITE_H
#define TESTS_SURVIVAL_SUITE_H

#include "base/table.h"
#include "provider/one_sided.h"
#include "support/footprint.h"

/* CLEAT_TEST_FULL asks for the long form of each test. */
bool is_full_run(void);

/* Under scripts/hosts, CLEAT_TEST_PEER_HOST names the host that peer_start's children run on. */
bool peers_are_remote(void);
struct process *peer_start(void (*body)(struct process *parent));

/* One-sided operations and queues to sleep on. */
extern const struct options everything;

/* The same for an endpoint with that port number as its name. 0 takes a free one. */
struct endpoint *open_on_port(unsigned port);
unsigned port_of(const struct endpoint *endpoint);

static inline uint64_t draw(uint64_t *seed, uint64_t below)
{
	return clt_mix(++*seed) % below;
}

/* Like await_event, but asleep. */
struct event sleep_until_event(struct fid_cq *cq);

/* Waits until this process or a child has logged that text since the last call. */
void expect_logged(const char *text);

int crash_tests(void);
int absence_tests(void);
int overload_tests(void);
int shortage_tests(void);
int first_contact_tests(void);
int bad_byte_tests(void);
int doorbell_tests(void);
int container_tests(void);
int stall_tests(void);
int soak_tests(void);

#endif
