/* Aliases: the same endpoint with other default flags. */
#ifndef PROVIDER_EP_ALIAS_H
#define PROVIDER_EP_ALIAS_H

#include "provider/ep/endpoint.h"

/* Serves FI_ALIAS, FI_GETOPSFLAG and FI_SETOPSFLAG, on an endpoint or an alias. */
int alias_control(struct fid *fid, int command, void *arg);

/* The endpoint behind an alias, or NULL if the object is anything else. */
struct endpoint *alias_original(struct fid *fid);

/* Passes on to the aliases what enabling the endpoint has changed. */
void aliases_update(struct endpoint *ep);

#endif
