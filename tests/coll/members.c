#include "coll/members.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "coll/team.h"
#include "support/test.h"

int member_attach(uint64_t cookie, unsigned size, unsigned member, struct coll_team **team)
{
	int status;

	assert_ok(coll_attach(cookie, size, member, team));
	while ((status = coll_await_area(*team)) == -FI_EAGAIN)
		sched_yield();
	return status;
}

struct coll_team **members_form(unsigned size, bool is_crowded)
{
	struct coll_team **teams = calloc(size, sizeof(struct coll_team *));

	assert_ok(coll_create(size, 0, &teams[0]));
	for (unsigned member = 1; member < size; member++)
		assert_ok(member_attach(coll_cookie(teams[0]), size, member, &teams[member]));
	memset(&teams[0]->head->cores, 0xff, sizeof(cpu_set_t));
	teams[0]->head->is_host_crowded = is_crowded;
	for (unsigned member = 0; member < size; member++)
		coll_enable(teams[member], ENGINE_COPY_AUTO);
	return teams;
}

void members_close(struct coll_team **teams, unsigned size)
{
	for (unsigned member = 0; member < size; member++)
		coll_close(teams[member]);
	free(teams);
}
