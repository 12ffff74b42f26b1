#include "support/scalable.h"

struct scalable scalable_open(const struct options *options)
{
	struct options chosen = options ? *options : (struct options){ 0 };
	struct scalable self = { .name.len = sizeof(self.name.bytes) };

	chosen.av.rx_ctx_bits = CONTEXT_BITS;
	chosen.caps |= FI_NAMED_RX_CTX;
	self.host = chosen.beside = endpoint_open(&chosen);
	self.host->info->ep_attr->tx_ctx_cnt = self.host->info->ep_attr->rx_ctx_cnt = CONTEXTS;
	assert_ok(fi_scalable_ep(self.host->domain, self.host->info, &self.sep, NULL));
	assert_ok(fi_scalable_ep_bind(self.sep, &self.host->av->fid, 0));
	assert_ok(fi_enable(self.sep));
	assert_ok(fi_getname(&self.sep->fid, self.name.bytes, &self.name.len));
	for (int i = 0; i < CONTEXTS; i++) {
		assert_ok(fi_tx_context(self.sep, i, NULL, &chosen.ep, NULL));
		self.tx[i] = endpoint_open(&chosen);
		assert_ok(fi_rx_context(self.sep, i, NULL, &chosen.ep, NULL));
		self.rx[i] = endpoint_open(&chosen);
	}
	return self;
}

void scalable_close(struct scalable *scalable)
{
	assert_int_equal(fi_close(&scalable->sep->fid), -FI_EBUSY);
	for (int i = 0; i < CONTEXTS; i++) {
		endpoint_close(scalable->tx[i]);
		endpoint_close(scalable->rx[i]);
	}
	assert_ok(fi_close(&scalable->sep->fid));
}

fi_addr_t scalable_meet(struct scalable *scalable, const struct name *other)
{
	fi_addr_t addr = endpoint_insert(scalable->host, other);

	for (int i = 0; i < CONTEXTS; i++)
		scalable->tx[i]->peer = fi_rx_addr(addr, i, CONTEXT_BITS);
	return addr;
}
