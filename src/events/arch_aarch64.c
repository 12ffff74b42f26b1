/*
 * The site is `svc` itself. The architecture lets one thread exchange SVC and B while others run
 * them, which it does not promise for most other instructions.
 */
#include "events/arch.h"

#include <string.h>

#define OP_SVC 0xd4000001
#define OP_MOV_X8 0xd2800008
#define OP_MOV_W8_W0 0x2a0003e8
#define OP_B 0x14000000
#define OP_BL 0x94000000
#define OP_BR 0xd61f0000
#define OP_RESTORE 0xa8c17bf0 /* ldp x16, x30, [sp], #16 */

const size_t arch_reach = 120 * CLT_MIB;

/*
 * The stub has pushed x16 and x30. svc changes only x0, so every other register and the flags are
 * kept. Gives in x16 whether the call was made.
 */
__asm__(".pushsection .text\n"
	".balign 4\n"
	".globl arch_entry\n"
	".hidden arch_entry\n"
	".type arch_entry, %function\n"
	"arch_entry:\n"
	"	hint #34\n" /* bti c */
	"	stp x29, x30, [sp, #-176]!\n"
	"	mov x29, sp\n"
	"	stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]\n"
	"	stp x6, x7, [sp, #64]; stp x8, x9, [sp, #80]; stp x10, x11, [sp, #96]\n"
	"	stp x12, x13, [sp, #112]; stp x14, x15, [sp, #128]; stp x17, x18, [sp, #144]\n"
	"	mrs x9, nzcv\n"
	"	str x9, [sp, #160]\n"
	"	mov x0, x8\n"
	"	add x1, sp, #16\n"
	"	add x2, sp, #184\n"
	"	mov x3, x1\n"
	"	bl hooks_intercept\n"
	"	and x16, x0, #1\n"
	"	ldr x9, [sp, #160]\n"
	"	msr nzcv, x9\n"
	"	ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]\n"
	"	ldp x6, x7, [sp, #64]; ldp x8, x9, [sp, #80]; ldp x10, x11, [sp, #96]\n"
	"	ldp x12, x13, [sp, #112]; ldp x14, x15, [sp, #128]; ldp x17, x18, [sp, #144]\n"
	"	ldp x29, x30, [sp], #176\n"
	"	ret\n"
	".size arch_entry, . - arch_entry\n"
	".popsection\n");

__attribute__((visibility("hidden"))) void arch_entry(void);

static uint32_t instruction_at(const uint8_t *code)
{
	return *(const uint32_t *)code;
}

static uint32_t branch(uint32_t opcode, const uint8_t *from, const uint8_t *to)
{
	return opcode | ((uint32_t)((to - from) / 4) & 0x03ffffff);
}

uint8_t *arch_find_site(uint8_t *entry, size_t size, long number)
{
	uint32_t set_number = number == ARCH_ANY_CALL ? OP_MOV_W8_W0 : OP_MOV_X8 | number << 5;
	bool is_set = false;

	for (uint8_t *code = entry; code < entry + size; code += 4) {
		uint32_t instruction = instruction_at(code);

		if (instruction == OP_SVC && is_set)
			return code;
		if (instruction == set_number || (instruction & 0xffe0001f) == OP_MOV_X8)
			is_set = instruction == set_number;
	}
	return NULL;
}

void arch_write_stub(uint8_t *stub, const uint8_t *site)
{
	const struct {
		uint32_t instructions[10];
		void (*entry)(void);
	} code = { {
			   0xa9bf7bf0, /* stp x16, x30, [sp, #-16]! */
			   0x58000130, /* ldr x16, entry */
			   0xd63f0200, /* blr x16 */
			   0xb5000090, /* cbnz x16, the second restore */
			   OP_RESTORE,
			   OP_SVC,
			   branch(OP_B, stub + 6 * 4, site + 4),
			   OP_RESTORE,
			   branch(OP_B, stub + 8 * 4, site + 4),
		   },
		   arch_entry };

	_Static_assert(sizeof(code) <= ARCH_STUB_SIZE, "the stub fits its slot");
	memcpy(stub, &code, sizeof(code));
	__builtin___clear_cache((char *)stub, (char *)stub + sizeof(code));
}

UNSANITIZED void arch_patch(uint8_t *site, const uint8_t *stub)
{
	*(volatile uint32_t *)site = branch(OP_B, site, stub);
	__builtin___clear_cache((char *)site, (char *)site + 4);
}

bool arch_is_patched(const uint8_t *site, const uint8_t *stub)
{
	return instruction_at(site) == branch(OP_B, site, stub);
}

bool arch_is_diverted(const uint8_t *entry, const uint8_t *site)
{
	for (; entry < site; entry += 4)
		if ((instruction_at(entry) & 0xfffffc1f) == OP_BR ||
		    (instruction_at(entry) & 0xfc000000) == OP_B)
			return true;
	return false;
}

bool arch_is_call_to(const uint8_t *return_address, const uint8_t *function)
{
	return instruction_at(return_address - 4) == branch(OP_BL, return_address - 4, function);
}
