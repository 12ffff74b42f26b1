/* The transport's own buffers, and those that it borrows from the program. */
#include "link/ofi/state.h"

#include <cleat/cache.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"

enum {
	MOST_SPARE = 64
};

/* Not zeroed, so that only the pages in use are resident. */
static struct packet *allocate(size_t size)
{
	size_t whole = clt_align_up(offsetof(struct packet, head) + size, CLT_CACHE_LINE);
	struct packet *packet =
		clt_fault("aligned_alloc") ? NULL : aligned_alloc(CLT_CACHE_LINE, whole);

	if (packet)
		memset(packet, 0, offsetof(struct packet, head));
	return packet;
}

static struct packet *create(struct remote *remote)
{
	struct packet *packet = allocate(remote->packet_size);
	int error;

	if (!packet || !remote->inner.registers)
		return packet;
	error = inner_register(&remote->inner, &packet->head, remote->packet_size,
			       CLEAT_READ | CLEAT_WRITE, &packet->mr);
	if (!error)
		return packet;
	clt_warn("cannot register a packet buffer (%s): see ulimit -l", fi_strerror(-error));
	free(packet);
	return NULL;
}

struct packet *packet_get(struct remote *remote)
{
	struct errand *errand = TAILQ_FIRST(&remote->spare);
	struct packet *packet = errand ? packet_of(errand) : create(remote);

	if (!packet)
		return NULL;
	if (errand) {
		TAILQ_REMOVE(&remote->spare, errand, node);
		remote->spare_count--;
	}
	errand = &packet->errand;
	errand->done = errand->is_filling = false;
	errand->count = 1;
	errand->iov[0] = (struct iovec){ &packet->head, remote->packet_size };
	errand->desc[0] = packet->mr ? fi_mr_desc(packet->mr) : NULL;
	return packet;
}

struct packet *packet_copy(const struct packet *packet)
{
	struct packet *copy = allocate(packet->errand.len);

	if (copy) {
		copy->is_copy = true;
		copy->errand.len = packet->errand.len;
		memcpy(&copy->head, &packet->head, packet->errand.len);
	}
	return copy;
}

static void packet_destroy(struct packet *packet)
{
	if (packet->mr)
		fi_close(&packet->mr->fid);
	free(packet);
}

bool errand_borrow(struct errand *errand, struct iovec buffer, unsigned access)
{
	struct cleat_cache *cache = errand->peer->remote->inner.cache;
	struct cleat_region *region = NULL;
	int error = cache ? cleat_cache_get(cache, buffer.iov_base, buffer.iov_len, access, &region)
			  : 0;

	if (error) {
		clt_info("cannot register %zu bytes (%s); they will be copied", buffer.iov_len,
			 fi_strerror(-error));
		return false;
	}
	errand->iov[errand->count] = buffer;
	errand->desc[errand->count] = region ? fi_mr_desc(cleat_region_handle(region)) : NULL;
	errand->region[errand->count++] = region;
	errand->peer->borrowed += !errand->borrows;
	errand->borrows = true;
	return true;
}

void errand_give_back(struct errand *errand)
{
	if (!errand->borrows)
		return;
	for (size_t i = 0; i < errand->count; i++) {
		if (errand->region[i])
			cleat_cache_put(errand->peer->remote->inner.cache, errand->region[i]);
		errand->region[i] = NULL;
	}
	errand->peer->remote->owned -= errand->owner != 0;
	errand->owner = 0;
	errand->borrows = false;
	errand->peer->borrowed--;
}

/* The latest to be used is the next, as it is still in the processor's cache. */
void errand_free(struct remote *remote, struct errand *errand)
{
	errand_give_back(errand);
	if (errand->kind == ERRAND_LANDING || errand->kind == ERRAND_DELIVERY) {
		free(errand->sink);
		clt_pool_put(&remote->bulk_errands, errand);
	} else if (packet_of(errand)->is_copy || remote->spare_count == MOST_SPARE) {
		packet_destroy(packet_of(errand));
	} else {
		TAILQ_INSERT_HEAD(&remote->spare, errand, node);
		remote->spare_count++;
	}
}

void errands_free(struct remote *remote, struct errand_list *list)
{
	struct errand *errand, *next;

	TAILQ_FOREACH_SAFE (errand, list, node, next)
		errand_free(remote, errand);
	TAILQ_INIT(list);
}

void packets_destroy(struct remote *remote)
{
	struct errand *errand, *next;

	errands_free(remote, &remote->receives);
	errands_free(remote, &remote->filling);
	errands_free(remote, &remote->abandoned);
	TAILQ_FOREACH_SAFE (errand, &remote->spare, node, next)
		packet_destroy(packet_of(errand));
	clt_pool_destroy(&remote->bulk_errands);
}
