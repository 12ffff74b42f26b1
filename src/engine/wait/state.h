/* What the progress thread keeps in an engine. Only that thread uses it. */
#ifndef ENGINE_WAIT_STATE_H
#define ENGINE_WAIT_STATE_H

#include "base/util.h"

struct standby {
	bool is_on_standby;
	unsigned credit;
	uint64_t next_look_ns;
	uint64_t served, polled_until_ns; /* until then, RMA is left to the program's polls */
};

#endif
