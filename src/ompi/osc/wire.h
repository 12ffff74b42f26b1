/*
 * What the ranks of a window send each other. A fragment is one message of whole records, and the
 * records between two ranks are served in the order in which they were made. A change here needs a
 * new ADDRESS_VERSION, by which the pml refuses a peer.
 */
#ifndef OMPI_OSC_WIRE_H
#define OMPI_OSC_WIRE_H

#include "ompi/pml/datatype.h"

enum {
	OSC_FRAGMENT_SIZE = 63 << 10, /* with the pml's headers, still under 64 KiB */
	OSC_ALIGNMENT = 16,           /* of records and their data, for any predefined type */
};

enum osc_tag {
	OSC_TAG_FRAGMENT,
	OSC_TAG_PUT, /* the data of a long put, in the order of their records */
	OSC_TAG_GET,
	OSC_TAG_UNUSED, /* never sent, so that its receive ends only when the peer is lost */
};

enum osc_kind {
	OSC_ACCESS, /* applies op to the runs; a reply, if asked for, has their old bytes */
	OSC_COMPARE_AND_SWAP, /* the data are the new value, and then the expected one */
	OSC_LONG_PUT,
	OSC_LONG_GET,
	OSC_FLUSH,
	OSC_REPLY,
	OSC_LOCK_SHARED,
	OSC_LOCK_EXCLUSIVE,
	OSC_GRANT,
	OSC_UNLOCK,
	OSC_POST,
	OSC_COMPLETE,
};

/*
 * Its runs follow it, and then its data. With no runs, it accesses one block. A block or a run is
 * at an offset in the window, or at an address if that is dynamic.
 */
struct osc_record {
	uint8_t kind;
	uint8_t op;    /* Fortran's handle, which is the same in every process */
	uint16_t type; /* Open MPI's id of a predefined datatype */
	uint16_t run_count;
	bool has_data;    /* a reply has none if the access lay outside the window, or failed */
	bool any_refused; /* in a reply: this access did, or one since the last reply */
	uint64_t at;      /* of the one block */
	uint64_t len;     /* the bytes that are accessed */
	uint64_t serial;  /* names the operation that awaits a reply, or is 0 */
};

_Static_assert(sizeof(struct osc_record) % OSC_ALIGNMENT == 0, "data are aligned");
_Static_assert(sizeof(struct run) % OSC_ALIGNMENT == 0, "data are aligned");

static inline struct run *osc_record_runs(const struct osc_record *record)
{
	return (struct run *)(record + 1);
}

static inline char *osc_record_data(const struct osc_record *record)
{
	return (char *)(osc_record_runs(record) + record->run_count);
}

static inline size_t osc_record_size(const struct osc_record *record)
{
	size_t data_len = record->kind == OSC_COMPARE_AND_SWAP ? 2 * record->len
			  : record->has_data                   ? record->len
							       : 0;

	return sizeof(*record) + record->run_count * sizeof(struct run) +
	       clt_align_up(data_len, OSC_ALIGNMENT);
}

#endif
