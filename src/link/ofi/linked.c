/* For a module that links libfabric, as the provider does: it then never loads a second copy. */
#include "link/ofi/libfabric.h"

struct libfabric libfabric = { fi_getinfo, fi_dupinfo, fi_freeinfo,
			       fi_fabric,  fi_version, fi_strerror };
