// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Address handles. A request carries its whole path, so the kernel keeps nothing for them. */

#include <stdlib.h>
#include <string.h>

#include "cxiverbs.h"

#define PORT_NUM	1
#define NUM_GUIDS	8
#define MAX_SL		15
#define FLOW_LABEL_MASK	0xfffff
#define PATH_BITS_MASK	0x7f

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct cxiv_context *ctx = to_cxiv_context(pd->context);
	struct cxiv_ah *ah = NULL;

	if (attr->port_num != PORT_NUM || attr->sl > MAX_SL ||
	    (attr->is_global && attr->grh.sgid_index >= NUM_GUIDS))
		return cxiv_fail(EINVAL);

	/* Entry 0 is the port's own GID. The others are empty until the subnet manager sets them. */
	if (attr->is_global && attr->grh.sgid_index) {
		struct ibv_gid_entry entry;
		int err = ibv_query_gid_ex(pd->context, PORT_NUM, attr->grh.sgid_index, &entry, 0);

		if (err)
			return cxiv_fail(err);
	}

	if (atomic_fetch_add(&ctx->num_ah, 1) < ctx->max_ah)
		ah = calloc(1, sizeof(*ah));
	if (!ah) {
		atomic_fetch_sub(&ctx->num_ah, 1);
		return cxiv_fail(ENOMEM);
	}

	ah->av.dlid = htole16(attr->dlid);
	ah->av.sl = attr->sl;
	ah->av.src_path_bits = attr->src_path_bits & PATH_BITS_MASK;
	if (attr->is_global) {
		memcpy(ah->av.dgid, attr->grh.dgid.raw, sizeof(ah->av.dgid));
		ah->av.flags = CXI_AV_GRH;
		ah->av.flow_label = htole32(attr->grh.flow_label & FLOW_LABEL_MASK);
		ah->av.traffic_class = attr->grh.traffic_class;
		ah->av.hop_limit = attr->grh.hop_limit;
		ah->av.sgid_index = attr->grh.sgid_index;
	}

	cxiv_pd_get(pd);
	return &ah->ibah;
}

static int destroy_ah(struct ibv_ah *ah)
{
	atomic_fetch_sub(&to_cxiv_context(ah->context)->num_ah, 1);
	cxiv_pd_put(to_cxiv_pd(ah->pd));
	free(to_cxiv_ah(ah));
	return 0;
}

const struct verbs_context_ops cxiv_ah_ops = {
	.create_ah = create_ah,
	.destroy_ah = destroy_ah,
};
