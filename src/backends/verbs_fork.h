/*
 * In its fork mode libibverbs hides registered pages from children (MADV_DONTFORK). The program
 * expects that of the buffers that it is using, but not of those that a cache has merely kept.
 */
#ifndef BACKENDS_VERBS_FORK_H
#define BACKENDS_VERBS_FORK_H

#include <stddef.h>

/*
 * Call it after libibverbs has registered the pages. Gives 0 if children will have them, and
 * CLEAT_DO_NOT_RETAIN if they must stay hidden.
 */
int verbs_show_to_children(void *addr, size_t len);

#endif
