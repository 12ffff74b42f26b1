/* Assertions over an engine's whole state, for builds with CLT_CHECKS. The caller holds its lock.
 */
#ifndef ENGINE_VALIDATE_H
#define ENGINE_VALIDATE_H

#include "base/assert.h"
#include "engine/core/state.h"

/* Returns how many things it looked at. */
size_t validate(struct engine *engine);

/* Before a round of progress. Long lists make it rarer, so that the cost of a round is bounded. */
static inline void validate_now_and_then(struct engine *engine)
{
	if (!engine->rounds_until_check--)
		engine->rounds_until_check = validate(engine);
}

#endif
