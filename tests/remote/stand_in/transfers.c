/* Sends, receives and their completions. */
#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "remote/stand_in/stand_in.h"

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE */

static void use_buffers(struct op *op, const struct iovec *iov, void **desc)
{
	require(op->count <= network->iov_limit, "keep to iov_limit");
	require(op->context, "give each operation a context");
	for (size_t i = 0; i < op->count; i++) {
		const char *start = iov[i].iov_base;
		struct region *region = desc ? desc[i] : NULL;

		op->iov[i] = iov[i];
		op->len += iov[i].iov_len;
		if (!(network->mr_mode & FI_MR_LOCAL))
			continue;
		require(region && start >= region->start && start + iov[i].iov_len <= region->end,
			"give each buffer a registration that covers it");
		require(region->access & (op->is_send ? FI_SEND : FI_RECV),
			"register a buffer for the way that it is used");
		op->regions[i] = region;
		region->users++;
	}
}

static void release_buffers(struct op *op)
{
	for (size_t i = 0; i < op->count; i++) {
		if (op->regions[i])
			op->regions[i]->users--;
		op->regions[i] = NULL;
	}
}

static void destroy(struct device *device, struct op *op)
{
	release_buffers(op);
	TAILQ_REMOVE(&device->ops, op, node);
	free(op);
}

static enum presence peer_of(const struct device *device, const struct op *op)
{
	return presence_of(&device->addresses[op->addr].place);
}

static void complete(struct device *device, struct op *op, int error)
{
	op->state = OP_DONE;
	op->error = error;
	if (!op->context)
		destroy(device, op);
}

static struct fid_ep *carrier_of(const struct device *device, const struct op *op)
{
	return op->is_tagged ? device->tcp.tagged_ep : device->tcp.ep;
}

static ssize_t hand_to_tcp(struct device *device, struct op *op)
{
	struct sockaddr_in place = device->addresses[op->addr].place;
	fi_addr_t to = device->addresses[op->addr].tcp;

	if (!op->is_tagged)
		return fi_sendv(device->tcp.ep, op->iov, NULL, op->count, to, op);
	place.sin_port = presence_tagged_port(&place);
	require(fi_av_insert(device->tcp.av, &place, 1, &to, 0, NULL) == 1, "insert few addresses");
	return fi_tsendv(device->tcp.tagged_ep, op->iov, NULL, op->count, to, op->tag, op);
}

/* tcp takes nothing while it connects, but a device does. */
static void start_send(struct device *device, struct op *op)
{
	if (peer_of(device, op) == GONE)
		complete(device, op, FI_EHOSTUNREACH);
	else if (hand_to_tcp(device, op))
		device->addresses[op->addr].is_blocked = true;
	else
		op->state = OP_POSTED;
}

/* A stopped process that is killed runs for a moment too. */
static bool has_resumed(const struct device *device, struct op *op)
{
	const uint64_t moment_ns = 300000000;

	if (peer_of(device, op) != RUNNING)
		op->running_since = 0;
	else if (!op->running_since)
		op->running_since = clt_now_ns();
	return op->running_since && clt_now_ns() - op->running_since > moment_ns;
}

static void advance_sends(struct device *device)
{
	for (size_t i = 0; i < device->address_count; i++)
		device->addresses[i].is_blocked = false;
	for (struct op *op = TAILQ_FIRST(&device->ops), *next; op; op = next) {
		next = TAILQ_NEXT(op, node);
		if (op->state == OP_QUEUED && !device->addresses[op->addr].is_blocked)
			start_send(device, op);
		else if (op->state == OP_HELD && has_resumed(device, op))
			complete(device, op, 0);
	}
}

static ssize_t start_receive(struct device *device, struct op *op)
{
	struct fid_ep *ep = carrier_of(device, op);
	ssize_t result = op->is_tagged
				 ? fi_trecvv(ep, op->iov, NULL, op->count, op->addr, op->tag, 0, op)
				 : fi_recvv(ep, op->iov, NULL, op->count, op->addr, op);

	op->state = OP_POSTED;
	if (result)
		destroy(device, op);
	return result;
}

static ssize_t start(struct device *device, struct op *op)
{
	TAILQ_INSERT_TAIL(&device->ops, op, node);
	require(!(op->tag & ~network->tag_format), "keep to mem_tag_format");
	if (!op->is_send)
		return start_receive(device, op);
	require(op->addr < device->address_count && device->addresses[op->addr].place.sin_port,
		"send only to an address that is in the vector");
	require(op->is_tagged || op->len <= network->longest_packet,
		"keep a packet within what the provider sends at once");
	/* ofi_rxm tries to connect again, for ever. */
	if (network->is_under_rxm && peer_of(device, op) == GONE) {
		destroy(device, op);
		return -FI_EAGAIN;
	}
	advance_sends(device);
	return 0;
}

static struct op *create(struct op model, size_t extra)
{
	struct op *op = malloc(sizeof(*op) + extra);

	require(op, "have memory to spare");
	*op = model;
	return op;
}

static ssize_t post(struct fid_ep *ep, struct op model, const struct iovec *iov, void **desc)
{
	struct device *device = DEVICE_OF(ep, ep);

	enter(device);
	use_buffers(&model, iov, desc);
	return leave(device, start(device, create(model, 0)));
}

static ssize_t inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr)
{
	struct device *device = DEVICE_OF(ep, ep);
	struct op *op =
		create((struct op){ .is_send = true, .addr = addr, .count = 1, .len = len }, len);

	require(len <= network->inject_size, "keep to inject_size");
	op->iov[0] = (struct iovec){ memcpy(op->injected, buf, len), len };
	enter(device);
	return leave(device, start(device, op));
}

static ssize_t send_packet(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t addr, void *context)
{
	struct op op = { .context = context, .is_send = true, .addr = addr, .count = count };

	return post(ep, op, iov, desc);
}

static ssize_t receive_packet(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			      void *context)
{
	struct op op = { .context = context, .addr = addr, .count = 1 };

	return post(ep, op, &(struct iovec){ buf, len }, &desc);
}

static ssize_t send_tagged(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	struct op op = { .context = context, .addr = addr, .tag = tag, .count = count };

	op.is_send = op.is_tagged = true;
	return post(ep, op, iov, desc);
}

static ssize_t receive_tagged(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			      fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct op op = { .context = context, .addr = addr, .tag = tag, .count = count };

	op.is_tagged = true;
	return post(ep, op, iov, desc);
}

ssize_t transfers_cancel(fid_t ep, void *context)
{
	struct device *device = DEVICE_OF(ep, ep);
	struct op *op;

	enter(device);
	TAILQ_FOREACH (op, &device->ops, node)
		if (op->context == context && !op->is_send && op->state == OP_POSTED)
			fi_cancel(&carrier_of(device, op)->fid, op);
	return leave(device, 0);
}

static bool is_stuck_by(const struct op *op, int error)
{
	if (op->is_send)
		return error && op->len > network->longest_eager;
	return error && error != FI_ECANCELED && error != FI_ETRUNC && network->removal_ends_ops;
}

static void take_completion(struct device *device, struct op *op, size_t len, int error)
{
	if (!op->is_send)
		op->len = len;
	if (!op->context || (op->is_lost && error))
		destroy(device, op);
	else if (is_stuck_by(op, error))
		op->state = OP_STUCK;
	else if (op->is_send && op->len > network->longest_eager && peer_of(device, op) == STOPPED)
		op->state = OP_HELD;
	else
		complete(device, op, error);
}

static void progress(struct device *device)
{
	for (;;) {
		struct fi_cq_err_entry failure[2] = { 0 }; /* later versions have a longer one */
		struct fi_cq_msg_entry entry;
		ssize_t count;

		errno = 0; /* see read_completions in Cleat */
		count = fi_cq_read(device->tcp.cq, &entry, 1);
		if (count == 1)
			take_completion(device, entry.op_context, entry.len, 0);
		else if (count == -FI_EAVAIL && fi_cq_readerr(device->tcp.cq, failure, 0) > 0)
			take_completion(device, failure->op_context, 0, failure->err);
		else
			break;
	}
	advance_sends(device);
}

static struct op *first_done(const struct device *device)
{
	struct op *op;

	TAILQ_FOREACH (op, &device->ops, node)
		if (op->state == OP_DONE)
			break;
	return op;
}

bool transfers_have_completions(const struct device *device)
{
	return first_done(device);
}

static ssize_t read_queue(struct fid_cq *cq, void *buf, size_t most)
{
	struct device *device = DEVICE_OF(cq, cq);
	struct fi_cq_msg_entry *entries = buf;
	struct op *op = NULL;
	size_t count = 0;

	enter(device);
	progress(device);
	while (count < most && (op = first_done(device)) && !op->error) {
		entries[count++] =
			(struct fi_cq_msg_entry){ .op_context = op->context, .len = op->len };
		destroy(device, op);
	}
	return leave(device, count ? (ssize_t)count : op ? -FI_EAVAIL : -FI_EAGAIN);
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct device *device = DEVICE_OF(cq, cq);
	struct op *op;

	enter(device);
	op = first_done(device);
	require(op && op->error, "read an error only when there is one");
	entry->op_context = op->context;
	entry->err = op->error;
	destroy(device, op);
	return leave(device, 1);
}

/* At worst, a dead peer had begun a packet in every one of efa's receives. */
static void lose_receives(struct device *device)
{
	struct op *op;

	TAILQ_FOREACH (op, &device->ops, node) {
		if (!op->is_send && !op->is_tagged && op->state == OP_POSTED) {
			op->is_lost = true;
			fi_cancel(&device->tcp.ep->fid, op);
		}
	}
}

void transfers_forget(struct device *device, fi_addr_t addr)
{
	progress(device);
	if (!network->is_under_rxm && presence_of(&device->addresses[addr].place) == GONE)
		lose_receives(device);
	for (struct op *op = TAILQ_FIRST(&device->ops), *next; op; op = next) {
		bool is_its = op->is_send ? op->addr == addr : op->state == OP_STUCK;

		next = TAILQ_NEXT(op, node);
		if (!is_its || op->state == OP_DONE)
			continue;
		release_buffers(op);
		op->context = NULL;
		if (op->state != OP_POSTED)
			destroy(device, op);
	}
}

void transfers_end(struct device *device)
{
	for (struct op *op = TAILQ_FIRST(&device->ops), *next; op; op = next) {
		next = TAILQ_NEXT(op, node);
		destroy(device, op);
	}
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

struct fi_ops_msg message_ops = {
	.size = sizeof(message_ops), .recv = receive_packet, .sendv = send_packet, .inject = inject
};
struct fi_ops_tagged tagged_ops = { .size = sizeof(tagged_ops),
				    .recvv = receive_tagged,
				    .sendv = send_tagged };
struct fi_ops_cq queue_ops = { .size = sizeof(queue_ops),
			       .read = read_queue,
			       .readerr = read_error };
