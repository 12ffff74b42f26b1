/* This host's RDMA devices, as sysfs shows them. */
#ifndef LINK_OFI_DEVICES_H
#define LINK_OFI_DEVICES_H

#include <stdbool.h>

#define VERBS_DEVICES "{/sys/class/infiniband/,/dev/infiniband/uverbs}*" /* for GLOB_BRACE */

/* Asking libfabric instead has it read all of /proc/kallsyms, which takes some 60 ms. */
bool devices_include_verbs(void);

/* Whether any has a port that is up. */
bool devices_are_active(void);

/* Whether the device of that libfabric domain is on the NUMA node where this thread runs. */
bool device_is_near(const char *domain);

/*
 * Each turn on a device goes to one endpoint of this host's, for as long as that keeps the
 * descriptor. Gives it, or -EADDRINUSE.
 */
int device_take_turn(const char *domain, unsigned turn);

#endif
