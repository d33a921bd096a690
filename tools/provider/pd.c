// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Domains: protection, parent, thread and XRC. */

#include <stdlib.h>

#include "cxiverbs.h"

/* Takes a reference to a PD, which then cannot be deallocated. */
struct cxiv_pd *cxiv_pd_get(struct ibv_pd *ibpd)
{
	struct cxiv_pd *pd = to_cxiv_pd(ibpd);

	atomic_fetch_add(&pd->refs, 1);
	return pd;
}

/* Drops a reference to a PD, and frees it with the last. */
void cxiv_pd_put(struct cxiv_pd *pd)
{
	if (atomic_fetch_sub(&pd->refs, 1) != 1)
		return;

	if (pd->parent.td)
		atomic_fetch_sub(&to_cxiv_td(pd->parent.td)->users, 1);
	if (pd->parent.pd)
		cxiv_pd_put(to_cxiv_pd(pd->parent.pd));
	free(pd);
}

/* Allocates a PD's memory, with one reference. */
static struct cxiv_pd *new_pd(void)
{
	struct cxiv_pd *pd = calloc(1, sizeof(*pd));

	if (pd)
		atomic_init(&pd->refs, 1);
	return pd;
}

struct ibv_pd *cxidv_alloc_pd(struct ibv_context *context, const struct cxidv_pd_init_attr *attr)
{
	struct cxiv_alloc_pd_resp resp = {};
	struct cxiv_alloc_pd cmd = {};
	struct cxiv_pd *pd;
	int err;

	if (!cxiv_is_ours(context) ||
	    !check_comp_mask(attr->comp_mask, CXIDV_PD_INIT_ATTR_TRAFFIC_CLASS))
		return cxiv_fail(EOPNOTSUPP);
	if (attr->vni > UINT16_MAX || attr->reserved)
		return cxiv_fail(EINVAL);

	cmd.service_id = attr->service_id;
	cmd.vni = attr->vni;
	if (attr->comp_mask & CXIDV_PD_INIT_ATTR_TRAFFIC_CLASS) {
		if (attr->traffic_class > UINT8_MAX)
			return cxiv_fail(EINVAL);
		cmd.comp_mask = CXIVERBS_ALLOC_PD_TRAFFIC_CLASS;
		cmd.traffic_class = attr->traffic_class;
	}

	pd = new_pd();
	if (!pd)
		return NULL;

	err = ibv_cmd_alloc_pd(context, &pd->ibpd, &cmd.ibv_cmd, sizeof(cmd), &resp.ibv_resp,
			       sizeof(resp));
	if (err) {
		free(pd);
		return cxiv_fail(err);
	}

	pd->attr.service_id = resp.service_id;
	pd->attr.vni = resp.vni;
	pd->attr.traffic_class = resp.traffic_class;
	return &pd->ibpd;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	return cxidv_alloc_pd(context, &(struct cxidv_pd_init_attr){});
}

int cxidv_query_pd(struct ibv_pd *ibpd, struct cxidv_pd_attr *attr, size_t inlen)
{
	struct cxiv_pd *pd = to_cxiv_pd(ibpd);

	if (!cxiv_is_ours(ibpd->context) || !pd->attr.vni)
		return EOPNOTSUPP;

	return cxiv_copy_out(attr, inlen, &pd->attr, sizeof(pd->attr));
}

static int dealloc_pd(struct ibv_pd *ibpd)
{
	struct cxiv_pd *pd = to_cxiv_pd(ibpd);
	int err;

	if (atomic_load(&pd->refs) > 1)
		return EBUSY;

	if (!pd->parent.pd) {
		err = ibv_cmd_dealloc_pd(ibpd);
		if (err)
			return err;
	}

	cxiv_pd_put(pd);
	return 0;
}

static struct ibv_pd *import_pd(struct ibv_context *context, uint32_t handle)
{
	struct cxiv_pd *pd = new_pd();

	if (!pd)
		return NULL;

	pd->ibpd.context = context;
	pd->ibpd.handle = handle;
	return &pd->ibpd;
}

static void unimport_pd(struct ibv_pd *ibpd)
{
	cxiv_pd_put(to_cxiv_pd(ibpd));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	bool allocators = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	struct cxiv_pd *pd;

	if (ibv_check_alloc_parent_domain(attr))
		return NULL;
	if (!check_comp_mask(attr->comp_mask, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
					      IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
		return cxiv_fail(EOPNOTSUPP);
	if (attr->pd->context != context || (attr->td && attr->td->context != context) ||
	    (allocators && (!attr->alloc || !attr->free)))
		return cxiv_fail(EINVAL);

	pd = new_pd();
	if (!pd)
		return NULL;

	ibv_initialize_parent_domain(&pd->ibpd, attr->pd);
	pd->attr = cxiv_pd_get(attr->pd)->attr;
	pd->parent.pd = attr->pd;
	pd->parent.td = attr->td;
	if (attr->td)
		atomic_fetch_add(&to_cxiv_td(attr->td)->users, 1);
	if (allocators) {
		pd->parent.alloc = attr->alloc;
		pd->parent.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->parent.pd_context = attr->pd_context;
	return &pd->ibpd;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct cxiv_td *td;

	if (attr->comp_mask)
		return cxiv_fail(EOPNOTSUPP);

	td = calloc(1, sizeof(*td));
	if (!td)
		return NULL;

	td->ibtd.context = context;
	return &td->ibtd;
}

static int dealloc_td(struct ibv_td *ibtd)
{
	struct cxiv_td *td = to_cxiv_td(ibtd);

	if (atomic_load(&td->users))
		return EBUSY;

	free(td);
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct verbs_xrcd *xrcd = calloc(1, sizeof(*xrcd));
	struct ib_uverbs_open_xrcd_resp resp;
	struct ibv_open_xrcd cmd = {};
	int err;

	if (!xrcd)
		return NULL;

	err = ibv_cmd_open_xrcd(context, xrcd, sizeof(*xrcd), attr, &cmd, sizeof(cmd), &resp,
				sizeof(resp));
	if (err) {
		free(xrcd);
		return cxiv_fail(err);
	}
	return &xrcd->xrcd;
}

static int close_xrcd(struct ibv_xrcd *ibxrcd)
{
	struct verbs_xrcd *xrcd = container_of(ibxrcd, struct verbs_xrcd, xrcd);
	int err = ibv_cmd_close_xrcd(xrcd);

	if (!err)
		free(xrcd);
	return err;
}

const struct verbs_context_ops cxiv_pd_ops = {
	.alloc_parent_domain = alloc_parent_domain,
	.alloc_pd = alloc_pd,
	.alloc_td = alloc_td,
	.close_xrcd = close_xrcd,
	.dealloc_pd = dealloc_pd,
	.dealloc_td = dealloc_td,
	.import_pd = import_pd,
	.open_xrcd = open_xrcd,
	.unimport_pd = unimport_pd,
};
