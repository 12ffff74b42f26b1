#include "events/process.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "events/mappings.h"
#include "events/reader.h"

enum {
	FRESH,
	RESETTING,
	READY
};

struct process *process;
unsigned process_epoch;

static struct process *_Atomic published;

/* Emulators accept MADV_WIPEONFORK and ignore it, so the page is cleared here too. */
static void leave_parent(void)
{
	memset(process, 0, sizeof(*process));
	reader_close_files();
	mappings_close();
}

static void adopt_page(void)
{
	process = atomic_load(&published);
	pthread_atfork(NULL, NULL, leave_parent);
}

static int map_page(void)
{
	struct process *none = NULL;
	void *page;
	int error = clt_map(sizeof(*process), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0, &page);

	if (error)
		return error;
	error = (int)CLT_SYS(madvise(page, sizeof(*process), MADV_WIPEONFORK));
	if (error || !atomic_compare_exchange_strong(&published, &none, page))
		munmap(page, sizeof(*process));
	return error;
}

int process_enter(void (*reset)(void))
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error = atomic_load(&published) ? 0 : map_page();
	unsigned state = FRESH;

	if (error)
		return error;
	pthread_once(&once, adopt_page);
	if (atomic_load(&process->state) == READY)
		return 0;
	if (atomic_compare_exchange_strong(&process->state, &state, RESETTING)) {
		process_epoch++;
		reset();
		atomic_store(&process->state, READY);
	}
	while (atomic_load(&process->state) != READY)
		sched_yield();
	return 0;
}

bool process_has_entered(void)
{
	const struct process *page = atomic_load(&published);

	return page && atomic_load(&page->state) == READY;
}
