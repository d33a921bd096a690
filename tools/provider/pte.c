// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A context's table of PTEs, through which events find their QP or SRQ. */

#include "cxiverbs.h"

/* Takes a PTE off one of a CQ's lists, and drops its unread events. cq may be NULL. */
static void unlink_from_cq(struct cxiv_cq *cq, struct cxiv_pte *pte, struct list_node *node)
{
	if (!cq)
		return;

	cxiv_lock(&cq->lock);
	cxiv_cq_purge(cq, pte);
	list_del(node);
	cxiv_unlock(&cq->lock);
}

/* Adds a PTE to a CQ's list of senders or of receivers. */
static void link_to_cq(struct cxiv_cq *cq, struct list_head *list, struct list_node *node)
{
	cxiv_lock(&cq->lock);
	list_add_tail(list, node);
	cxiv_unlock(&cq->lock);
}

/* Removes a PTE from its CQs and from the context's table, so that no poller can reach it. */
static void unlink_pte(struct cxiv_context *ctx, struct cxiv_pte *pte)
{
	unlink_from_cq(pte->send_cq, pte, &pte->sender);
	unlink_from_cq(pte->recv_cq, pte, &pte->receiver);
	cxiv_write(ctx->ptes[pte->index], NULL);
}

/* Enters a new QP or SRQ in the context's table of PTEs at index, and in its CQs' lists. */
int cxiv_pte_add(struct cxiv_context *ctx, struct cxiv_pte *pte, uint32_t index)
{
	if (index >= ctx->info.max_ptes)
		return EIO;

	pte->index = index;
	pthread_mutex_lock(&ctx->pte_mutex);

	/*
	 * The kernel can reuse an index while its last owner's destruction still
	 * waits for events to be acknowledged, perhaps by this very thread.
	 */
	if (ctx->ptes[index])
		unlink_pte(ctx, ctx->ptes[index]);

	cxiv_write(ctx->ptes[index], pte);
	if (pte->send_cq)
		link_to_cq(pte->send_cq, &pte->send_cq->senders, &pte->sender);
	if (pte->recv_cq)
		link_to_cq(pte->recv_cq, &pte->recv_cq->receivers, &pte->receiver);

	pthread_mutex_unlock(&ctx->pte_mutex);
	return 0;
}

/* Forgets a PTE that the kernel has destroyed, and its unread events. */
void cxiv_pte_remove(struct cxiv_context *ctx, struct cxiv_pte *pte)
{
	pthread_mutex_lock(&ctx->pte_mutex);
	if (ctx->ptes[pte->index] == pte)
		unlink_pte(ctx, pte);
	pthread_mutex_unlock(&ctx->pte_mutex);
}

/* Forgets the requests and unread events of a QP that the device has reset. */
void cxiv_pte_reset(struct cxiv_pte *pte)
{
	if (pte->send_cq) {
		cxiv_lock(&pte->send_cq->lock);
		cxiv_cq_purge(pte->send_cq, pte);
		cxiv_write(pte->sq->tail, cxiv_read(pte->sq->head));
		cxiv_unlock(&pte->send_cq->lock);
	}

	if (pte->recv_cq) {
		cxiv_lock(&pte->recv_cq->lock);
		cxiv_cq_purge(pte->recv_cq, pte);
		cxiv_rq_reset(&pte->rq);
		cxiv_unlock(&pte->recv_cq->lock);
	}
}
