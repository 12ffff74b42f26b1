/* The ways in which a program takes pages away through libc. Any failure exits. */
#ifndef TESTS_COEXIST_WAYS_H
#define TESTS_COEXIST_WAYS_H

enum {
	WAY_BYTES = 64 * 1024
};

struct way {
	const char *name;
	char *(*obtain)(void); /* WAY_BYTES of whole pages */
	void (*remove)(char *buffer);
};

/* The first way removes nothing. The list ends with a null name. */
extern const struct way ways[];

char *map_pages(void);

/* Maps pages wherever a removal left none, by a call that other libraries do not hook. */
void refill(char *buffer);

#endif
