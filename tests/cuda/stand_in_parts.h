/* Between the stand-in's files. All of it needs the lock. */
#ifndef TESTS_CUDA_STAND_IN_PARTS_H
#define TESTS_CUDA_STAND_IN_PARTS_H

#include <pthread.h>
#include <sys/types.h>

#include "cuda/stand_in.h"

extern pthread_mutex_t stand_in_lock;
extern struct stand_in_totals stand_in_totals;

enum {
	CALL_OPEN_IPC = 567
};

static inline void stand_in_unlock(const int *unused)
{
	pthread_mutex_unlock(&stand_in_lock);
}

/* Holds the lock until the end of the block. */
#define LOCKED                                                                                     \
	__attribute__((cleanup(stand_in_unlock), unused)) int locked =                             \
		pthread_mutex_lock(&stand_in_lock)

/* An allocation, a mapping or a pinned range. One of no length is spare. */
struct piece {
	uintptr_t addr;
	size_t len;
	uint64_t buffer_id, serial;
	uint32_t made_by;
	int *context;
	bool is_doomed; /* by a free that its stream has yet to reach */
	/* Of device memory. */
	int file;
	uint64_t offset; /* of its bytes there */
	bool copies_wait, is_exported;
	/* Of a mapping by an IPC handle. */
	pid_t exporter;
	uint64_t exported_serial;
	unsigned opens;
};

/* stand_in.c */
struct piece stand_in_piece(uintptr_t addr, size_t len, uint32_t made_by);
int *stand_in_context(void);
bool stand_in_is_device_address(uintptr_t addr);
struct piece *stand_in_piece_in(uintptr_t addr, size_t len);
struct piece *stand_in_piece_number(size_t index); /* NULL past the last */
int stand_in_place(uint32_t id, uintptr_t *addr, size_t len);
void stand_in_drop(struct piece *piece);
uint64_t stand_in_table_offset(uintptr_t addr);
void stand_in_finish_frees(void);

/* stand_in_host.c */
bool stand_in_start_host(void);
void stand_in_forget_host(void);
const struct piece *stand_in_pin_at(uintptr_t addr);
bool stand_in_has_unmapped_pin(void);
void stand_in_drop_pins(const int *context);
int stand_in_copy(uintptr_t to, uintptr_t from, size_t len);

/* stand_in_streams.c. The first begins each call that a capture forbids, and gives its error. */
int stand_in_begin_unsafe_call(void);
void stand_in_wait_for_kernel(void);
void stand_in_forget_streams(void);
void stand_in_end_fault(void);

#endif
