#include "driver/suites.h"

#include <string.h>

#include "base/util.h"

/*
 * A peer moves large messages either by a cross-process copy, its default, or by two copies through
 * shared memory. Which is faster depends on the size and the machine, so both compete.
 */
#define UCX_DEFAULT "UCX_TLS=self,sm"
#define UCX_TWO_COPIES "UCX_TLS=self,posix,sysv"

#define BARE                                                                                       \
	{                                                                                          \
		"bare", ROLE_REFERENCE, "bare", .patterns = MESSAGES | ACCESSES,                   \
						.only_plain_calls = true, .alias = "floor"         \
	}

static const struct contender fabric_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", .argument = "cleat" },
	{ "shm", ROLE_RIVAL, "fabric", .argument = "shm" },
	{ "shm-2c", ROLE_RIVAL, "fabric", "shm", .environment = { "FI_SHM_DISABLE_CMA=1" } },
	{ "sm2", ROLE_RIVAL, "fabric", .argument = "sm2" },
	{ "ucx", ROLE_OUTSIDER, "ucx", .environment = { UCX_DEFAULT } },
	{ "ucx-2c", ROLE_OUTSIDER, "ucx", .environment = { UCX_TWO_COPIES } },
	BARE,
	{ 0 }
};

/* The workers pin themselves, and have a CPU each however Open MPI counts cores. */
static const char *const open_mpi[] = {
	BENCH_MPIEXEC, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", NULL
};
static const char *const intel_mpi[] = { BENCH_INTEL "/bin/mpiexec.hydra", NULL };

#define OMPI_SHARED "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader"
/* Unless told otherwise, Open MPI takes UCX only on a host with a network card that suits it. */
#define OMPI_UCX                                                                                   \
	"OMPI_MCA_pml=ucx", "OMPI_MCA_btl=self", "OMPI_MCA_pml_ucx_tls=any",                       \
		"OMPI_MCA_pml_ucx_devices=any"

#define QUIET "OMPI_MCA_orte_execute_quiet=1" /* about a worker that exits as unavailable */

#define OMPI_OFI                                                                                   \
	"OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_mtl_ofi_provider_include=cleat",          \
		"OMPI_MCA_btl=self", "FI_PROVIDER=cleat", "FI_CLEAT_INTERFACE=lo"

static const struct contender over_ofi = { "cleat", ROLE_CLEAT, "mpi",
					   NULL,    open_mpi,   .environment = { OMPI_OFI } };

static const struct contender mpi_contenders[] = {
	{ "cleat", ROLE_CLEAT, "mpi", NULL, open_mpi, .environment = { "BENCH_PML=cleat", QUIET },
	  .through_command = true, .stand_in = &over_ofi },
	{ "cleat-ofi", ROLE_PROVIDER, "mpi", NULL, open_mpi, .environment = { OMPI_OFI },
	  .only_when_named = true },
	{ "ompi", ROLE_RIVAL, "mpi", NULL, open_mpi, .environment = { OMPI_SHARED } },
	{ "ompi-2c", ROLE_RIVAL, "mpi", NULL, open_mpi,
	  .environment = { OMPI_SHARED, "OMPI_MCA_btl_vader_single_copy_mechanism=none",
			   "OMPI_MCA_smsc=^cma" } },
	{ "ucx", ROLE_RIVAL, "mpi", NULL, open_mpi, .environment = { OMPI_UCX, UCX_DEFAULT } },
	{ "ucx-2c", ROLE_RIVAL, "mpi", NULL, open_mpi,
	  .environment = { OMPI_UCX, UCX_TWO_COPIES } },
	{ "coll-sm", ROLE_RIVAL, "mpi", NULL, open_mpi,
	  .environment = { OMPI_SHARED, "OMPI_MCA_coll_sm_priority=100" },
	  .patterns = FROM_TO(PATTERN_BARRIER, PATTERN_ALLREDUCE_IN_PLACE) },
	/* It spins while it waits, so it would lose among more ranks than cores for that alone. */
	{ "intel", ROLE_OUTSIDER, "intel", NULL, intel_mpi,
	  .environment = { "I_MPI_ROOT=" BENCH_INTEL, "I_MPI_FABRICS=shm", "I_MPI_PIN=off" },
	  .only_two_ranks = true, .only_when_named = sizeof(BENCH_INTEL) == 1 },
	BARE,
	{ 0 }
};

static const char *const mpich[] = { BENCH_MPIEXEC, NULL };

/* Unless told otherwise, MPICH uses its own shared memory on one host. */
#define MPICH_OFI "MPIR_CVAR_CH4_NETMOD=ofi", "MPIR_CVAR_NOLOCAL=1"

static const struct contender mpich_contenders[] = {
	{ "cleat", ROLE_CLEAT, "mpi", NULL, mpich,
	  .environment = { MPICH_OFI, "FI_PROVIDER=cleat", "FI_CLEAT_INTERFACE=lo" } },
	{ "shm", ROLE_RIVAL, "mpi", NULL, mpich, .environment = { MPICH_OFI, "FI_PROVIDER=shm" } },
	{ "mpich", ROLE_OUTSIDER, "mpi", NULL, mpich, .environment = { UCX_DEFAULT } },
	BARE,
	{ 0 }
};

#define DELIVERED "BENCH_ACCESS=delivered"
#define STOPPED "BENCH_TARGET=stopped"
#define IN_SHARED "BENCH_MEMORY=shared"

/* Without FI_DELIVERY_COMPLETE, shm's initiator makes one cross-process copy by itself. */
#define SHM_ACCESSES                                                                               \
	{ "shm", ROLE_RIVAL, "fabric", "shm", .environment = { DELIVERED } },                      \
		{ "shm-cma", ROLE_RIVAL, "fabric", "shm",                                          \
		  .environment = { "BENCH_ACCESS=plain" } },                                       \
	{                                                                                          \
		"shm-2c", ROLE_RIVAL, "fabric", "shm", .environment = {                            \
			DELIVERED,                                                                 \
			"FI_SHM_DISABLE_CMA=1"                                                     \
		}                                                                                  \
	}

static const struct contender rma_contenders[] = { { "cleat", ROLE_CLEAT, "fabric", "cleat",
						     .environment = { DELIVERED } },
						   SHM_ACCESSES,
						   { 0 } };

static const struct contender shared_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat",
	  .environment = { DELIVERED, IN_SHARED, STOPPED } },
	SHM_ACCESSES,
	{ "ucx", ROLE_OUTSIDER, "ucx", .environment = { UCX_DEFAULT, DELIVERED, STOPPED } },
	{ "ucx-2c", ROLE_OUTSIDER, "ucx", .environment = { UCX_TWO_COPIES, DELIVERED } },
	BARE,
	{ 0 }
};

static const struct contender shared_stream_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { IN_SHARED } },
	{ "shm", ROLE_RIVAL, "fabric", .argument = "shm" },
	{ "shm-2c", ROLE_RIVAL, "fabric", "shm", .environment = { "FI_SHM_DISABLE_CMA=1" } },
	BARE,
	{ 0 }
};

static const struct contender match_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", .argument = "cleat" },
	/* In libfabric 1.17 this setting limits both of shm's queues, and can go no higher. */
	{ "shm", ROLE_RIVAL, "fabric", "shm", .environment = { "FI_SHM_RX_SIZE=32768" },
	  .max_size = 30000 },
	{ "ucx", ROLE_OUTSIDER, "ucx", .environment = { UCX_DEFAULT } },
	{ 0 }
};

static const struct contender provider_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", .argument = "cleat" },
	{ "shm", ROLE_RIVAL, "fabric", .argument = "shm" },
	{ "sm2", ROLE_RIVAL, "fabric", .argument = "sm2" },
	{ 0 }
};

/* The shm of libfabric 2.6 does not finish a stream of longer ones. */
static const struct contender multi_receive_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", .argument = "cleat" },
	{ "shm", ROLE_RIVAL, "fabric", "shm", .max_size = 4096 },
	{ "sm2", ROLE_RIVAL, "fabric", .argument = "sm2" },
	{ 0 }
};

#define UCX_CUDA "UCX_TLS=self,sm,cuda_copy,cuda_ipc", "UCX_WARN_INVALID_CONFIG=n"

static const struct contender device_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", .argument = "cleat" },
	{ "shm", ROLE_RIVAL, "fabric", .argument = "shm" },
	{ "ucx", ROLE_OUTSIDER, "ucx", .environment = { UCX_CUDA } },
	{ 0 }
};

static const struct contender mpi_device_contenders[] = {
	{ "cleat", ROLE_CLEAT, "mpi", NULL, open_mpi, .environment = { "BENCH_PML=cleat", QUIET },
	  .through_command = true },
	{ "smcuda", ROLE_RIVAL, "mpi", NULL, open_mpi,
	  .environment = { "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=^tcp,ofi,uct,openib", QUIET } },
	{ "ucx", ROLE_RIVAL, "mpi", NULL, open_mpi, .environment = { OMPI_UCX, UCX_CUDA, QUIET } },
	{ 0 }
};

#define APART "BENCH_HOSTS=apart"

/* net is what libfabric 1.17 calls tcp's own reliable endpoint. */
static const struct contender hosts_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { APART, "FI_CLEAT_INNER=tcp" } },
	{ "tcp", ROLE_RIVAL, "fabric", "tcp", .environment = { APART } },
	{ "net", ROLE_RIVAL, "fabric", "net", .environment = { APART } },
	{ 0 }
};

static const struct contender open_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { "BENCH_HOSTS=open" } },
	{ "local", ROLE_RIVAL, "fabric", .argument = "cleat" },
	{ 0 }
};

static const struct contender quiet_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { "BENCH_HOSTS=quiet" } },
	{ "local", ROLE_RIVAL, "fabric", .argument = "cleat" },
	{ 0 }
};

/* One kind of endpoint beside the reliable datagram's. */
#define BESIDE_RDM(kind)                                                                           \
	(const struct contender[])                                                                 \
	{                                                                                          \
		{ "cleat", ROLE_CLEAT, "fabric", "cleat",                                          \
		  .environment = { "BENCH_ENDPOINT=" kind } },                                     \
			{ "rdm", ROLE_RIVAL, "fabric", .argument = "cleat" },                      \
		{                                                                                  \
			0                                                                          \
		}                                                                                  \
	}

#define BLOCKING "BENCH_WAIT=blocking"
#define ONE_CORE "BENCH_WAIT=one-core"
#define LOOPBACK "FI_TCP_IFACE=lo", "FI_NET_IFACE=lo"

static const struct contender blocking_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { BLOCKING } },
	{ "polling", ROLE_REFERENCE, "fabric", .argument = "cleat" },
	{ "shm", ROLE_RIVAL, "fabric", "shm", .environment = { BLOCKING } },
	{ "tcp", ROLE_RIVAL, "fabric", "tcp", .environment = { BLOCKING, LOOPBACK } },
	{ "net", ROLE_RIVAL, "fabric", "net", .environment = { BLOCKING, LOOPBACK } },
	{ 0 }
};

static const struct contender one_core_contenders[] = {
	{ "cleat", ROLE_CLEAT, "fabric", "cleat", .environment = { ONE_CORE } },
	{ "shm", ROLE_OUTSIDER, "fabric", "shm", .environment = { ONE_CORE } },
	{ "tcp", ROLE_RIVAL, "fabric", "tcp", .environment = { ONE_CORE, LOOPBACK } },
	{ "net", ROLE_RIVAL, "fabric", "net", .environment = { ONE_CORE, LOOPBACK } },
	{ 0 }
};

static const struct target endpoint_targets[] = {
	{ ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_RIVAL, .whom = "rdm" },
	{ ONLY(PATTERN_STREAM), 0, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_RIVAL, .whom = "rdm" },
	{ 0 }
};

static const struct target blocking_targets[] = {
	{ ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_WITHIN, 1.3, ROLE_REFERENCE,
	  .whom = "polling" },
	{ ONLY(PATTERN_BLOCKED), 0, SIZE_MAX, BOUND_UNDER, .value = 1 },
	{ 0 }
};

static const struct target one_core_targets[] = {
	{ ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER, 1, ROLE_RIVAL, .whom = "tcp" }, { 0 }
};

static const struct target hosts_targets[] = {
	{ ONLY(PATTERN_STREAM), 0, 256, BOUND_FASTER, 2, ROLE_RIVAL, .whom = "tcp" },
	{ ONLY(PATTERN_STREAM), 0, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_RIVAL, .whom = "tcp" },
	{ ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_RIVAL, .whom = "tcp" },
	{ 0 }
};

static const struct target open_targets[] = { { ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER,
						1 / 1.05, ROLE_RIVAL, .whom = "local" },
					      { 0 } };

static const struct target quiet_targets[] = { { ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER,
						 1 / 1.25, ROLE_RIVAL, .whom = "local" },
					       { 0 } };

static const struct target fabric_targets[] = {
	{ ONLY(PATTERN_LATENCY), 8, 8, BOUND_FASTER, 1.5, ROLE_RIVAL, .whom = "shm/sm2" },
	{ ONLY(PATTERN_LATENCY), 8, 8, BOUND_WITHIN, 1.3, ROLE_REFERENCE, .whom = "bare" },
	{ ONLY(PATTERN_LATENCY), 16 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL,
	  .whom = "shm/sm2" },
	{ ONLY(PATTERN_STREAM), 8, 8, BOUND_FASTER, 4, ROLE_RIVAL, .whom = "shm/sm2" },
	{ ONLY(PATTERN_STREAM), 0, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL, .whom = "shm/sm2" },
	{ 0 }
};

#define OPEN_MPI ROLE_RIVAL, .whom = "Open MPI"
#define NO_SLOWER                                                                                  \
	{ ~0ULL, 0, SIZE_MAX, BOUND_LEVEL, 1, ROLE_PEERS, .whom = "all" },                         \
	{                                                                                          \
		~0ULL, 0, SIZE_MAX, BOUND_LEVEL, 1, ROLE_PEERS, "all", .crowded = true             \
	}
#define ALLREDUCES FROM_TO(PATTERN_ALLREDUCE, PATTERN_ALLREDUCE_IN_PLACE)

static const struct target mpi_targets[] = {
	{ ONLY(PATTERN_STREAM), 0, 128, BOUND_FASTER, 2, OPEN_MPI },
	{ ONLY(PATTERN_LATENCY), 0, CLT_KIB, BOUND_FASTER, 1.25, OPEN_MPI },
	{ MESSAGES, 16 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 1, ROLE_PROVIDER,
	  .whom = "cleat-ofi" },
	{ FROM_TO(PATTERN_STRIDED_8, PATTERN_STRIDED_32), 0, SIZE_MAX, BOUND_FASTER, 1.5,
	  OPEN_MPI },
	{ COLLECTIVES, 0, 64, BOUND_FASTER, 1.5, OPEN_MPI },
	{ ALLREDUCES, 8 * CLT_KIB, 8 * CLT_KIB, BOUND_FASTER, 2, OPEN_MPI },
	{ ALLREDUCES, 256 * CLT_KIB, SIZE_MAX, BOUND_FASTER, 1.3, OPEN_MPI },
	{ ALLREDUCES | ONLY(PATTERN_BARRIER), 0, 8 * CLT_KIB, BOUND_FASTER, 2, OPEN_MPI,
	  .crowded = true },
	{ ALLREDUCES, 0, SIZE_MAX, BOUND_FASTER, 1.5, OPEN_MPI, .crowded = true },
	NO_SLOWER,
	{ 0 }
};

static const struct target level_targets[] = { NO_SLOWER, { 0 } };

static const struct target mpich_targets[] = {
	{ ONLY(PATTERN_LATENCY), 32 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL,
	  .whom = "shm" },
	{ ONLY(PATTERN_STREAM), 32 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL,
	  .whom = "shm" },
	{ ONLY(PATTERN_LATENCY), 0, SIZE_MAX, BOUND_FASTER, 1, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_STREAM), 0, SIZE_MAX, BOUND_FASTER, 1, ROLE_RIVAL, .whom = "shm" },
	{ 0 }
};

static const struct target rma_targets[] = {
	{ ONLY(PATTERN_WRITE), 8, 8, BOUND_FASTER, 1.5, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_FETCH_ADD), 8, 8, BOUND_FASTER, 1.5, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_READ), 8, 8, BOUND_FASTER, 2, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_WRITE), 64 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL,
	  .whom = "shm" },
	{ ONLY(PATTERN_READ), 64 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 2, ROLE_RIVAL,
	  .whom = "shm" },
	{ 0 }
};

static const struct target shared_targets[] = {
	{ ONLY(PATTERN_WRITE), 8, 8, BOUND_FASTER, 8, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_READ), 8, 8, BOUND_FASTER, 8, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_FETCH_ADD), 8, 8, BOUND_FASTER, 8, ROLE_RIVAL, .whom = "shm" },
	{ ONLY(PATTERN_WRITE), 8, 8, BOUND_UNDER, .value = 40 },
	{ ONLY(PATTERN_READ), 8, 8, BOUND_UNDER, .value = 40 },
	{ ONLY(PATTERN_FETCH_ADD), 8, 8, BOUND_UNDER, .value = 40 },
	{ ONLY(PATTERN_WRITE), 64 * CLT_KIB, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_REFERENCE,
	  .whom = "memcpy" },
	{ ONLY(PATTERN_READ), 64 * CLT_KIB, SIZE_MAX, BOUND_FASTER, 0.9, ROLE_REFERENCE,
	  .whom = "memcpy" },
	{ 0 }
};

static const struct target shared_stream_targets[] = { { ONLY(PATTERN_STREAM), 256 * CLT_KIB,
							 256 * CLT_KIB, BOUND_FASTER, 5, ROLE_RIVAL,
							 .whom = "shm" },
						       { 0 } };

static const struct target device_targets[] = {
	{ ONLY(PATTERN_STREAM), 0, 4 * CLT_KIB, BOUND_FASTER, 2, ROLE_PEERS, .whom = "all" },
	{ ONLY(PATTERN_STREAM), 64 * CLT_KIB, 4 * CLT_MIB, BOUND_FASTER, 1.5, ROLE_PEERS,
	  .whom = "all" },
	{ MESSAGES, 0, SIZE_MAX, BOUND_FASTER, 1, ROLE_PEERS, .whom = "all" },
	{ 0 }
};

static const struct target match_targets[] = {
	{ ONLY(PATTERN_UNEXPECTED), 0, 100000, BOUND_UNDER, .value = 200 },
	{ ONLY(PATTERN_POSTED), 0, 100000, BOUND_UNDER, .value = 200 },
	{ 0 }
};

static const struct target memory_targets[] = {
	{ ONLY(PATTERN_RESIDENT), 0, SIZE_MAX, BOUND_UNDER, .value = 2 * CLT_MIB }, { 0 }
};

#define ACCESS_SIZES "8,4k,64k,256k,1m,4m"
#define SIZES "8,256,4k,16k,64k,256k,1m,4m"
#define FEW_SIZES "8,4k,1m"
#define FULL_SIZES                                                                                 \
	"0,1,8,32,64,100,256,1000,2k,4k,4097,8k,12000,16k,32k,50001,64k,128k,256k,700001,1m,"      \
	"3000001,4m,16m,64m"

#define MPI_SIZES "8,88,1k,4k,20000,320000,1m,4800000"
#define COLLECTIVE_SIZES "8,64,1000,8k,240000,4000000"
#define MPI_TARGETS (BENCH_MPICH ? mpich_targets : mpi_targets)
#define MPI_CONTENDERS (BENCH_MPICH ? mpich_contenders : mpi_contenders)

static const struct target no_targets[] = { { 0 } };

const struct suite suites[] = {
	{ "mpi", "MPI", MPI_CONTENDERS, MPI_TARGETS, MESSAGES, MPI_SIZES, FULL_SIZES,
	  .fresh = true },
	{ "datatypes", "Datatypes", MPI_CONTENDERS, MPI_TARGETS, DATATYPES,
	  "192,12000,240000,3920000", "96,192,1000,4k,12000,64k,240000,480000,1m,3920000",
	  .seldom = ONLY(PATTERN_STRIDED_24) | ONLY(PATTERN_STRIDED_32) | ONLY(PATTERN_INDEXED),
	  .fresh = true },
	{ "collectives", "Collectives", MPI_CONTENDERS, MPI_TARGETS, COLLECTIVES, COLLECTIVE_SIZES,
	  "8,24,64,256,1000,4k,8k,20000,64k,240000,256k,1m,4000000",
	  .seldom = ~(ONLY(PATTERN_BARRIER) | ONLY(PATTERN_BCAST) | ONLY(PATTERN_ALLREDUCE) |
		      ONLY(PATTERN_ALLTOALL)) },
	{ "self", "MPI", MPI_CONTENDERS, level_targets, ONLY(PATTERN_SELF), "8,20000,4800000",
	  .full_sizes = MPI_SIZES },
	{ "many", "Many ranks", MPI_CONTENDERS, level_targets, AMONG_MANY, "4000,16k",
	  "8,1k,4000,16k,256k", .ranks = 8 },
	{ "fabric", "libfabric", fabric_contenders, fabric_targets, MESSAGES, SIZES,
	  .full_sizes = FULL_SIZES },
	{ "match", "Matching", match_contenders, match_targets, MATCHES, "20000,100000",
	  .full_sizes = "100,1000,20000,100000" },
	{ "memory", "Memory", provider_contenders, memory_targets, ONLY(PATTERN_RESIDENT), "8,4m",
	  .full_sizes = "8,4k,64k,4m" },
	{ "rma", "Ordinary memory", rma_contenders, rma_targets, ACCESSES, ACCESS_SIZES,
	  .full_sizes = FULL_SIZES },
	{ "mapped", "Shared regions", shared_contenders, shared_targets, ACCESSES, ACCESS_SIZES,
	  .full_sizes = FULL_SIZES },
	{ "mapped-messages", "Messages in shared regions", shared_stream_contenders,
	  shared_stream_targets, MESSAGES, "256k,1m,4m", .full_sizes = FULL_SIZES },
	{ "hosts", "Between hosts", hosts_contenders, hosts_targets, MESSAGES, SIZES,
	  .full_sizes = FULL_SIZES },
	{ "open", "One host, network open", open_contenders, open_targets, ONLY(PATTERN_LATENCY),
	  "8", .full_sizes = "8,256,4k" },
	{ "quiet", "One host, quiet remote peer", quiet_contenders, quiet_targets,
	  ONLY(PATTERN_LATENCY), "8", .full_sizes = "8,256,4k" },
	{ "connected", "Connected endpoints", BESIDE_RDM("connected"), endpoint_targets, MESSAGES,
	  FEW_SIZES, .full_sizes = SIZES },
	{ "datagram", "Datagram endpoints", BESIDE_RDM("datagram"), endpoint_targets, MESSAGES,
	  FEW_SIZES, .full_sizes = SIZES },
	{ "scalable", "Scalable endpoints", BESIDE_RDM("scalable"), endpoint_targets, MESSAGES,
	  FEW_SIZES, .full_sizes = SIZES },
	{ "scalable-safe", "Scalable endpoints, FI_THREAD_SAFE", BESIDE_RDM("scalable"),
	  endpoint_targets, MESSAGES, FEW_SIZES, SIZES, .calls = "thread-safe" },
	{ "scalable-auto", "Scalable endpoints, automatic progress", BESIDE_RDM("scalable"),
	  endpoint_targets, MESSAGES, FEW_SIZES, SIZES, .calls = "auto-progress" },
	{ "scalable-apart", "Scalable endpoints, two queues", BESIDE_RDM("scalable"),
	  endpoint_targets, MESSAGES, FEW_SIZES, SIZES, .calls = "two-queues" },
	{ "shared", "Shared contexts", BESIDE_RDM("shared"), endpoint_targets, MESSAGES, FEW_SIZES,
	  .full_sizes = SIZES },
	{ "blocking", "fi_cq_sread", blocking_contenders, blocking_targets, ONLY(PATTERN_LATENCY),
	  FEW_SIZES, .full_sizes = SIZES },
	{ "one-core", "fi_cq_sread on one core", one_core_contenders, one_core_targets,
	  ONLY(PATTERN_LATENCY), FEW_SIZES, SIZES, .on_one_core = true },
	{ "blocked", "fi_cq_sread", blocking_contenders, blocking_targets, ONLY(PATTERN_BLOCKED),
	  "8", .full_sizes = "8" },
	{ "iovecs", "Three iovecs", provider_contenders, no_targets, MESSAGES, "24,4k,1m", SIZES,
	  .calls = "iovecs" },
	{ "wildcards", "Wildcards", provider_contenders, no_targets, MESSAGES, "8,4k,1m", SIZES,
	  .calls = "wildcards" },
	{ "multi-receive", "Multi-receive buffers", multi_receive_contenders, no_targets, MESSAGES,
	  "8,4k,64k", "8,256,4k,16k,64k", .max_size = LONGEST_MULTI_RECEIVED,
	  .calls = "multi-receive" },
	{ "thread-safe", "FI_THREAD_SAFE", provider_contenders, no_targets, MESSAGES, "8,4k,1m",
	  SIZES, .calls = "thread-safe" },
	{ "mpi-iovecs", "MPI, a datatype of three pieces", MPI_CONTENDERS, level_targets, MESSAGES,
	  "24,4k,1m", SIZES, .calls = "iovecs", .fresh = true },
	{ "mpi-wildcards", "MPI, any source and tag", MPI_CONTENDERS, level_targets, MESSAGES,
	  FEW_SIZES, SIZES, .calls = "wildcards", .fresh = true },
	{ "mpi-thread-safe", "MPI_THREAD_MULTIPLE", MPI_CONTENDERS, level_targets, MESSAGES,
	  FEW_SIZES, SIZES, .calls = "thread-safe", .fresh = true },
	{ "device", "libfabric, device memory", device_contenders, device_targets, MESSAGES, SIZES,
	  FULL_SIZES, .calls = "device", .max_size = LONGEST_ON_DEVICE, .fresh = true },
	{ "mpi-device", "MPI, device memory", mpi_device_contenders, device_targets, MESSAGES,
	  SIZES, FULL_SIZES, .calls = "device", .max_size = LONGEST_ON_DEVICE, .fresh = true },
	{ "start", "Starting", MPI_CONTENDERS, level_targets, STARTS, "8", .full_sizes = "8" },
	{ 0 }
};

const char *contender_about(const struct contender *contender)
{
	static const char *const legend[][2] = {
		{ "cleat", "Cleat" },
		{ "cleat-ofi", "Cleat's provider under Open MPI's mtl/ofi; not a peer" },
		{ "ompi", "Open MPI's own shared memory" },
		{ "ompi-2c", "Open MPI's own shared memory, with cross-process copies off" },
		{ "ucx", "UCX's shared memory" },
		{ "ucx-2c", "UCX's shared memory, with cross-process copies off" },
		{ "coll-sm", "Open MPI's own shared memory, with its coll/sm component" },
		{ "smcuda", "Open MPI's own shared memory for CUDA" },
		{ "intel", "Intel MPI's own shared memory" },
		{ "mpich", "MPICH's default transport" },
		{ "shm-2c", "libfabric's shm, with cross-process copies off" },
		{ "shm-cma", "libfabric's shm, without FI_DELIVERY_COMPLETE" },
		{ "bare", "two threads with no library and no matching; not a peer" },
		{ "polling", "Cleat, polling; not a peer" },
		{ "rdm", "Cleat's RDM endpoint" },
		{ "local", "Cleat, with the network closed" },
	};

	for (size_t i = 0; i < CLT_COUNT(legend); i++)
		if (!strcmp(contender->name, legend[i][0]))
			return legend[i][1];
	return "libfabric's provider of that name";
}

unsigned headline_checked(const struct suite *suite, enum pattern pattern)
{
	return ONLY(suite->fresh || pattern == PATTERN_LATENCY);
}

unsigned headline_both_ways(const struct suite *suite, enum pattern pattern)
{
	if (suite->fresh && pattern == PATTERN_LATENCY)
		return ONLY(false) | ONLY(true);
	return ONLY(has(TYPED_MESSAGES, pattern));
}

static bool is_headline(const struct suite *suite, const struct point *point)
{
	return !has(MESSAGES, point->pattern) ||
	       (has(headline_checked(suite, point->pattern), point->checked) && !point->unaligned &&
		has(headline_both_ways(suite, point->pattern), point->both_ways));
}

const struct target *target_find(const struct suite *suite, const struct point *point,
				 unsigned ranks, enum bound bound)
{
	static const struct target no_slower = { .value = 0.95,
						 .against = ROLE_PEERS,
						 .whom = "peers" };

	for (const struct target *target = suite->targets; target->value; target++)
		if ((bound == BOUND_LEVEL || is_headline(suite, point)) && target->bound == bound &&
		    has(target->patterns, point->pattern) && point->size >= target->min_size &&
		    point->size <= target->max_size && target->crowded == (ranks > 2))
			return target;
	return bound == BOUND_FASTER && !suite->fresh && has(MESSAGES, point->pattern) ? &no_slower
										       : NULL;
}
