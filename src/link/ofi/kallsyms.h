/*
 * libfabric's verbs provider reads all of /proc/kallsyms, which takes 40 ms: twice as it starts
 * before 1.19, and since then when it is first asked. No setting stops it. What it learns is of use
 * only with an RDMA device.
 */
#ifndef LINK_OFI_KALLSYMS_H
#define LINK_OFI_KALLSYMS_H

/* For a host without such a device. The caller's module must never be unloaded. */
void kallsyms_hide_from_libfabric(void);

#endif
