#include "ipc/shortage.h"

#include "base/sys.h"
#include "ipc/service.h"

enum {
	PATIENCE_MS = 5000,
	SPACING_NS = (CLT_SERVICE_TICK_MS - 1) * 1000000, /* short enough for every tick to count */
};

atomic_uint clt_shortage_patience = PATIENCE_MS / CLT_SERVICE_TICK_MS;

bool clt_shortage_lasts(struct clt_shortage *shortage)
{
	uint64_t now = clt_now_ns();

	if (now >= shortage->next_ns) {
		shortage->next_ns = now + SPACING_NS;
		shortage->tries++;
	}
	return shortage->tries > clt_shortage_patience;
}
