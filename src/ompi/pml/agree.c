/*
 * Votes go up a binomial tree of the job's ranks, and the outcome comes down, as the engine's own
 * messages. A neighbour that is missing or out of reach counts as a no, which both sides of the
 * gap see. So each rank looks up only its neighbours, however large the job is.
 */
#include "ompi/pml/agree.h"

#include <poll.h>
#include <sched.h>

#include "base/sys.h"
#include "ompi/pml/peers.h"
#include "ompi/pml/request.h"

enum {
	PATIENCE_MS = 1000
};

/* No communicator has this index. */
#define ANSWER_TAG ((uint64_t)INT32_MAX << 32)
#define CALL_TAG (ANSWER_TAG + 1)

bool agree_is_possible(void)
{
	return opal_pmix_collect_all_data && !opal_pmix_base_async_modex;
}

/* NULL if memory is short. */
static struct pml_request *post(ssize_t (*call)(struct engine *, const struct request *),
				struct request operation)
{
	struct pml_request *request = request_create(NULL);
	ssize_t result;

	if (!request)
		return NULL;
	request_activate(request);
	operation.flags |= FI_TAGGED | FI_COMPLETION;
	operation.context = request;
	while ((result = call(pml.engine, &operation)) == -FI_EAGAIN)
		sched_yield();
	request_posted(request, result);
	return request;
}

/* False if it takes long. It sleeps, since the other ranks may need the core to get here. */
static bool await(struct pml_request *request)
{
	struct pollfd work = { .fd = engine_wait_fd(pml.engine), .events = POLLIN };
	uint64_t deadline = clt_now_ns() + PATIENCE_MS * UINT64_C(1000000);

	while (!REQUEST_COMPLETE(&request->ompi) && clt_now_ns() < deadline) {
		bool is_idle = !engine_arm(pml.engine);

		if (!engine_deliver(pml.engine) && is_idle)
			poll(&work, 1, PATIENCE_MS);
	}
	return REQUEST_COMPLETE(&request->ompi);
}

/* Gives whether it has succeeded. */
static bool finish(struct pml_request *request)
{
	bool is_good;

	if (!request)
		return false;
	while (!await(request))
		continue;
	is_good = !request->ompi.req_status.MPI_ERROR && !request->ompi.req_status._cancelled;
	request_release(request);
	return is_good;
}

static bool say(fi_addr_t addr, uint64_t tag, bool yes, uint64_t flags)
{
	return addr != FI_ADDR_NOTAVAIL &&
	       finish(post(engine_send, (struct request){ .addr = addr,
							  .tag = tag,
							  .data = yes,
							  .flags = flags | FI_REMOTE_CQ_DATA }));
}

/* Only a sender learns that a peer is out of reach, so a long wait calls the peer once. */
static bool hears_yes(fi_addr_t addr)
{
	struct pml_request *request;
	bool yes;

	if (addr == FI_ADDR_NOTAVAIL ||
	    !(request = post(engine_receive, (struct request){ .addr = addr, .tag = ANSWER_TAG })))
		return false;
	if (!await(request) && !say(addr, CALL_TAG, false, FI_DELIVERY_COMPLETE))
		engine_cancel(pml.engine, request);
	request_add_users(request, 1);
	/* A message's data becomes its source. */
	yes = finish(request) && request->ompi.req_status.MPI_SOURCE;
	request_release(request);
	return yes;
}

bool agree_on_cleat(bool is_willing)
{
	uint32_t own = OMPI_PROC_MY_NAME->vpid, size = ompi_process_info.num_procs, count = 0;
	fi_addr_t children[32];
	bool yes = is_willing;

	for (uint32_t step = 1; !(own & step) && step < size - own; step *= 2)
		children[count++] = peers_addr_of_rank(own + step);
	for (uint32_t i = 0; i < count; i++)
		yes &= hears_yes(children[i]);
	if (own) {
		fi_addr_t parent = peers_addr_of_rank(own & (own - 1));

		yes = say(parent, ANSWER_TAG, yes, FI_DELIVERY_COMPLETE) && hears_yes(parent);
	}
	while (count--)
		say(children[count], ANSWER_TAG, yes, 0);
	return yes;
}
