#include "events/lifetime.h"

#include <cleat/events.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/settings.h"
#include "base/sys.h"
#include "events/calls.h"
#include "events/copies.h"
#include "events/grace.h"
#include "events/handlers.h"
#include "events/hooks.h"
#include "events/mappings.h"
#include "events/reader.h"
#include "events/sources.h"
#include "events/uffd.h"

static struct control {
	pthread_mutex_t lock;
	bool held;
	int cancel_state; /* of the lock's holder */
	size_t users;
	int hooks_error, kernel_error;
	unsigned hooked_events;
	atomic_bool doubts_brk; /* and nothing else; also read without the lock */
} control;

static void reset_modules(void)
{
	control = (struct control){ .lock = PTHREAD_MUTEX_INITIALIZER };
	grace_reset();
	handlers_reset();
	sources_reset();
	mappings_reset();
	reader_reset();
	monitor_reset();
}

int control_lock(void)
{
	int error = grace_is_walking() ? -EDEADLK : process_enter(reset_modules);

	if (!error) {
		clt_assert(!monitor_is_held());
		pthread_mutex_lock(&control.lock);
		control.held = true;
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &control.cancel_state);
	}
	return error;
}

void control_unlock(void)
{
	int cancel_state = control.cancel_state;

	clt_assert(control_is_held());
	control.held = false;
	pthread_mutex_unlock(&control.lock);
	pthread_setcancelstate(cancel_state, NULL);
}

bool control_is_held(void)
{
	return control.held;
}

static unsigned allowed_sources(void)
{
	/* In the order that makes an index a mask of enum cleat_source_kind. */
	static const char *const choices[] = { "none", "hooks", "kernel", "all", NULL };

	return clt_setting_choice(CLT_LIBRARY_SETTING("CLEAT_SOURCES"), choices,
				  CLEAT_SOURCE_HOOKS | CLEAT_SOURCE_KERNEL);
}

static bool is_beside_another_libc(void)
{
	monitor_lock();
	copies_look(hooks_libc_code());
	monitor_unlock();
	return copies_exist();
}

static void install_hooks(void)
{
	control.hooks_error = hooks_install(&control.hooked_events);
	calls_start();
	process->hooks_on = true;
	if (is_beside_another_libc()) {
		clt_info("a second libc is loaded, whose calls pass no hook");
		control.hooks_error = -ENOTSUP;
	}
	control.doubts_brk = !control.hooks_error && !(control.hooked_events & CLEAT_EVENT_BRK);
	if (control.hooks_error)
		clt_info("libc's calls cannot all be hooked: %s", strerror(-control.hooks_error));
}

static unsigned hooks_sight(void)
{
	if (control.hooks_error)
		return 0;
	return SIGHT_HOOKS | (control.hooked_events & CLEAT_EVENT_BRK ? SIGHT_BRK : 0);
}

/* The hooks come first: patching is quicker, and possible at more sites, with one thread. */
static void start(void)
{
	unsigned allowed = allowed_sources();
	int maps_error;

	control.hooks_error = control.kernel_error = -ECANCELED;
	control.hooked_events = 0;
	monitor_lock();
	maps_error = mappings_open();
	monitor_start_over(0);
	monitor_unlock();
	if (allowed & CLEAT_SOURCE_HOOKS && maps_error)
		control.hooks_error = maps_error;
	else if (allowed & CLEAT_SOURCE_HOOKS)
		install_hooks();
	if (allowed & CLEAT_SOURCE_KERNEL) {
		control.kernel_error = maps_error ? maps_error : reader_start();
		if (control.kernel_error)
			clt_info("userfaultfd cannot be used: %s", strerror(-control.kernel_error));
	}
	monitor_lock();
	monitor_start_over(hooks_sight() | (control.kernel_error ? 0 : SIGHT_KERNEL));
	monitor_unlock();
	sources_start();
}

static void stop(void)
{
	sources_stop();
	process->hooks_on = false;
	monitor_lock();
	/* A child that no fork handler ran in keeps the userfaultfd open, with nobody to read it.
	 */
	monitor_release_all();
	mappings_close();
	monitor_start_over(0);
	monitor_unlock();
	if (!control.kernel_error)
		reader_stop();
}

/* A leak checker stops every thread at exit, the reader too, and then unmaps memory inline. */
__attribute__((destructor)) static void stop_watching_at_exit(void)
{
	if (!process_has_entered() || !monitor_enter())
		return;
	monitor_change(RANGE_ALL, CHANGE_UNMAPPING);
	monitor_start_over(monitor_sight() & ~SIGHT_KERNEL);
	monitor_leave();
}

/* brk cannot be probed, so behind another's patch it counts as hooked once a real call arrives. */
static bool brk_has_proved_itself(void)
{
	return control.doubts_brk && calls_saw_libc_move_break();
}

static void recheck_hooks(void)
{
	if (process->hooks_on && hooks_have_changed()) {
		clt_info("libc's code has changed; testing the hooks again");
		install_hooks();
	} else if (process->hooks_on && brk_has_proved_itself()) {
		control.hooked_events |= CLEAT_EVENT_BRK;
		control.doubts_brk = false;
	} else {
		return;
	}
	monitor_lock();
	monitor_start_over(hooks_sight() | (monitor_sight() & SIGHT_KERNEL));
	monitor_unlock();
}

void control_check_hooks(void)
{
	clt_assert(!monitor_is_held());
	if (clt_likely(!process->hooks_on || !(hooks_have_changed() || brk_has_proved_itself())) ||
	    control_lock())
		return;
	recheck_hooks();
	control_unlock();
}

void control_add_user(void)
{
	clt_assert(control_is_held());
	if (control.users++)
		recheck_hooks();
	else
		start();
}

void control_drop_user(void)
{
	clt_assert(control_is_held() && control.users);
	if (!--control.users)
		stop();
}

int control_add_watcher(struct watcher *watcher)
{
	int error;

	clt_assert(watcher->fire);
	control_add_user();
	error = watcher_add(watcher);
	if (error)
		control_drop_user();
	return error;
}

void control_drop_watcher(struct watcher *watcher)
{
	if (watcher_is_inherited(watcher) || control_lock())
		return;
	watcher_remove(watcher);
	control_drop_user();
	control_unlock();
}

int cleat_events_watch(const void *addr, size_t len)
{
	struct range pages;
	int error = range_from_caller(addr, len, &pages);

	if (error || !process_has_entered())
		return error ? error : -ENOTSUP;
	monitor_lock_current();
	monitor_keep_idle_watches();
	error = monitor_watch(pages, false);
	monitor_unlock();
	return error;
}

int cleat_events_release(const void *addr, size_t len)
{
	struct range pages;
	int error = range_from_caller(addr, len, &pages);

	if (!error)
		error = mappings_check(pages);
	if (error || !process_has_entered())
		return error;
	monitor_lock_current();
	monitor_change(pages, CHANGE_UNMAPPING);
	/* An inline mremap can grow a registration beyond what the monitor knows of. */
	if (monitor_sight() & SIGHT_KERNEL)
		uffd_release(pages);
	monitor_unlock();
	return 0;
}

int cleat_events_test(struct cleat_events_report *report)
{
	int error = report ? control_lock() : -EINVAL;
	unsigned sight;

	if (error)
		return error;
	control_add_user();
	monitor_lock_current();
	sight = monitor_sight();
	monitor_unlock();
	*report = (struct cleat_events_report){ .events = control.hooked_events,
						.hooks_error = control.hooks_error };
	if (sight & SIGHT_HOOKS)
		report->sources |= CLEAT_SOURCE_HOOKS;
	if (sight & SIGHT_KERNEL)
		report->sources |= CLEAT_SOURCE_KERNEL;
	else
		report->kernel_error = control.kernel_error ? control.kernel_error : -EBADF;
	if (report->events & CLEAT_EVENT_MMAP)
		report->events |= CLEAT_EVENT_MAPPED;
	if (report->sources)
		report->events |= CLEAT_EVENT_UNMAPPED;
	control_drop_user();
	control_unlock();
	return 0;
}
