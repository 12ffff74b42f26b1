/*
 * A client's own protocol, which moves with the engine's progress and lets its sleepers sleep.
 *
 * Its messages are untagged ones that have a tag all the same. A program's untagged messages and
 * receives have the tag 0, so the two never meet. Its requests end in their proxy's finish.
 */
#include "engine/engine.h" /* outside the guard, as it ends by including this */

#ifndef ENGINE_TASK_H
#define ENGINE_TASK_H

struct engine_task {
	/*
	 * After engine_progress, or after engine_arm has armed, with no engine's lock held. In the
	 * second case, false means that it has work that no bell will announce.
	 */
	bool (*run)(struct engine_task *task, bool will_sleep);
};

/* As engine_receive from one peer, but it also fails if that peer closes in good order. */
ssize_t engine_task_receive(struct engine *engine, const struct request *request);

/* Gives the program the result of an operation of the task's. Flags may hold FI_COMPLETION. */
void engine_task_report(struct engine *engine, const struct completion *result, uint64_t flags);

/* Returns once no thread is still in a finish that had begun. */
void engine_task_await_finishes(struct engine *engine);

/* These wake whoever sleeps on the engine: at once, at the next tick, or on a peer's engine. */
void engine_wake(struct engine *engine);
void engine_wake_at_tick(struct engine *engine);
void engine_wake_peer(struct engine *engine, fi_addr_t addr);

#endif
