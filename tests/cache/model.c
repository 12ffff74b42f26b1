#include "cache/model.h"

#include <cleat/cache.h>
#include <stdio.h>
#include <stdlib.h>

#include "events/space.h"

/* Threads change only their own pages, but those are neighbours, and all use the common ones. */
enum {
	OWN_PAGES = 24,
	COMMON_PAGES = 8,
	ALL_PAGES = COMMON_PAGES + MODEL_MOST_THREADS * OWN_PAGES,
	LONGEST = 4,
	MOST_HELD = 4,
	STEP_BYTES = 4,
};

#define CHECK(condition) check(condition, #condition)

struct registration {
	size_t first, count;
	unsigned access;
	uint64_t numbers[LONGEST];
	atomic_int holders;
};

struct player {
	const uint8_t *bytes;
	size_t len, first_page;
	struct cleat_region *held[MOST_HELD];
	pthread_t thread;
};

static struct {
	char *base;
	uint64_t numbers[ALL_PAGES]; /* 0 where nothing is mapped */
	_Atomic uint64_t last_number;
	struct cleat_cache *cache;
	struct cleat_cache_attr attr;
	atomic_size_t live;
	size_t backend_limit;
	bool alone;
	struct cleat_region *_Atomic passed; /* held, for whichever thread comes next */
} model;

static _Thread_local size_t own_registrations;

static void check(bool holds, const char *condition)
{
	if (holds)
		return;
	fprintf(stderr, "the model expected %s\n", condition);
	abort();
}

static char *address_of(size_t page)
{
	return model.base + page * PAGE;
}

static int reg(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	struct registration *made;

	if (++model.live > model.backend_limit) {
		model.live--;
		return -ENOMEM;
	}
	made = *handle = calloc(1, sizeof(*made));
	made->first = ((char *)addr - model.base) / PAGE;
	made->count = len / PAGE;
	made->access = access;
	CHECK(made->count <= LONGEST);
	for (size_t i = 0; i < made->count; i++)
		made->numbers[i] = model.numbers[made->first + i];
	own_registrations++;
	return 0;
}

static void dereg(void *context, void *handle)
{
	CHECK(!((struct registration *)handle)->holders);
	free(handle);
	model.live--;
}

static bool is_mapped(size_t page, size_t count)
{
	while (count && model.numbers[page + count - 1])
		count--;
	return !count;
}

static void renumber(size_t page, size_t count, bool mapped)
{
	while (count--)
		model.numbers[page++] = mapped ? ++model.last_number : 0;
}

static void map(enum route route, size_t page, size_t count)
{
	map_at(route, address_of(page), count * PAGE);
	renumber(page, count, true);
}

/* The kernel refuses overlap, holes and sources in several mappings, perhaps after some work. */
static void move(enum route route, size_t from, size_t to, size_t count)
{
	if (CALL(route, SYS_mremap, (long)address_of(from), count * PAGE, count * PAGE,
		 MREMAP_MAYMOVE | MREMAP_FIXED, (long)address_of(to)) < 0) {
		map(route, from, count);
		map(route, to, count);
		return;
	}
	renumber(from, count, false);
	renumber(to, count, true);
}

static void put(struct cleat_region *region)
{
	if (!region)
		return;
	((struct registration *)cleat_region_handle(region))->holders--;
	cleat_cache_put(model.cache, region);
}

static struct cleat_region *get(size_t page, size_t count, unsigned access)
{
	struct cleat_region *region;
	struct registration *made;
	int error = cleat_cache_get(model.cache, address_of(page) + 1, count * PAGE - 2, access,
				    &region);

	CHECK((error == -EFAULT) == !is_mapped(page, count));
	if (error) {
		CHECK(error == -EFAULT || (error == -ENOMEM && model.backend_limit != SIZE_MAX));
		return NULL;
	}
	made = cleat_region_handle(region);
	made->holders++;
	CHECK(cleat_region_base(region) == address_of(made->first));
	CHECK(made->first <= page && page + count <= made->first + made->count);
	CHECK((made->access & access) == access);
	for (size_t i = 0; i < made->count; i++)
		CHECK(made->numbers[i] == model.numbers[made->first + i]);
	return region;
}

static struct cleat_cache_stats stats(void)
{
	struct cleat_cache_stats now = { 0 };

	CHECK(!cleat_cache_stats(model.cache, &now));
	CHECK(now.regions <= model.attr.max_regions && now.bytes <= model.attr.max_bytes);
	return now;
}

/* What was retained must hit. Other threads could evict it, or keep the kernel busy. */
static void use_twice(size_t page, size_t count, unsigned access)
{
	uint64_t no_room = stats().uncached[CLEAT_UNCACHED_LIMIT];
	struct cleat_region *first = get(page, count, access);
	bool retained = first && stats().uncached[CLEAT_UNCACHED_LIMIT] == no_room;
	size_t before = own_registrations;

	put(get(page, count, access));
	CHECK(!model.alone || !retained || own_registrations == before);
	put(first);
}

static void step(struct player *player, const uint8_t bytes[STEP_BYTES])
{
	size_t page = player->first_page + bytes[1] % (OWN_PAGES - LONGEST + 1);
	size_t other = player->first_page + bytes[3] % (OWN_PAGES - LONGEST + 1);
	size_t count = 1 + bytes[2] % LONGEST;
	struct cleat_region **slot = &player->held[bytes[3] % MOST_HELD];
	enum route route = bytes[2] / LONGEST % ROUTES;
	unsigned access = 1 + bytes[2] / 16 % 3;

	switch (bytes[0] % 24) {
	case 0 ... 1:
		map(route, page, count);
		break;
	case 2:
		unmap(route, address_of(page), count * PAGE);
		renumber(page, count, false);
		break;
	case 3:
		if (is_mapped(page, count) && page != other)
			move(route, page, other, count);
		break;
	case 4:
		if (is_mapped(page, count)) {
			CHECK(!CALL(route, SYS_madvise, (long)address_of(page), count * PAGE,
				    MADV_DONTNEED));
			renumber(page, count, true);
		}
		break;
	case 5:
		CHECK(bytes[3] % 8 ? !cleat_cache_invalidate(model.cache, address_of(page), 1)
				   : !cleat_cache_flush(model.cache));
		break;
	case 6 ... 8:
		put(*slot);
		*slot = get(page, count, access);
		break;
	case 9:
		*slot = atomic_exchange(&model.passed, *slot);
		break;
	case 10 ... 13:
		put(get(bytes[1] % (COMMON_PAGES - LONGEST + 1), count, access));
		break;
	default:
		use_twice(page, count, access);
	}
}

static void *play(void *arg)
{
	struct player *player = arg;

	for (size_t at = 0; at + STEP_BYTES <= player->len; at += STEP_BYTES)
		step(player, player->bytes + at);
	for (size_t i = 0; i < MOST_HELD; i++)
		put(player->held[i]);
	return NULL;
}

uint64_t model_run(const uint8_t *bytes, size_t len, unsigned threads)
{
	struct player players[MODEL_MOST_THREADS] = { 0 };
	uint8_t setup = len ? bytes[len - 1] : 0;
	uint64_t hits;

	if (!model.base)
		model.base = vacant(ALL_PAGES * PAGE);
	model.attr.backend.reg = reg;
	model.attr.backend.dereg = dereg;
	model.attr.max_regions = setup & 1 ? 5 : 1000;
	model.attr.max_bytes = setup & 2 ? 12 * PAGE : SIZE_MAX;
	model.backend_limit = setup & 4 ? 6 : SIZE_MAX;
	model.alone = threads == 1;
	map(INLINE, 0, ALL_PAGES);
	CHECK(!cleat_cache_open(&model.attr, &model.cache));
	for (unsigned i = 0; i < threads; i++) {
		players[i] = (struct player){ .bytes = bytes + i * (len / threads),
					      .len = len / threads,
					      .first_page = COMMON_PAGES + i * OWN_PAGES };
		if (i)
			players[i].thread = start_thread(play, &players[i]);
	}
	play(&players[0]);
	for (unsigned i = 1; i < threads; i++)
		pthread_join(players[i].thread, NULL);
	put(atomic_exchange(&model.passed, NULL));
	hits = stats().hits;
	CHECK(!cleat_cache_close(model.cache) && !model.live);
	return hits;
}
