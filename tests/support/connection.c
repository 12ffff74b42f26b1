#include "support/connection.h"

#include <string.h>

enum {
	EVENT_PATIENCE_MS = 20000
};

struct listener listener_open(struct endpoint *host, struct fi_info *info)
{
	struct listener listener = { .host = host, .name.len = sizeof(listener.name.bytes) };

	assert_ok(fi_eq_open(host->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD },
			     &listener.eq, NULL));
	assert_ok(fi_passive_ep(host->fabric, info ? info : host->info, &listener.pep, NULL));
	assert_ok(fi_pep_bind(listener.pep, &listener.eq->fid, 0));
	assert_ok(fi_listen(listener.pep));
	assert_ok(fi_getname(&listener.pep->fid, listener.name.bytes, &listener.name.len));
	return listener;
}

void listener_close(struct listener *listener)
{
	assert_ok(fi_close(&listener->pep->fid));
	assert_ok(fi_close(&listener->eq->fid));
}

struct notice expect_notice(struct fid_eq *eq, uint32_t type, const char *data)
{
	struct notice notice = { 0 };
	uint32_t actual;

	assert_int_equal(fi_eq_sread(eq, &actual, &notice, sizeof(notice), EVENT_PATIENCE_MS, 0),
			 sizeof(struct fi_eq_cm_entry) + (data ? strlen(data) + 1 : 0));
	assert_int_equal(actual, type);
	assert_string_equal(notice.data, data ? data : "");
	return notice;
}

void expect_failure(struct endpoint *endpoint, int error, const char *data)
{
	struct fi_eq_err_entry entry = { 0 };
	struct notice notice;
	uint32_t type;

	assert_int_equal(
		fi_eq_sread(endpoint->eq, &type, &notice, sizeof(notice), EVENT_PATIENCE_MS, 0),
		-FI_EAVAIL);
	assert_int_equal(fi_eq_readerr(endpoint->eq, &entry, 0), sizeof(entry));
	assert_int_equal(entry.err, error);
	assert_ptr_equal(entry.fid, &endpoint->ep->fid);
	assert_int_equal(entry.err_data_size, data ? strlen(data) + 1 : 0);
	if (data)
		assert_string_equal(entry.err_data, data);
}

struct endpoint *listener_accept(struct listener *listener, const struct options *options)
{
	struct options chosen = options ? *options : (struct options){ 0 };
	struct endpoint *server;

	chosen.beside = listener->host;
	chosen.info = expect_notice(listener->eq, FI_CONNREQ, NULL).info;
	server = endpoint_open(&chosen);
	fi_freeinfo(chosen.info);
	assert_ok(fi_accept(server->ep, NULL, 0));
	expect_notice(server->eq, FI_CONNECTED, NULL);
	return server;
}

void connect_pair(const struct options *options, struct endpoint **client, struct endpoint **server)
{
	struct options chosen = options ? *options : (struct options){ 0 };
	struct listener listener;

	chosen.type = FI_EP_MSG;
	listener = listener_open(endpoint_open(&chosen), NULL);
	*client = endpoint_open(&chosen);
	assert_ok(fi_connect((*client)->ep, listener.name.bytes, NULL, 0));
	*server = listener_accept(&listener, &chosen);
	listener_close(&listener);
	expect_notice((*client)->eq, FI_CONNECTED, NULL);
}
