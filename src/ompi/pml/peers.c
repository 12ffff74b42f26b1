#include "ompi/pml/peers.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "ompi/pml/network.h"

/* What each process publishes. */
struct card {
	struct address address;
	uint64_t node; /* a hash of the host's name, since containers share a kernel's boot ID */
	uint64_t hmem;
};

struct peer {
	struct card card;
	fi_addr_t addr;
};

/*
 * MPI starts again when a session follows the end of the last, in all of a job's processes at once.
 * PMIx may keep a key's old value, so each start has its own key. Other jobs cannot know the count.
 */
#define FIRST_KEY "cleat.card"
static char key_for_this_job[32] = FIRST_KEY, key_for_other_jobs[] = FIRST_KEY;

/* The lock comes after the engine's. An entry never changes, so the engine's routes never age. */
static struct {
	struct clt_lock lock;
	struct clt_table by_name, by_addr;
	fi_addr_t of_other_jobs; /* their numbers follow this job's ranks */
} peers = { .lock.needed = true };

static struct card own_card(void)
{
	const char *node = ompi_process_info.nodename;

	return (struct card){ *engine_name(pml.engine), clt_hash_bytes(node, strlen(node)),
			      pml.hmem };
}

int peers_publish(void)
{
	static unsigned starts;
	struct card card = own_card();
	int error;

	if (starts)
		snprintf(key_for_this_job, sizeof(key_for_this_job), FIRST_KEY ".%u", starts);
	OPAL_MODEX_SEND_STRING(error, COMPAT_PMIX_GLOBAL, key_for_this_job, &card, sizeof(card));
	if (starts++ && !error)
		OPAL_MODEX_SEND_STRING(error, COMPAT_PMIX_GLOBAL, key_for_other_jobs, &card,
				       sizeof(card));
	return error;
}

static bool is_of_this_job(const ompi_proc_t *proc)
{
	return proc->super.proc_name.jobid == OMPI_PROC_MY_NAME->jobid;
}

static bool read_card(ompi_proc_t *proc, struct card *card)
{
	char *key = is_of_this_job(proc) ? key_for_this_job : key_for_other_jobs;
	uint8_t *bytes = NULL;
	size_t size = 0;
	bool is_ours;
	int error;

	if (proc == ompi_proc_local()) {
		*card = own_card();
		return true;
	}
	OPAL_MODEX_RECV_STRING(error, key, &proc->super.proc_name, &bytes, &size);
	is_ours = !error && size == sizeof(*card) && bytes[0] == ADDRESS_VERSION;
	if (is_ours)
		memcpy(card, bytes, size);
	else
		clt_gave_up("MPI process %s %s", OPAL_NAME_PRINT(proc->super.proc_name),
			    error ? "has given no address: start all processes under cleat run"
				  : "uses another version of Cleat");
	free(bytes);
	return is_ours;
}

static bool is_elsewhere(const struct card *card)
{
	struct card own = own_card();

	return card->address.host != own.address.host || card->node != own.node;
}

static uint64_t name_of(const ompi_proc_t *proc)
{
	return (uint64_t)proc->super.proc_name.jobid << 32 | proc->super.proc_name.vpid;
}

static struct peer *find(const struct clt_table *table, uint64_t key)
{
	struct peer *peer;

	clt_lock(&peers.lock);
	peer = clt_table_get(table, key);
	clt_unlock(&peers.lock);
	return peer;
}

/* Another thread may have been first. Gives the entry that counts, or NULL. */
static struct peer *insert(const ompi_proc_t *proc, const struct card *card)
{
	uint64_t name = name_of(proc);
	struct peer *peer;

	clt_lock(&peers.lock);
	peer = clt_table_get(&peers.by_name, name);
	if (!peer && !clt_table_reserve(&peers.by_name, peers.by_name.count + 1) &&
	    !clt_table_reserve(&peers.by_addr, peers.by_addr.count + 1) &&
	    (peer = clt_alloc_raw(sizeof(*peer)))) {
		peer->card = *card;
		peer->addr = is_of_this_job(proc)
				     ? proc->super.proc_name.vpid
				     : ompi_process_info.num_procs + peers.of_other_jobs++;
		clt_table_set(&peers.by_name, name, peer);
		clt_table_set(&peers.by_addr, peer->addr, peer);
	}
	clt_unlock(&peers.lock);
	return peer;
}

fi_addr_t pml_addr_of(ompi_proc_t *proc)
{
	struct peer *peer = find(&peers.by_name, name_of(proc));
	struct card card;

	if (!peer && read_card(proc, &card) &&
	    (card.address.inner_len || !is_elsewhere(&card) ||
	     (!is_of_this_job(proc) && network_look_up(proc, &card.address))))
		peer = insert(proc, &card);
	return peer ? peer->addr : FI_ADDR_NOTAVAIL;
}

/* The usual way to read a key would wait for it. */
static bool has_arrived(opal_process_name_t *name)
{
	int error;

#if OMPI_MAJOR_VERSION >= 5
	uint8_t *bytes = NULL;
	size_t size;

	OPAL_MODEX_RECV_STRING_IMMEDIATE(error, key_for_this_job, name, &bytes, &size);
#else
	opal_byte_object_t *bytes = NULL;

	OPAL_MODEX_RECV_VALUE_IMMEDIATE(error, key_for_this_job, name, &bytes, OPAL_BYTE_OBJECT);
	if (bytes)
		free(bytes->bytes);
#endif
	free(bytes);
	return !error;
}

/* Open MPI 5.0's launcher may keep nothing of other hosts from the modex, until it is asked. */
static bool fetch_all_keys(opal_process_name_t *name)
{
#if OMPI_MAJOR_VERSION >= 5
	pmix_value_t *all = NULL;
	pmix_info_t scope;
	pmix_proc_t proc;

	OPAL_PMIX_CONVERT_NAME(&proc, name);
	PMIX_INFO_LOAD(&scope, PMIX_DATA_SCOPE, &(pmix_scope_t){ PMIX_REMOTE }, PMIX_SCOPE);
	if (PMIx_Get(&proc, NULL, &scope, 1, &all) == PMIX_SUCCESS)
		PMIX_VALUE_RELEASE(all);
#endif
	return OMPI_MAJOR_VERSION >= 5;
}

fi_addr_t peers_addr_of_rank(uint32_t rank)
{
	opal_process_name_t name = { .jobid = OMPI_PROC_MY_NAME->jobid, .vpid = rank };
	bool has_card = has_arrived(&name) || (fetch_all_keys(&name) && has_arrived(&name));
	ompi_proc_t *proc = has_card ? (ompi_proc_t *)ompi_proc_for_name(name) : NULL;

	return proc ? pml_addr_of(proc) : FI_ADDR_NOTAVAIL;
}

bool pml_has_hmem(fi_addr_t addr)
{
	const struct peer *peer = find(&peers.by_addr, addr);

	return peer && peer->card.hmem;
}

const struct address *pml_address(fi_addr_t addr)
{
	struct peer *peer = find(&peers.by_addr, addr);

	return peer ? &peer->card.address : NULL;
}

/*
 * Neighbours meet while MPI starts, so that their first messages need no look-up and no handshake.
 * Each rank begins at its own place, or all would call the same one at once.
 */
void peers_link_ahead(ompi_proc_t **procs, size_t count)
{
	if ((size_t)ompi_process_info.num_local_peers >= pml.settings.tunables.link_ahead)
		return;
	for (size_t i = 0; i < count; i++) {
		ompi_proc_t *proc = procs[(i + OMPI_PROC_MY_NAME->vpid) % count];

		while (is_of_this_job(proc) && OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags) &&
		       engine_link_ahead(pml.engine, pml_addr_of(proc)) == -FI_EAGAIN)
			sched_yield();
	}
}

/* Both ends come here when two jobs meet, and so both open the network if one needs it. */
int peers_meet(ompi_group_t *group)
{
	for (int i = 0; i < group->grp_proc_count && !engine_name(pml.engine)->inner_len; i++) {
		ompi_proc_t *proc = ompi_group_peer_lookup(group, i);
		struct card card;

		if (!is_of_this_job(proc) &&
		    (!read_card(proc, &card) || (is_elsewhere(&card) && !network_open_late())))
			return OMPI_ERR_UNREACH;
	}
	return OMPI_SUCCESS;
}

void peers_forget_all(void)
{
	struct peer *peer;

	for (size_t at = 0; (peer = clt_table_next(&peers.by_name, &at));)
		free(peer);
	clt_table_clear(&peers.by_name);
	clt_table_clear(&peers.by_addr);
	peers.of_other_jobs = 0;
}

static int look_up(struct av_ops *av_ops, fi_addr_t addr, struct address *address)
{
	const struct address *found = pml_address(addr);

	if (!found)
		return -FI_EINVAL;
	*address = *found;
	return 0;
}

static const _Atomic uint64_t only_version = 1;

struct av_ops peers_av = { .version = &only_version, .lookup = look_up, .reverse = av_no_reverse };
