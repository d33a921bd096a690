/* SPDX-License-Identifier: GPL-2.0 */
/* What the RDMA core exports, but declares only in its private restrack.h. */

#ifndef CXIVERBS_RDMA_RESTRACK_H
#define CXIVERBS_RDMA_RESTRACK_H

#include <rdma/restrack.h>

void rdma_restrack_new(struct rdma_restrack_entry *res, enum rdma_restrack_type type);
void rdma_restrack_parent_name(struct rdma_restrack_entry *dst,
			       const struct rdma_restrack_entry *parent);
void rdma_restrack_add(struct rdma_restrack_entry *res);

#endif
