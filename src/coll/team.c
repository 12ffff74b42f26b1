/* Forming a team, leaving it, and noticing who else has left. */
#include "coll/team.h"

#include <rdma/fi_errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/memfd.h"

enum {
	PAIR_SLOTS_IN_ALL = 1024, /* of one member, unless that leaves a ring too few */
	CHECK_EVERY_NS = 4000000,
	/* From these on, a crowd's root would wait for room in staging at every other piece. */
	CROWD_RTS_MEMBERS = 16,
	CROWD_RTS_LEN = STAGING_SIZE / 4,
	LONGEST_READ = 1 << 30, /* the kernel cuts one of 2 GiB short */
};

static struct area_layout area_layout(unsigned size)
{
	struct area_layout layout = { .acks = sizeof(struct member_head),
				      .pair_slots = MOST_SLOTS };

	while (layout.pair_slots > FEWEST_SLOTS && layout.pair_slots * size > PAIR_SLOTS_IN_ALL)
		layout.pair_slots /= 2;
	layout.slots = clt_align_up(layout.acks + size * sizeof(struct acks), SLOT_SIZE);
	layout.staging = clt_align_up(
		layout.slots + (MOST_SLOTS + (size_t)size * layout.pair_slots) * SLOT_SIZE,
		(size_t)getpagesize());
	layout.blocks = layout.staging + STAGING_SIZE;
	layout.part_size = layout.blocks + (size == 2 ? PAIR_BLOCKS / 2 * PAIR_BLOCK_SIZE : 0);
	return layout;
}

static struct acks *acks_of(const struct coll_team *team, unsigned reader, unsigned writer)
{
	return (struct acks *)(part_of(team, reader) + team->layout.acks) + writer;
}

/* A member's ring to itself stands for the one to everyone. */
static struct outbox ring_of(const struct coll_team *team, unsigned writer, unsigned reader)
{
	struct slot *slots = (struct slot *)(part_of(team, writer) + team->layout.slots);
	unsigned depth = team->layout.pair_slots;

	if (reader == writer)
		return (struct outbox){ .slots = slots, .mask = MOST_SLOTS - 1 };
	return (struct outbox){ .slots = slots + MOST_SLOTS + (size_t)reader * depth,
				.mask = depth - 1 };
}

static void find_peer(struct coll_team *team, unsigned member)
{
	struct peer *peer = &team->peers[member];

	peer->out = ring_of(team, team->me, member);
	peer->staging = part_of(team, member) + team->layout.staging;
	peer->acks = acks_of(team, member, team->me);
	for (unsigned lane = 0; lane < LANES; lane++) {
		struct outbox ring = ring_of(team, member, lane == LANE_PAIR ? team->me : member);

		peer->in[lane] =
			(struct inbox){ .slots = ring.slots,
					.mask = ring.mask,
					.ack = &acks_of(team, team->me, member)->taken[lane] };
	}
}

static void find_blocks(struct coll_team *team)
{
	for (unsigned block = 0; block < PAIR_BLOCKS; block++) {
		team->blocks.bytes[block] = part_of(team, block % 2) + team->layout.blocks +
					    block / 2 * PAIR_BLOCK_SIZE;
		if (block % 2 == team->me)
			swap_give(&team->blocks.owned, block);
	}
}

static struct process this_process(void)
{
	struct stat namespace;

	if (stat("/proc/self/ns/pid", &namespace))
		return (struct process){ 0 };
	return (struct process){ namespace.st_dev, namespace.st_ino, getpid() };
}

/* Each member allocates its own part, which puts the pages on its NUMA node. */
static int join(struct coll_team *team, char *area)
{
	int error;

	team->area = area;
	team->head = head_of(team, team->me);
	error = clt_memfd_populate(team->head, team->layout.part_size);
	if (error)
		return error;
	team->head->version = AREA_VERSION;
	team->head->process = this_process();
	team->head->core = sched_getcpu();
	if (sched_getaffinity(0, sizeof(cpu_set_t), &team->head->cores))
		memset(&team->head->cores, 0xff, sizeof(cpu_set_t));
	team->staging.bytes = part_of(team, team->me) + team->layout.staging;
	for (unsigned member = 0; member < team->size; member++)
		find_peer(team, member);
	if (team->size == 2)
		find_blocks(team);
	clt_service_lock();
	error = clt_liveness_begin(&team->liveness, &team->head->liveness);
	clt_service_unlock();
	return error;
}

static void free_team(struct coll_team *team)
{
	free(team->staging.messages);
	free(team->scratch);
	free(team->crowd.mates);
	free(team->peers);
	free(team);
}

static int new_team(unsigned size, unsigned me, struct coll_team **made)
{
	struct coll_team *team;
	unsigned staged = 2 * MOST_SLOTS;
	int error;

	if (me >= size || size > COLL_MEMBER_LIMIT)
		return -FI_EINVAL;
	if (!(team = clt_alloc(sizeof(*team))))
		return -FI_ENOMEM;
	while (staged < 4 * size)
		staged *= 2;
	team->size = size;
	team->me = me;
	team->everyone = size == 2 ? !me : me;
	team->everyone_lane = size == 2 ? LANE_PAIR : LANE_EVERYONE;
	team->layout = area_layout(size);
	coll_allreduce_steps(size, me, &team->allreduce_steps);
	team->generation = clt_service_generation();
	team->peers = clt_alloc(size * sizeof(*team->peers));
	team->crowd.mates = clt_alloc_raw(size * sizeof(*team->crowd.mates));
	team->scratch = clt_alloc_raw(COLL_ELEMENT_LIMIT *
				      ((size_t)__builtin_ctz(coll_tree_width(size)) + 2));
	team->staging.messages = clt_alloc_raw(staged * sizeof(struct staged_message));
	team->staging.mask = staged - 1;
	error = team->peers && team->crowd.mates && team->scratch && team->staging.messages
			? clt_service_hold()
			: -FI_ENOMEM;
	if (error)
		free_team(team);
	else
		*made = team;
	return error;
}

static int make_area(struct coll_team *team)
{
	size_t len = team->size * team->layout.part_size;
	void *area;
	int file = clt_memfd_create("cleat-coll", len, &area), error;

	if (file < 0)
		return file;
	/* A child would keep the pages alive without knowing of them. */
	madvise(area, len, MADV_DONTFORK);
	team->area = area;
	team->export.len = len;
	error = clt_export_start(&team->export, file, -1);
	team->is_exported = !error;
	team->cookie = team->export.cookie;
	return error ? error : join(team, area);
}

int coll_create(unsigned size, unsigned neighbours, struct coll_team **made)
{
	struct coll_team *team;
	int error = new_team(size, 0, &team);

	if (error)
		return error;
	error = make_area(team);
	if (error) {
		coll_close(team);
		return error;
	}
	team->head->is_host_crowded = neighbours > sysconf(_SC_NPROCESSORS_ONLN);
	team->head->is_whole_host = neighbours == size;
	*made = team;
	return 0;
}

uint64_t coll_cookie(const struct coll_team *team)
{
	return team->cookie;
}

/* The member polls for the import's end. */
static void ignore_import(void *context)
{
}

int coll_attach(uint64_t cookie, unsigned size, unsigned member, struct coll_team **made)
{
	int error = member ? new_team(size, member, made) : -FI_EINVAL;

	if (error)
		return error;
	(*made)->cookie = cookie;
	(*made)->import.finished = ignore_import;
	clt_import_start(&(*made)->import, cookie);
	return 0;
}

int coll_await_area(struct coll_team *team)
{
	const struct clt_import *import = &team->import;
	int state = atomic_load(&import->state);

	if (state)
		return state == -EINPROGRESS ? -FI_EAGAIN : state;
	if (team->area)
		return team->error;
	if (import->len != team->size * team->layout.part_size ||
	    ((const struct member_head *)import->base)->version != AREA_VERSION)
		return -EPROTO;
	return team->error = join(team, import->base);
}

/* With the export go its descriptors, so a team that is in use holds none. */
static void stop_export(struct coll_team *team)
{
	if (team->is_exported)
		clt_export_stop(&team->export);
	team->is_exported = false;
}

static unsigned count_cores(const struct coll_team *team)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	for (unsigned member = 0; member < team->size; member++)
		CPU_OR(&cores, &cores, &head_of(team, member)->cores);
	return (unsigned)CPU_COUNT(&cores);
}

static size_t rts_floor(const struct coll_team *team)
{
	if (team->copy == ENGINE_COPY_STAGED)
		return SIZE_MAX;
	if (team->is_large || team->copy == ENGINE_COPY_DIRECT)
		return COLL_STAGED_LIMIT + 1;
	return team->size >= CROWD_RTS_MEMBERS ? CROWD_RTS_LEN : SIZE_MAX;
}

void coll_enable(struct coll_team *team, enum engine_copy copy)
{
	stop_export(team);
	team->is_crowded = head_of(team, 0)->is_host_crowded || team->size > count_cores(team);
	team->is_large = !team->is_crowded && team->size >= COLL_MANY_MEMBERS;
	team->crowd.is_whole_host = head_of(team, 0)->is_whole_host;
	team->copy = copy;
	team->rts_floor = rts_floor(team);
}

bool coll_is_crowded(const struct coll_team *team)
{
	return team->is_crowded;
}

bool coll_is_large(const struct coll_team *team)
{
	return team->is_large;
}

static void end_liveness(struct coll_team *team)
{
	clt_service_lock();
	clt_liveness_end(&team->liveness);
	clt_service_unlock();
}

void coll_fail(struct coll_team *team, int error)
{
	team->error = error;
	end_liveness(team);
}

void coll_close(struct coll_team *team)
{
	if (!team)
		return;
	if (team->generation == clt_service_generation()) {
		end_liveness(team);
		stop_export(team);
		if (team->me)
			clt_import_end(&team->import);
		else if (team->area)
			munmap(team->area, team->export.len);
		clt_service_release();
	}
	free_team(team);
}

static bool is_time_to_look(struct coll_team *team)
{
	uint64_t now = clt_now_ns();

	if (now - team->checked_ns < CHECK_EVERY_NS)
		return false;
	team->checked_ns = now;
	if (team->is_crowded)
		crowd_find_mates(team);
	return true;
}

/* A look at a few members takes less time than one at the clock. */
bool team_has_lost_member(struct coll_team *team)
{
	if ((team->is_crowded || team->is_large) && !is_time_to_look(team))
		return false;
	for (unsigned member = 0; member < team->size; member++) {
		const struct member_head *head = head_of(team, member);

		if (clt_liveness_has_ended(&head->liveness) &&
		    atomic_load(&head->finished) <= team->finished)
			return true;
	}
	return false;
}

/*
 * A member that has left may have reused its buffer, and a dead one's ID may be another's. The
 * check after the read makes the bytes good, and the one before avoids reading that other process.
 */
bool team_read_member(const struct coll_team *team, unsigned member, char *to, struct rts rts)
{
	const struct member_head *head = head_of(team, member);
	const struct process *ours = &team->head->process, *theirs = &head->process;

	if (team->copy == ENGINE_COPY_STAGED || !ours->id ||
	    theirs->namespace_device != ours->namespace_device ||
	    theirs->namespace_inode != ours->namespace_inode ||
	    clt_liveness_has_ended(&head->liveness))
		return false;
	for (size_t at = 0; at < rts.len; at += LONGEST_READ) {
		size_t len = clt_min(rts.len - at, LONGEST_READ);
		struct iovec local = { to + at, len },
			     remote = { (void *)(uintptr_t)(rts.address + at), len };

		if (CLT_SYS(process_vm_readv(theirs->id, &local, 1, &remote, 1, 0)) != (long)len)
			return false;
	}
	atomic_thread_fence(memory_order_seq_cst);
	return !clt_liveness_has_ended(&head->liveness);
}
