#include "provider/roster.h"

#include <stdlib.h>

#include "base/sys.h"

/* The count if the engine is not a member. */
static size_t position(const struct roster *roster, const struct engine *engine)
{
	size_t at = 0;

	while (at < roster->count && roster->engines[at] != engine)
		at++;
	return at;
}

static int append(struct roster *roster, struct engine *engine)
{
	struct engine **engines =
		clt_realloc(roster->engines, (roster->count + 1) * sizeof(void *));

	if (!engines)
		return -FI_ENOMEM;
	engines[roster->count++] = engine;
	roster->engines = engines;
	return 0;
}

int roster_add(struct roster *roster, struct engine *engine)
{
	int error = 0;

	clt_lock(&roster->lock);
	if (position(roster, engine) == roster->count)
		error = append(roster, engine);
	clt_unlock(&roster->lock);
	return error;
}

void roster_remove(struct roster *roster, struct engine *engine)
{
	size_t at;

	clt_lock(&roster->lock);
	at = position(roster, engine);
	if (at < roster->count)
		roster->engines[at] = roster->engines[--roster->count];
	clt_unlock(&roster->lock);
}

void roster_destroy(struct roster *roster)
{
	free(roster->engines);
}
