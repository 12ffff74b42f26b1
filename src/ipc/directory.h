/*
 * The directory named by CLEAT_SOCKET_DIR. Abstract names do not cross network namespaces, so
 * processes in separate ones keep their sockets there. Unlike a name, a file outlives a crash:
 * whoever next starts, wants its name or finds it dead removes it.
 */
#ifndef CLT_IPC_DIRECTORY_H
#define CLT_IPC_DIRECTORY_H

/* NULL without the setting. The first call reads it, and clears the directory of dead sockets. */
const char *clt_directory(void);

/* Makes a name fit to be a file's, in place. */
void clt_directory_escape(char *name);

/* Visits the rest of each name with that start, until a visit gives something other than 0. */
int clt_directory_list(const char *start, int (*visit)(const char *rest, void *context),
		       void *context);

/* Removes that file if it is a socket that no process has open. */
void clt_directory_clear(const char *path);

#endif
