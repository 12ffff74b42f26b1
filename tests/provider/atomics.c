/* Atomics, judged by the expressions of fi_atomic(3) in each type's own arithmetic. */
#include <complex.h>
#include <math.h>

#include "provider/one_sided.h"

enum {
	VALUES = 7,
	CASES = VALUES * VALUES * 2, /* target, operand, and a comparand like either */
	BATCH = 49,
	LARGEST = 32,
	TYPES = FI_UINT128 + 1,
	LIMIT = 4096,
};

static const long double complex values[VALUES] = { 0, 1, -3, 100, 2 + 5 * I, 0.1L, NAN };

/* The type's own statement of an operation. It gives false for one that the type lacks. */
struct judge {
	size_t size;
	void (*set)(void *element, long double complex value);
	bool (*apply)(enum fi_op op, void *target, const void *operand, const void *comparand);
	bool (*same)(const void *a, const void *b);
};

#define CASE(op, value)                                                                            \
	case op:                                                                                   \
		t = (value);                                                                       \
		break;
#define ANY_CASES(sum, product)                                                                    \
	CASE(FI_SUM, sum)                                                                          \
	CASE(FI_PROD, product)                                                                     \
	CASE(FI_LOR, t || b)                                                                       \
	CASE(FI_LAND, t &&b)                                                                       \
	CASE(FI_LXOR, (t && !b) || (!t && b))                                                      \
	CASE(FI_ATOMIC_READ, t)                                                                    \
	CASE(FI_ATOMIC_WRITE, b)                                                                   \
	CASE(FI_CSWAP, c == t ? b : t)                                                             \
	CASE(FI_CSWAP_NE, c != t ? b : t)
#define ORDERED_CASES                                                                              \
	CASE(FI_MIN, b < t ? b : t)                                                                \
	CASE(FI_MAX, b > t ? b : t)                                                                \
	CASE(FI_CSWAP_LE, c <= t ? b : t)                                                          \
	CASE(FI_CSWAP_LT, c < t ? b : t)                                                           \
	CASE(FI_CSWAP_GE, c >= t ? b : t)                                                          \
	CASE(FI_CSWAP_GT, c > t ? b : t)
#define COMPLEX_CASES ANY_CASES(t + b, t * b)
#define REAL_CASES COMPLEX_CASES ORDERED_CASES
#define INTEGER_CASES                                                                              \
	ANY_CASES((unsigned __int128)t + b, (unsigned __int128)t * b)                              \
	ORDERED_CASES                                                                              \
	CASE(FI_BOR, t | b)                                                                        \
	CASE(FI_BAND, t &b)                                                                        \
	CASE(FI_BXOR, t ^ b)                                                                       \
	CASE(FI_MSWAP, (b & c) | (t & ~c))

static long whole(long double complex value)
{
	return isnan(creall(value)) ? INT64_MIN + 0x1234567 : (long)creall(value);
}

#define JUDGE(name, type, convert, cases)                                                          \
	static void set_##name(void *element, long double complex value)                           \
	{                                                                                          \
		type t = convert(value);                                                           \
                                                                                                   \
		memcpy(element, &t, sizeof(t));                                                    \
	}                                                                                          \
	static bool same_##name(const void *x, const void *y)                                      \
	{                                                                                          \
		type a, b;                                                                         \
                                                                                                   \
		memcpy(&a, x, sizeof(a));                                                          \
		memcpy(&b, y, sizeof(b));                                                          \
		return a == b || (isnan(creall(a)) && isnan(creall(b)));                           \
	}                                                                                          \
	static bool apply_##name(enum fi_op op, void *target, const void *operand,                 \
				 const void *comparand)                                            \
	{                                                                                          \
		type t, b, c;                                                                      \
                                                                                                   \
		memcpy(&t, target, sizeof(t));                                                     \
		memcpy(&b, operand, sizeof(b));                                                    \
		memcpy(&c, comparand, sizeof(c));                                                  \
		switch (op) {                                                                      \
		default:                                                                           \
			return false;                                                              \
			cases                                                                      \
		}                                                                                  \
		memcpy(target, &t, sizeof(t));                                                     \
		return true;                                                                       \
	}                                                                                          \
	static const struct judge name = { sizeof(type), set_##name, apply_##name, same_##name };

JUDGE(i8, int8_t, whole, INTEGER_CASES)
JUDGE(u8, uint8_t, whole, INTEGER_CASES)
JUDGE(i16, int16_t, whole, INTEGER_CASES)
JUDGE(u16, uint16_t, whole, INTEGER_CASES)
JUDGE(i32, int32_t, whole, INTEGER_CASES)
JUDGE(u32, uint32_t, whole, INTEGER_CASES)
JUDGE(i64, int64_t, whole, INTEGER_CASES)
JUDGE(u64, uint64_t, whole, INTEGER_CASES)
JUDGE(i128, __int128, whole, INTEGER_CASES)
JUDGE(u128, unsigned __int128, whole, INTEGER_CASES)
JUDGE(f, float, creall, REAL_CASES)
JUDGE(d, double, creall, REAL_CASES)
JUDGE(ld, long double, creall, REAL_CASES)
JUDGE(fc, float complex, conjl, COMPLEX_CASES)
JUDGE(dc, double complex, conjl, COMPLEX_CASES)
JUDGE(ldc, long double complex, conjl, COMPLEX_CASES)

/* In the order of enum fi_datatype. */
static const struct judge *const judges[TYPES] = { &i8, &u8, &i16, &u16, &i32, &u32, &i64,  &u64,
						   &f,  &d,  &fc,  &dc,  &ld,  &ldc, &i128, &u128 };

struct trial {
	struct endpoint *from;
	char *target;
	size_t offset;
	enum fi_datatype type;
	enum fi_op op;
	bool fetches;
};

static ssize_t post(const struct trial *trial, char *operands, char *comparands, char *results)
{
	struct endpoint *from = trial->from;

	if (trial->op >= FI_CSWAP)
		return fi_compare_atomic(from->ep, operands, BATCH, NULL, comparands, NULL, results,
					 NULL, from->peer, trial->offset, KEY, trial->type,
					 trial->op, NULL);
	if (trial->fetches)
		return fi_fetch_atomic(from->ep, operands, BATCH, NULL, results, NULL, from->peer,
				       trial->offset, KEY, trial->type, trial->op, NULL);
	return fi_atomic(from->ep, operands, BATCH, NULL, from->peer, trial->offset, KEY,
			 trial->type, trial->op, NULL);
}

static void run_batch(const struct trial *trial, size_t first)
{
	char before[BATCH * LARGEST], operands[sizeof(before)], comparands[sizeof(before)];
	const struct judge *judge = judges[trial->type];
	char results[sizeof(before)], *target = trial->target + trial->offset;
	size_t size = judge->size;

	for (size_t i = 0; i < BATCH; i++) {
		size_t t = (first + i) % VALUES, b = (first + i) / VALUES % VALUES;

		judge->set(before + i * size, values[t]);
		judge->set(operands + i * size, values[b]);
		judge->set(comparands + i * size, values[first ? t : (b + 1) % VALUES]);
	}
	memcpy(target, before, BATCH * size);
	POST(post(trial, operands, comparands, results));
	expect_done(trial->from->tx, NULL);
	for (size_t at = 0; at < BATCH * size; at += size) {
		bool fetched = !trial->fetches || judge->same(results + at, before + at);

		judge->apply(trial->op, before + at, operands + at, comparands + at);
		if (!fetched || !judge->same(target + at, before + at))
			fail_msg("operation %d on type %d is wrong in case %zu", trial->op,
				 trial->type, first + at / size);
	}
}

static void run_trial(const struct trial *trial)
{
	const struct judge *judge = judges[trial->type];
	uint64_t form = trial->op >= FI_CSWAP ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC;
	char zero[LARGEST] = { 0 }, spare[LARGEST];
	bool defined = judge->apply(trial->op, zero, zero, zero) &&
		       (trial->fetches || trial->op != FI_ATOMIC_READ);
	struct fi_atomic_attr attr;

	assert_int_equal(fi_query_atomic(trial->from->domain, trial->type, trial->op, &attr,
					 trial->fetches ? form : 0),
			 defined ? 0 : -FI_EOPNOTSUPP);
	if (!defined) {
		assert_int_equal(post(trial, spare, spare, spare), -FI_EOPNOTSUPP);
		return;
	}
	assert_int_equal(attr.size, judge->size);
	for (size_t first = 0; first < CASES; first += BATCH)
		run_batch(trial, first);
}

static void check_every_operation(void)
{
	struct trial trial = { .target = target_new(LIMIT) };
	struct endpoint *owner;

	open_pair(&one_sided, &trial.from, &owner);
	region_open(owner, trial.target, LIMIT, ANY_ACCESS, KEY);
	for (trial.offset = 0; trial.offset < 2; trial.offset++) {
		for (trial.type = 0; trial.type < (unsigned)TYPES; trial.type++) {
			for (trial.op = 0; trial.op <= FI_MSWAP; trial.op++) {
				trial.fetches = true;
				run_trial(&trial);
				trial.fetches = false;
				if (trial.op < FI_CSWAP)
					run_trial(&trial);
			}
		}
	}
}

static void every_operation_works_on_every_type_aligned_or_not(void **state)
{
	for_each_memory(check_every_operation);
}

#define EXPECT_WORDS(array, ...)                                                                   \
	assert_memory_equal(array, ((uint32_t[]){ __VA_ARGS__ }), 3 * sizeof(uint32_t))

static void check_forms(void)
{
	uint32_t *target = memset(target_new(12), 0, 12), in[3] = { 1, 2, 3 }, like[3], old[3];
	struct fi_ioc operands[] = { { in, 1 }, { NULL, 0 }, { in + 1, 2 } };
	struct fi_ioc comparands[] = { { like, 2 }, { like + 2, 1 } };
	struct fi_ioc results[] = { { old, 1 }, { old + 1, 2 } };
	const struct fi_rma_ioc range = { 0, 3, KEY };
	struct fi_msg_atomic msg = { operands, NULL, 3, 0, &range, 1, FI_UINT32, FI_SUM, in, 7 };
	struct endpoint *a, *b;

	open_pair(&one_sided, &a, &b);
	region_open(b, target, 12, ANY_ACCESS, KEY);
	POST(fi_inject_atomic(a->ep, in, 3, 0, 0, KEY, FI_UINT32, FI_SUM));
	POST(fi_atomicv(a->ep, operands, NULL, 3, 0, 0, KEY, FI_UINT32, FI_SUM, in));
	assert_int_equal(expect_done(a->tx, in).entry.flags, FI_ATOMIC | FI_WRITE);
	POST(fi_atomicmsg(a->ep, &msg, FI_REMOTE_CQ_DATA));
	assert_int_equal(expect_done(b->rx, NULL).entry.data, 7);
	expect_done(a->tx, in);
	POST(fi_fetch_atomicv(a->ep, operands, NULL, 3, results, NULL, 2, 0, 0, KEY, FI_UINT32,
			      FI_SUM, in));
	expect_done(a->tx, in);
	EXPECT_WORDS(old, 3, 6, 9);
	POST(fi_fetch_atomicmsg(a->ep, &msg, results, NULL, 2, FI_INJECT));
	expect_done(a->tx, in);
	EXPECT_WORDS(old, 4, 8, 12);

	memcpy(like, (uint32_t[]){ 5, 0, 15 }, sizeof(like));
	POST(fi_compare_atomicv(a->ep, operands, NULL, 3, comparands, NULL, 2, results, NULL, 2, 0,
				0, KEY, FI_UINT32, FI_CSWAP, in));
	expect_done(a->tx, in);
	EXPECT_WORDS(target, 1, 10, 3);
	msg.op = FI_CSWAP_NE;
	POST(fi_compare_atomicmsg(a->ep, &msg, comparands, NULL, 2, results, NULL, 2, 0));
	expect_done(a->tx, in);
	EXPECT_WORDS(old, 1, 10, 3);
	POST(fi_fetch_atomic(a->ep, NULL, 3, NULL, old, NULL, 0, 0, KEY, FI_UINT32, FI_ATOMIC_READ,
			     in));
	expect_done(a->tx, in);
	EXPECT_WORDS(old, 1, 2, 3);
	assert_int_equal(
		fi_compare_atomicmsg(a->ep, &msg, comparands, NULL, 1, results, NULL, 2, 0),
		-FI_EINVAL);
}

static void every_form_of_atomic_call_works(void **state)
{
	for_each_memory(check_forms);
}

/* The operand changes while operations are queued, and some results come in pieces. */
static void check_order(void)
{
	enum {
		COUNT = 900,
		WORDS = LIMIT / 8
	};
	uint64_t *target = memset(target_new(LIMIT), 0, LIMIT), operand[WORDS];
	uint64_t *old = (uint64_t *)blank_new(COUNT * LIMIT);
	struct endpoint *a, *b;
	size_t most;

	open_pair(&one_sided, &a, &b);
	region_open(b, target, LIMIT, ANY_ACCESS, KEY);
	assert_ok(fi_fetch_atomicvalid(a->ep, FI_UINT64, FI_ATOMIC_WRITE, &most));
	assert_int_equal(most, WORDS);
	assert_int_equal(fi_atomic(a->ep, old, most + 1, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, NULL),
			 -FI_EMSGSIZE);
	for (size_t i = 0; i < COUNT; i++) {
		struct fi_ioc in = { operand, WORDS }, out = { old + i * WORDS, WORDS };
		const struct fi_rma_ioc range = { 0, WORDS, KEY };
		const struct fi_msg_atomic msg = { &in,    NULL, 1,         0,
						   &range, 1,    FI_UINT64, FI_ATOMIC_WRITE,
						   NULL,   0 };

		for (size_t word = 0; word < WORDS; word++)
			operand[word] = (i + 1) * word;
		POST(fi_fetch_atomicmsg(a->ep, &msg, &out, NULL, 1, FI_INJECT));
	}
	expect_many_done(a->tx, COUNT);
	for (size_t i = 0; i < COUNT * WORDS; i++)
		assert_int_equal(old[i], i / WORDS * (i % WORDS));
}

static void atomics_take_effect_in_order(void **state)
{
	for_each_memory(check_order);
}

int atomic_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_operation_works_on_every_type_aligned_or_not),
		TEST(every_form_of_atomic_call_works),
		TEST(atomics_take_effect_in_order),
	};

	return cmocka_run_group_tests_name("atomics", tests, NULL, NULL);
}
