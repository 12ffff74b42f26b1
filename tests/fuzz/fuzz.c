#include "fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "engine/core/wire.h"
#include "support/access.h"
#include "support/footprint.h"
#include "support/message.h"
#include "support/namespaces.h"

enum {
	MEMORY_LEN = 300000,
	KEY = 1,
	RUNS_PER_LOOK = 64 /* at descriptors and mappings */
};

static const uint8_t *input, *input_end;

/* From the heap, so that AddressSanitizer sees a byte too many at either end. */
static char *region, *buffer;

size_t input_left(void)
{
	return (size_t)(input_end - input);
}

uint8_t take_byte(void)
{
	return input < input_end ? *input++ : 0;
}

void take_bytes(void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)bytes)[i] = take_byte();
}

uint64_t take_number(void)
{
	static const uint64_t limits[] = { 0,          SPARE_SIZE,    BLOCK_SIZE,
					   MEMORY_LEN, 256 * CLT_KIB, sizeof(struct segment),
					   UINT32_MAX, READER_TICKET };
	uint8_t form = take_byte();
	uint64_t number = 0;

	if (form < 160)
		return form % 16;
	if (form < 200)
		return limits[form % CLT_COUNT(limits)] + (uint64_t)(int8_t)take_byte();
	take_bytes(&number, 1 + form % sizeof(number));
	return number;
}

char *take_text(void)
{
	char *text = strndup((const char *)input, input_left());

	input += clt_min(strlen(text) + 1, input_left());
	return text;
}

void take_changes(void *bytes, size_t len)
{
	for (unsigned count = take_byte(); count > 200; count -= 8) {
		size_t at = take_byte();

		((uint8_t *)bytes)[at % len] ^= take_byte();
	}
}

struct frame_head take_frame(uint64_t words[FRAME_WORDS])
{
	uint8_t kind = take_byte(), flags = take_byte(), count = take_byte();
	struct frame_head head = { .kind = kind < 250 ? kind % (FRAME_EXPORT + 2) : kind,
				   .flags = flags % 64,
				   .words = count < 250 ? count % (FRAME_WORDS + 1) : count,
				   .len = take_number() };

	for (size_t i = 0; i < FRAME_WORDS; i++)
		words[i] = take_number();
	return head;
}

struct endpoint *victim_open(void)
{
	struct endpoint *victim = endpoint_open(&(struct options){ .caps = ONE_SIDED });

	region_open(victim, region, MEMORY_LEN, ANY_ACCESS, KEY);
	return victim;
}

static void receive(struct endpoint *victim, char *buf, size_t len, uint8_t how)
{
	static const uint64_t flags[] = { 0,        0,
					  FI_PEEK,  FI_PEEK | FI_CLAIM,
					  FI_CLAIM, FI_PEEK | FI_DISCARD };
	struct fi_msg multi = { &(struct iovec){ buf, len }, NULL, 1, FI_ADDR_UNSPEC, buf, 0 };

	if (how % 8 < CLT_COUNT(flags))
		try_receive(victim, how & 8 ? victim->peer : FI_ADDR_UNSPEC, buf, len, how >> 6,
			    how & 16 ? ANY_TAG : 0, flags[how % 8]);
	else
		fi_recvmsg(victim->ep, &multi, how & 8 ? FI_MULTI_RECV : 0);
}

void victim_act(struct endpoint *victim)
{
	static const uint64_t levels[] = { 0, FI_INJECT, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	uint8_t what = take_byte(), how = take_byte();
	size_t len = take_number() % MEMORY_LEN;
	char *buf = buffer + MEMORY_LEN - len;
	struct event event;

	switch (what % 8) {
	case 0:
		receive(victim, buf, len, how);
		break;
	case 1:
		try_send(victim, buf, len, 0, levels[how % CLT_COUNT(levels)]);
		break;
	case 2:
		fi_write(victim->ep, buf, len, NULL, victim->peer, 0, KEY, buf);
		break;
	case 3:
		fi_read(victim->ep, buf, len, NULL, victim->peer, 0, KEY, buf);
		break;
	case 4:
		fi_fetch_atomic(victim->ep, region, len, NULL, buf, NULL, victim->peer, 0, KEY,
				FI_UINT8, FI_SUM, buf);
		break;
	case 5:
		fi_cancel(&victim->ep->fid, buf);
		break;
	case 6:
		region_close(victim, victim->regions[0]);
		region_open(victim, region, MEMORY_LEN, ANY_ACCESS, KEY);
		break;
	default:
		while (poll_event(victim->tx, &event) || poll_event(victim->rx, &event))
			continue;
	}
}

/* A peer that claims to be copying would otherwise cost each such input five seconds. */
static int skip_naps(const char *call)
{
	return strncmp(call, "poll(NULL", strlen("poll(NULL")) ? 0 : EINTR;
}

__attribute__((weak)) void fuzz_prepare(void)
{
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	if (!enter_namespaces(CLONE_NEWNET)) {
		fputs("cannot make a network namespace to keep the fuzzer in\n", stderr);
		exit(SKIPPED);
	}
	unsetenv("CLEAT_SOCKET_DIR");
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setenv("FI_CLEAT_INNER", "off", 1);
	clt_fault_hook = skip_naps;
	fuzz_prepare();
	start_libfabric();
	region = calloc(1, MEMORY_LEN);
	buffer = calloc(1, MEMORY_LEN);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	static struct footprint first;
	static unsigned runs;

	input = bytes;
	input_end = bytes + len;
	fuzz_one();
	if (!runs)
		first = footprint_now();
	if (++runs % RUNS_PER_LOOK == 0)
		await_footprint(first);
	return 0;
}
