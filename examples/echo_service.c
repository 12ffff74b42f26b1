/*
 * A server that clients find by name, and that sleeps in its own epoll loop while they come and go.
 *
 *	echo_service serve NAME          until SIGINT or SIGTERM
 *	echo_service call NAME WORD...   prints the server's answer to each word
 *	echo_service list
 */
#include <bsd/sys/queue.h>
#include <ctype.h>
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_cleat.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define MUST(call) must(call, #call)

/* A client has one operation at a time: the receive of a word, or the send of its answer. */
struct client {
	struct fid_ep *ep;
	char word[256];
	LIST_ENTRY(client) node;
};

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_eq *eq;
static struct fid_cq *cq;
static struct fi_cleat_ops *cleat;
static LIST_HEAD(, client) clients;

static void must(ssize_t result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, fi_strerror((int)-result));
}

/* With a name, the info's dest_addr is that service's. */
static struct fi_info *start(const char *name)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD };
	struct fi_eq_attr eq_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!hints)
		errx(1, "out of memory");
	hints->caps = FI_MSG | FI_LOCAL_COMM;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("cleat");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, name, 0, hints, &info))
		errx(1, "%sFI_PROVIDER_PATH does not lead to cleat",
		     name ? "no such service, or " : "");
	fi_freeinfo(hints);
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_eq_open(fabric, &eq_attr, &eq, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
	MUST(fi_open_ops(&fabric->fid, FI_CLEAT_OPS, 0, (void **)&cleat, NULL));
	return info;
}

static void stop(struct fi_info *info)
{
	MUST(fi_close(&cq->fid));
	MUST(fi_close(&eq->fid));
	MUST(fi_close(&domain->fid));
	MUST(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

static struct client *open_client(struct fi_info *info)
{
	struct client *client = calloc(1, sizeof(*client));

	if (!client || fi_endpoint(domain, info, &client->ep, client)) {
		free(client);
		return NULL;
	}
	MUST(fi_ep_bind(client->ep, &eq->fid, 0));
	MUST(fi_ep_bind(client->ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(client->ep));
	LIST_INSERT_HEAD(&clients, client, node);
	return client;
}

static void close_client(struct client *client)
{
	MUST(fi_close(&client->ep->fid));
	LIST_REMOVE(client, node);
	free(client);
}

static ssize_t receive_word(struct client *client)
{
	return fi_recv(client->ep, client->word, sizeof(client->word), NULL, 0, client);
}

static ssize_t answer(struct client *client, size_t len)
{
	for (size_t i = 0; i < len; i++)
		client->word[i] = (char)toupper((unsigned char)client->word[i]);
	return fi_send(client->ep, client->word, len, NULL, 0, client);
}

/* Whatever goes wrong with a client ends in its FI_SHUTDOWN event. */
static void serve_completions(void)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t result;

	while ((result = fi_cq_read(cq, &entry, 1)) != -FI_EAGAIN) {
		if (result == -FI_EAVAIL)
			MUST(fi_cq_readerr(cq, &entry, 0));
		else if (entry.flags & FI_RECV)
			result = answer(entry.op_context, entry.len);
		else
			result = receive_word(entry.op_context);
		if (result < 0)
			MUST(fi_shutdown(((struct client *)entry.op_context)->ep, 0));
	}
}

/* A server that is short of descriptors or memory turns callers away, and goes on. */
static void admit(struct fid_pep *pep, struct fi_info *request)
{
	struct client *client = open_client(request);

	if (!client)
		MUST(fi_reject(pep, request->handle, NULL, 0));
	else if (receive_word(client) || fi_accept(client->ep, NULL, 0))
		close_client(client);
	fi_freeinfo(request);
}

static void serve_events(struct fid_pep *pep)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	while (fi_eq_read(eq, &event, &entry, sizeof(entry), 0) > 0) {
		if (event == FI_CONNREQ) {
			admit(pep, entry.info);
		} else if (event == FI_CONNECTED) {
			puts("a client came");
		} else if (event == FI_SHUTDOWN) {
			/* No completion may be left that names the client. */
			MUST(fi_shutdown(((struct client *)entry.fid->context)->ep, 0));
			serve_completions();
			close_client(entry.fid->context);
			puts("a client went");
		}
	}
}

static void watch(int epoll, int fd)
{
	if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN, { .fd = fd } }))
		err(1, "epoll_ctl");
}

static void run_loop(struct fid_pep *pep, int signals)
{
	struct fid *queues[] = { &eq->fid, &cq->fid };
	struct epoll_event ready = { .data.fd = -1 };
	int epoll = epoll_create1(0), fd;

	watch(epoll, signals);
	for (size_t i = 0; i < 2; i++) {
		MUST(fi_control(queues[i], FI_GETWAIT, &fd));
		watch(epoll, fd);
	}
	while (ready.data.fd != signals) {
		serve_events(pep);
		serve_completions();
		/* Only after fi_trywait has succeeded is it safe to sleep. */
		epoll_wait(epoll, &ready, 1, fi_trywait(fabric, queues, 2) ? 0 : -1);
	}
	close(epoll);
}

static int catch_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, 0);
}

static void serve(struct fi_info *info, const char *name)
{
	const struct fi_cleat_service_attr service = { .name = name, .attributes = "case=upper" };
	struct client *client, *next;
	int signals = catch_signals();
	struct fid_pep *pep;

	MUST(fi_passive_ep(fabric, info, &pep, NULL));
	MUST(fi_pep_bind(pep, &eq->fid, 0));
	MUST(fi_listen(pep));
	MUST(cleat->register_service(&pep->fid, &service));
	puts("ready");
	run_loop(pep, signals);
	LIST_FOREACH_SAFE (client, &clients, node, next)
		close_client(client);
	MUST(fi_close(&pep->fid));
}

static void call(struct fi_info *info, char **words)
{
	struct client *self = open_client(info);
	struct fi_eq_cm_entry connected;
	struct fi_cq_msg_entry entry;
	uint32_t event;

	if (!self)
		errx(1, "cannot open an endpoint");
	MUST(fi_connect(self->ep, info->dest_addr, NULL, 0));
	MUST(fi_eq_sread(eq, &event, &connected, sizeof(connected), 10000, 0));
	for (; *words; words++) {
		if (strlen(*words) > sizeof(self->word))
			errx(1, "a word has at most %zu bytes", sizeof(self->word));
		MUST(receive_word(self));
		MUST(fi_inject(self->ep, *words, strlen(*words), 0));
		MUST(fi_cq_sread(cq, &entry, 1, NULL, 10000));
		printf("%.*s\n", (int)entry.len, self->word);
	}
	close_client(self);
}

static int print_name(const struct fi_cleat_service *service, void *unused)
{
	puts(service->name);
	return 0;
}

int main(int argc, char **argv)
{
	struct fi_info *info;

	setlinebuf(stdout);
	if (argc == 3 && !strcmp(argv[1], "serve")) {
		info = start(NULL);
		serve(info, argv[2]);
	} else if (argc >= 3 && !strcmp(argv[1], "call")) {
		info = start(argv[2]);
		call(info, argv + 3);
	} else if (argc == 2 && !strcmp(argv[1], "list")) {
		info = start(NULL);
		MUST(cleat->list_services(print_name, NULL));
	} else {
		errx(2, "usage: echo_service serve NAME | call NAME WORD... | list");
	}
	stop(info);
	return 0;
}
