/*
 * The entries of an address vector that processes share by name. They are in a memfd, which every
 * holder hands to newcomers together with the name's own socket, so the vector lasts as long as any
 * process has it open. No call takes a lock that another process could be holding.
 */
#ifndef PROVIDER_AV_NAMED_AV_H
#define PROVIDER_AV_NAMED_AV_H

#include <rdma/fabric.h>
#include <stdatomic.h>

#include "link/address.h"

struct named_av;

/* Without create, a name that no process has open gives -FI_ENOENT. */
int named_av_open(const char *name, bool create, struct named_av **opened);
void named_av_close(struct named_av *av);

/* As in struct av_ops. */
const _Atomic uint64_t *named_av_version(const struct named_av *av);
bool named_av_lookup(const struct named_av *av, fi_addr_t index, struct address *address);
fi_addr_t named_av_reverse(const struct named_av *av, uint64_t source);
uint64_t named_av_entry(const struct named_av *av, uint64_t source);
fi_addr_t named_av_end(const struct named_av *av);

/* Takes the lowest free index. The caller keeps its own threads apart. */
int named_av_add(struct named_av *av, const struct address *address, fi_addr_t *index);
bool named_av_remove(struct named_av *av, fi_addr_t index);

/* An array with each entry's fi_addr_t, which is what programs take map_addr to be. */
void *named_av_map(const struct named_av *av);

#endif
