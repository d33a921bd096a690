// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Attaching a region to one QP: the provider writes the list entry, and the device checks it. */

#include "cxiverbs.h"

#define REGION_FLAGS	(CXI_LE_LINK_DISABLE | CXI_LE_UNLINK_DISABLE | CXI_LE_SUCCESS_DISABLE | \
			 CXI_LE_COMM_DISABLE)
#define READ_WRITE	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* Returns the errno value for the device's return code. */
static int return_code_errno(uint32_t code)
{
	switch (code) {
	case CXI_RC_OK:
		return 0;
	case CXI_RC_PERM_VIOLATION:
		return EPERM;
	case CXI_RC_RESOURCE_BUSY:
		return EEXIST;
	case CXI_RC_NO_SPACE:
		return ENOSPC;
	case CXI_RC_ENTRY_NOT_FOUND:
		return ENOENT;
	default:
		return EINVAL;
	}
}

/* Submits one target command and waits for it. Gives the device's return code in verdict. */
static int execute_command(struct cxiv_rq *rq, const struct cxiv_words *command, uint32_t *verdict)
{
	struct cxi_cmdq_header *header = rq->tgq.ring.cmdq;
	union cxiv_slot *cursor;
	__le16 rejected;
	int err;

	cxiv_lock(&rq->lock);

	/* Once the ring is empty there is room, and any new refusal is of this command. */
	err = cxiv_cmdq_wait_until_empty(&rq->tgq);
	if (err)
		goto out;

	rejected = cxiv_read(header->rejected);
	cursor = cxiv_cmdq_first_free(&rq->tgq);
	cxiv_store(cxiv_cmdq_take(&rq->tgq, &cursor), command);
	cxiv_cmdq_submit(&rq->tgq, cursor);
	cxiv_wake(&rq->tgq.db);

	err = cxiv_cmdq_wait_until_empty(&rq->tgq);
	if (err)
		goto out;

	*verdict = cxiv_read(header->rejected) == rejected ? CXI_RC_OK : header->return_code;
	err = return_code_errno(*verdict);
out:
	cxiv_unlock(&rq->lock);
	return err;
}

/* Checks that a region can be attached to a QP. Returns 0 or an errno value. */
static int check_objects(struct ibv_qp *qp, struct ibv_mr *mr)
{
	if (!cxiv_is_ours(qp->context) || !cxiv_is_ours(mr->context) || !to_cxiv_mr(mr)->attr.key)
		return EOPNOTSUPP;
	if (!to_cxiv_qp(qp)->pte.recv_cq || qp->context->device != mr->context->device)
		return EINVAL;
	return 0;
}

int cxidv_attach_mr(struct ibv_qp *qp, struct ibv_mr *ibmr, unsigned int access, uint32_t *verdict)
{
	struct cxiv_pte *pte = &to_cxiv_qp(qp)->pte;
	struct cxiv_mr *mr = to_cxiv_mr(ibmr);
	uint32_t ignored;
	struct cxiv_words w;
	uint16_t ops;
	int err;

	verdict = verdict ? verdict : &ignored;
	*verdict = 0;

	err = check_objects(qp, ibmr);
	if (err)
		return err;

	/* An entry allows atomics by allowing both directions. */
	if (!access || !check_comp_mask(access, READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC) ||
	    (access & IBV_ACCESS_REMOTE_ATOMIC && (access & READ_WRITE) != READ_WRITE))
		return EINVAL;

	ops = (access & IBV_ACCESS_REMOTE_WRITE ? CXI_LE_OP_PUT : 0) |
	      (access & IBV_ACCESS_REMOTE_READ ? CXI_LE_OP_GET : 0);
	err = cxiv_encode_region(&w, pte->index, mr->attr.key, mr->attr.wire_key, ops,
				 (struct cxiv_buffer){
					 .lkey64 = mr->attr.lkey64,
					 .start = mr->attr.device_addr,
					 .length = ibmr->length,
				 });
	if (err)
		return err;

	cxiv_set(&w, cxi_target_cmd, flags, REGION_FLAGS);
	cxiv_set(&w, cxi_target_cmd, base, mr->iova);
	return execute_command(&pte->rq, &w, verdict);
}

int cxidv_detach_mr(struct ibv_qp *qp, struct ibv_mr *ibmr, uint32_t *verdict)
{
	struct cxiv_pte *pte = &to_cxiv_qp(qp)->pte;
	struct cxiv_mr *mr = to_cxiv_mr(ibmr);
	uint32_t ignored;
	struct cxiv_words w;
	int err;

	verdict = verdict ? verdict : &ignored;
	*verdict = 0;

	err = check_objects(qp, ibmr);
	if (err)
		return err;

	/* Many keys share a buffer_id; the match bits tell them apart. */
	cxiv_encode_unlink(&w, pte->index, mr->attr.key);
	cxiv_set(&w, cxi_target_cmd, match_bits, mr->attr.wire_key);
	return execute_command(&pte->rq, &w, verdict);
}
