/* The worker for UCX's tag interface, and with BENCH_ACCESS for its one-sided operations. */
#include <string.h>
#include <ucp/api/ucp.h>

#include "worker/access.h"
#include "worker/match.h"

struct transport {
	ucp_worker_h worker;
	ucp_ep_h ep;
	size_t in_flight;
	ucp_request_param_t send, recv;
	ucp_context_h context;
	ucp_mem_h exposed;
	ucp_rkey_h key;
	uint64_t target;
};

#define MUST(call) must(call, #call)

static void must(ucs_status_t status, const char *call)
{
	if (status != UCS_OK)
		bench_fail("%s: %s", call, ucs_status_string(status));
}

static void on_done(void *request, ucs_status_t status, void *transport)
{
	must(status, "a transfer failed");
	((struct transport *)transport)->in_flight--;
	ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			void *transport)
{
	on_done(request, status, transport);
}

/* NULL means that the operation completed at once. */
CLT_INLINE void track(struct transport *transport, ucs_status_ptr_t request)
{
	if (clt_unlikely(UCS_PTR_IS_ERR(request)))
		must(UCS_PTR_STATUS(request), "posting a transfer");
	if (request)
		transport->in_flight++;
}

CLT_INLINE void transport_send(struct transport *transport, const void *buffer, size_t len, int tag,
			       bool alone)
{
	track(transport, ucp_tag_send_nbx(transport->ep, buffer, len, tag, &transport->send));
}

CLT_INLINE void transport_recv(struct transport *transport, void *buffer, size_t len, int tag,
			       bool alone)
{
	track(transport,
	      ucp_tag_recv_nbx(transport->worker, buffer, len, tag, UINT64_MAX, &transport->recv));
}

CLT_INLINE void transport_wait_until(struct transport *transport, size_t count)
{
	while (transport->in_flight > count)
		ucp_worker_progress(transport->worker);
}

CLT_INLINE void transport_wait(struct transport *transport)
{
	transport_wait_until(transport, 0);
}

/* Memory that UCX allocates is the only kind that it can map into a peer. */
static char *transport_expose(const struct rank *rank, size_t len)
{
	struct transport *transport = rank->transport;
	const ucp_mem_map_params_t params = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
							    UCP_MEM_MAP_PARAM_FIELD_FLAGS,
					      .length = len,
					      .flags = UCP_MEM_MAP_ALLOCATE };
	ucp_mem_attr_t attr = { .field_mask = UCP_MEM_ATTR_FIELD_ADDRESS };
	size_t key_len;
	void *key;

	MUST(ucp_mem_map(transport->context, &params, &transport->exposed));
	MUST(ucp_mem_query(transport->exposed, &attr));
	MUST(ucp_rkey_pack(transport->context, transport->exposed, &key, &key_len));
	MUST(ucp_ep_rkey_unpack(transport->ep, rank_swap(rank, key, key_len), &transport->key));
	ucp_rkey_buffer_release(key);
	memcpy(&transport->target, rank_swap(rank, &attr.address, sizeof(attr.address)),
	       sizeof(transport->target));
	return attr.address;
}

static void transport_conceal(const struct rank *rank)
{
	ucp_rkey_destroy(rank->transport->key);
	MUST(ucp_mem_unmap(rank->transport->context, rank->transport->exposed));
}

/* A put to mapped memory has landed when it completes, so nothing is flushed. */
CLT_INLINE void transport_access(struct transport *transport, enum pattern pattern, void *buffer,
				 size_t len)
{
	static const uint64_t one = 1;
	ucp_request_param_t *param = &transport->send, fetch;

	if (pattern == PATTERN_WRITE) {
		track(transport, ucp_put_nbx(transport->ep, buffer, len, transport->target,
					     transport->key, param));
	} else if (pattern == PATTERN_READ) {
		track(transport, ucp_get_nbx(transport->ep, buffer, len, transport->target,
					     transport->key, param));
	} else {
		fetch = *param;
		fetch.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
		fetch.datatype = ucp_dt_make_contig(sizeof(one));
		fetch.reply_buffer = buffer;
		track(transport, ucp_atomic_op_nbx(transport->ep, UCP_ATOMIC_OP_ADD, &one, 1,
						   transport->target, transport->key, &fetch));
	}
}

static bool takes_cuda_memory(ucp_context_h context)
{
	ucp_context_attr_t attr = { .field_mask = UCP_ATTR_FIELD_MEMORY_TYPES };

	MUST(ucp_context_query(context, &attr));
	return attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
}

static void open_worker(struct transport *transport)
{
	ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				.features = UCP_FEATURE_TAG };
	ucp_worker_params_t worker_params = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
					      .thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_request_param_t request = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
							UCP_OP_ATTR_FIELD_USER_DATA,
					.user_data = transport };

	if (getenv("BENCH_ACCESS"))
		params.features |= UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
	MUST(ucp_init(&params, NULL, &transport->context));
	if (calls_use("device") && !takes_cuda_memory(transport->context))
		exit(WORKER_UNAVAILABLE);
	MUST(ucp_worker_create(transport->context, &worker_params, &transport->worker));
	transport->send = transport->recv = request;
	transport->send.cb.send = on_done;
	transport->recv.cb.recv = on_received;
}

static void meet_peer(struct transport *transport, const struct rank *rank)
{
	ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t len;

	MUST(ucp_worker_get_address(transport->worker, &address, &len));
	params.address = rank_swap(rank, address, len);
	MUST(ucp_ep_create(transport->worker, &params, &transport->ep));
	ucp_worker_release_address(transport->worker, address);
}

int main(int argc, char **argv)
{
	static measure_fn *const patterns[PATTERN_COUNT] = { MESSAGE_PATTERNS, MATCH_PATTERNS,
							     ACCESS_PATTERNS };
	struct rank rank = rank_fork(argc, argv, 0);
	struct transport transport = { 0 };

	rank.transport = &transport;
	if (calls_use("device"))
		device_start(rank.index);
	open_worker(&transport);
	meet_peer(&transport, &rank);
	rank_serve(&rank, patterns);
	ucp_worker_destroy(transport.worker);
	ucp_cleanup(transport.context);
	return rank_join(&rank);
}
