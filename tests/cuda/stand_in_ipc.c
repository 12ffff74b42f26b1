/*
 * The stand-in's IPC handles. A handle names the exporter's file and an address. The file begins
 * with a table of where each address's latest allocation has its bytes.
 */
#include "cuda/stand_in_parts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct handle {
	pid_t pid;
	int file;
	uint64_t table_offset, serial;
	size_t len;
};

static bool refuses;

void stand_in_refuse_handles(bool from_now_on)
{
	LOCKED;

	refuses = from_now_on;
}

int cuIpcGetMemHandle(struct ipc_handle *bytes, uintptr_t addr)
{
	LOCKED;
	struct piece *piece = stand_in_piece_in(addr, 1);
	struct handle handle;

	if (!stand_in_context())
		return CUDA_NO_CONTEXT;
	if (!piece || (piece->made_by != CALL_ALLOC && piece->made_by != CALL_ALLOC_PITCH))
		return CUDA_BAD_VALUE;
	handle = (struct handle){ getpid(), piece->file, stand_in_table_offset(piece->addr),
				  piece->serial, piece->len };
	piece->is_exported = true;
	stand_in_totals.exports++;
	memcpy(memset(bytes, 0, sizeof(*bytes)), &handle, sizeof(handle));
	return CUDA_OK;
}

/* Opening a handle again counts, and gives the same address. */
static struct piece *find_import(const struct handle *handle)
{
	struct piece *piece;

	for (size_t i = 0; (piece = stand_in_piece_number(i)); i++)
		if (piece->len && piece->exporter == handle->pid &&
		    piece->exported_serial == handle->serial &&
		    piece->context == stand_in_context())
			break;
	return piece;
}

static int import(const struct handle *handle, struct piece **imported)
{
	struct piece *piece;
	char path[64];
	uintptr_t addr;
	int file, result;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle->pid, handle->file);
	file = open(path, O_RDWR | O_CLOEXEC);
	if (file < 0)
		return CUDA_BAD_HANDLE;
	result = stand_in_place(CALL_OPEN_IPC, &addr, handle->len);
	if (result) {
		close(file);
		return result;
	}
	*imported = piece = stand_in_piece_in(addr, 1);
	piece->file = file;
	piece->exporter = handle->pid;
	piece->exported_serial = handle->serial;
	stand_in_totals.opens++;
	stand_in_totals.mappings++;
	return pread(file, &piece->offset, sizeof(piece->offset), (off_t)handle->table_offset) > 0
		       ? CUDA_OK
		       : CUDA_BAD_HANDLE;
}

int cuIpcOpenMemHandle_v2(uintptr_t *addr, struct ipc_handle bytes, unsigned flags)
{
	LOCKED;
	int result = stand_in_begin_unsafe_call();
	struct handle handle;
	struct piece *piece;

	memcpy(&handle, &bytes, sizeof(handle));
	if (result || handle.pid == getpid())
		return result ? result : CUDA_NO_CONTEXT;
	if (refuses || flags != IPC_ENABLES_PEER_ACCESS)
		return CUDA_BAD_VALUE;
	piece = find_import(&handle);
	result = piece ? CUDA_OK : import(&handle, &piece);
	if (!result) {
		piece->opens++;
		*addr = piece->addr;
	}
	return result;
}

int cuIpcCloseMemHandle(uintptr_t addr)
{
	LOCKED;
	int result = stand_in_begin_unsafe_call();
	struct piece *piece;

	if (result)
		return result;
	stand_in_wait_for_kernel();
	piece = stand_in_piece_in(addr, 1);
	if (!piece || piece->addr != addr || !piece->exporter)
		return CUDA_BAD_VALUE;
	if (!--piece->opens)
		stand_in_drop(piece);
	return CUDA_OK;
}
