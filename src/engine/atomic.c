#include "engine/atomic.h"

#include <string.h>

#include "base/lock.h"

typedef unsigned __int128 bits128;

enum family {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct type {
	uint8_t size, family;
} types[] = {
	[FI_INT8] = { 1, SIGNED },
	[FI_UINT8] = { 1, UNSIGNED },
	[FI_INT16] = { 2, SIGNED },
	[FI_UINT16] = { 2, UNSIGNED },
	[FI_INT32] = { 4, SIGNED },
	[FI_UINT32] = { 4, UNSIGNED },
	[FI_INT64] = { 8, SIGNED },
	[FI_UINT64] = { 8, UNSIGNED },
	[FI_INT128] = { 16, SIGNED },
	[FI_UINT128] = { 16, UNSIGNED },
	[FI_FLOAT] = { sizeof(float), REAL },
	[FI_DOUBLE] = { sizeof(double), REAL },
	[FI_LONG_DOUBLE] = { sizeof(long double), REAL },
	[FI_FLOAT_COMPLEX] = { sizeof(float _Complex), COMPLEX },
	[FI_DOUBLE_COMPLEX] = { sizeof(double _Complex), COMPLEX },
	[FI_LONG_DOUBLE_COMPLEX] = { sizeof(long double _Complex), COMPLEX },
};

/* How one value compares with another. */
enum {
	LESS = 1,
	EQUAL = 2,
	GREATER = 4,
	UNORDERED = 8
};

static const struct operation {
	uint8_t last_family; /* that it is defined for */
	uint8_t stores_if;   /* its comparand, or else its operand, compares so with the target */
} operations[] = {
	[FI_MIN] = { REAL, LESS },
	[FI_MAX] = { REAL, GREATER },
	[FI_SUM] = { COMPLEX, 0 },
	[FI_PROD] = { COMPLEX, 0 },
	[ATOMIC_DIFF] = { COMPLEX, 0 },
	[FI_LOR] = { COMPLEX, 0 },
	[FI_LAND] = { COMPLEX, 0 },
	[FI_LXOR] = { COMPLEX, 0 },
	[FI_BOR] = { UNSIGNED, 0 },
	[FI_BAND] = { UNSIGNED, 0 },
	[FI_BXOR] = { UNSIGNED, 0 },
	[FI_MSWAP] = { UNSIGNED, 0 },
	[FI_ATOMIC_READ] = { COMPLEX, 0 },
	[FI_ATOMIC_WRITE] = { COMPLEX, 0 },
	[FI_CSWAP] = { COMPLEX, EQUAL },
	[FI_CSWAP_NE] = { COMPLEX, LESS | GREATER | UNORDERED },
	[FI_CSWAP_LE] = { REAL, LESS | EQUAL },
	[FI_CSWAP_LT] = { REAL, LESS },
	[FI_CSWAP_GE] = { REAL, GREATER | EQUAL },
	[FI_CSWAP_GT] = { REAL, GREATER },
};

/* An element in its first bytes, and zeroes after it. Both processors are little-endian. */
union value {
	char bytes[ATOMIC_LARGEST];
	bits128 bits;
	float f;
	double d;
	long double l;
	float _Complex fc;
	double _Complex dc;
	long double _Complex lc;
};

/* Evaluates action(member) for the member that holds that type. */
#define WITH_MEMBER(type, action)                                                                  \
	((type) == FI_FLOAT                 ? (void)(action(f))                                    \
	 : (type) == FI_DOUBLE              ? (void)(action(d))                                    \
	 : (type) == FI_LONG_DOUBLE         ? (void)(action(l))                                    \
	 : (type) == FI_FLOAT_COMPLEX       ? (void)(action(fc))                                   \
	 : (type) == FI_DOUBLE_COMPLEX      ? (void)(action(dc))                                   \
	 : (type) == FI_LONG_DOUBLE_COMPLEX ? (void)(action(lc))                                   \
					    : (void)(action(bits)))

size_t atomic_size(unsigned op, unsigned type)
{
	if (op >= CLT_COUNT(operations) || type >= CLT_COUNT(types) ||
	    types[type].family > operations[op].last_family)
		return 0;
	return types[type].size;
}

bool atomic_is_native(unsigned type, const void *target)
{
	size_t size = types[type].size;

	return size <= sizeof(bits128) && !((uintptr_t)target & (size - 1));
}

static unsigned order_integers(struct type type, bits128 a, bits128 b)
{
	bits128 sign = (bits128)(type.family == SIGNED) << (8 * type.size - 1);

	return a == b ? EQUAL : (a ^ sign) < (b ^ sign) ? LESS : GREATER;
}

/* Widening is exact, so every floating type can be compared as the widest. */
static unsigned order(unsigned type, const union value *a, const union value *b)
{
	long double _Complex x, y;

	if (types[type].family < REAL)
		return order_integers(types[type], a->bits, b->bits);
#define WIDEN(member) (x = a->member, y = b->member)
	WITH_MEMBER(type, WIDEN);
	if (x == y)
		return EQUAL;
	return __real__ x < __real__ y ? LESS : __real__ x > __real__ y ? GREATER : UNORDERED;
}

static void combine_logically(unsigned op, unsigned type, union value *value,
			      const union value *operand)
{
	static const union value zero;
	int trues = (order(type, value, &zero) != EQUAL) + (order(type, operand, &zero) != EQUAL);
	bool result = op == FI_LOR ? trues > 0 : op == FI_LAND ? trues == 2 : trues == 1;

#define SET(member) (value->member = result)
	WITH_MEMBER(type, SET);
}

/* Turns the target's value into its next one. Returns false if the target is to be left alone. */
CLT_INLINE bool combine(unsigned op, unsigned type, union value *value, const union value *operand,
			const union value *compare)
{
#define ADD(member) (value->member += operand->member)
#define SUBTRACT(member) (value->member -= operand->member)
#define MULTIPLY(member) (value->member *= operand->member)
	switch (op) {
	case FI_ATOMIC_READ:
		return false;
	case FI_SUM:
		WITH_MEMBER(type, ADD);
		break;
	case ATOMIC_DIFF:
		WITH_MEMBER(type, SUBTRACT);
		break;
	case FI_PROD:
		WITH_MEMBER(type, MULTIPLY);
		break;
	case FI_LOR:
	case FI_LAND:
	case FI_LXOR:
		combine_logically(op, type, value, operand);
		break;
	case FI_BOR:
		value->bits |= operand->bits;
		break;
	case FI_BAND:
		value->bits &= operand->bits;
		break;
	case FI_BXOR:
		value->bits ^= operand->bits;
		break;
	case FI_MSWAP:
		value->bits = (operand->bits & compare->bits) | (value->bits & ~compare->bits);
		break;
	default:
		if (op != FI_ATOMIC_WRITE &&
		    !(order(type, atomic_compares(op) ? compare : operand, value) &
		      operations[op].stores_if))
			return false;
		*value = *operand;
	}
	return true;
}

CLT_INLINE union value value_at(const char *element, size_t size)
{
	union value value = { { 0 } };

	if (element)
		memcpy(&value, element, size);
	return value;
}

CLT_INLINE bits128 load_wide(void *target)
{
#if defined(__x86_64__)
	/* One access on every processor with AVX, and unlike a swap it works on read-only pages. */
	typedef char vector __attribute__((vector_size(16), may_alias));

	return (bits128) * (volatile vector *)target;
#else
	return __sync_val_compare_and_swap((bits128 *)target, 0, 0);
#endif
}

/* Evaluates action(an unsigned type of that size), for up to 8 bytes. */
#define WITH_WIDTH(size, action)                                                                   \
	((size) == 1   ? action(uint8_t)                                                           \
	 : (size) == 2 ? action(uint16_t)                                                          \
	 : (size) == 4 ? action(uint32_t)                                                          \
		       : action(uint64_t))
#define LOAD(word) __atomic_load_n((word *)target, __ATOMIC_SEQ_CST)
#define SWAP(word) __sync_val_compare_and_swap((word *)target, old, next)
#define FETCH_ADD(word) __atomic_fetch_add((word *)target, operand->bits, __ATOMIC_SEQ_CST)

/* Gives the old value. */
CLT_INLINE bits128 update_natively(const struct atomic *atomic, void *target, size_t size,
				   const union value *operand, const union value *compare)
{
	bits128 old, next, found;

	if (atomic->op == FI_SUM && types[atomic->type].family < REAL && size <= 8)
		return WITH_WIDTH(size, FETCH_ADD);
	found = size <= 8 ? WITH_WIDTH(size, LOAD) : load_wide(target);
	do {
		union value value = { .bits = found };

		old = found;
		if (!combine(atomic->op, atomic->type, &value, operand, compare))
			break;
		next = value.bits;
		found = size <= 8 ? WITH_WIDTH(size, SWAP) : SWAP(bits128);
	} while (found != old);
	return old;
}

/* The size is a constant in every caller. */
CLT_INLINE void apply_natively(struct atomic atomic, char *target, char *result, size_t len,
			       size_t size)
{
	for (size_t at = 0; at < len; at += size) {
		struct atomic one = atomic_from(atomic, at);
		union value operand = value_at(one.operand, size);
		union value compare = value_at(one.compare, size);
		bits128 old = update_natively(&atomic, target + at, size, &operand, &compare);

		if (result)
			memcpy(result + at, &old, size);
	}
}

static void apply_locked(struct atomic atomic, char *target, char *result, size_t len, size_t size)
{
	static struct clt_lock lock = { .needed = true };

	clt_lock(&lock);
	for (size_t at = 0; at < len; at += size) {
		struct atomic one = atomic_from(atomic, at);
		union value operand = value_at(one.operand, size);
		union value compare = value_at(one.compare, size);
		union value value = value_at(target + at, size);

		if (result)
			memcpy(result + at, &value, size);
		if (combine(atomic.op, atomic.type, &value, &operand, &compare))
			memcpy(target + at, &value, size);
	}
	clt_unlock(&lock);
}

void atomic_apply(struct atomic atomic, char *target, char *result, size_t len)
{
	size_t size = types[atomic.type].size;

	if (clt_unlikely(!atomic_is_native(atomic.type, target)))
		apply_locked(atomic, target, result, len, size);
	else if (size == 8)
		apply_natively(atomic, target, result, len, 8);
	else if (size == 4)
		apply_natively(atomic, target, result, len, 4);
	else if (size == 2)
		apply_natively(atomic, target, result, len, 2);
	else if (size == 1)
		apply_natively(atomic, target, result, len, 1);
	else
		apply_natively(atomic, target, result, len, 16);
}
