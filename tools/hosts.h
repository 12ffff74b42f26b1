/* Whether a launch stays on this host. In doubt it does not, since Cleat then works either way. */
#ifndef TOOLS_HOSTS_H
#define TOOLS_HOSTS_H

#include <stdbool.h>

/* The command may have no words, as for a job script. */
bool stays_on_one_host(char *const command[]);

/* The path of a program as the shell would find it, or NULL. The caller frees it. */
char *find_program(const char *name);

#endif
