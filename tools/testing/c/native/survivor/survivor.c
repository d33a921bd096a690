// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Keeps checked traffic going both ways between NICs 0 and 1, and prints "running".
 * A line of input says that NIC 0 was taken away meanwhile, and is back.
 */

#include "request.h"

#define WINDOW	4
#define LENGTH	20000
#define SEED	3
/* The data that is sent, where the other end's puts land, and where this end's gets do. */
#define SOURCE	0
#define PUTS	(8 * PAGE)
#define GETS	(16 * PAGE)

struct side {
	struct endpoint *ep;
	struct pte portal;
	struct cxi_ct *ct;
	unsigned long sent, succeeded, failed;
};

static struct side side_open(unsigned int device)
{
	struct side s = { endpoint_open(device, DEFAULT_SERVICE, DEFAULT_VNI) };
	struct target_command le;

	s.portal = portal_open(s.ep, 0, PTE_MATCHING);
	s.ct = counter_open(s.ep);
	le = entry(s.ep, s.portal, 0, BUFFER_SIZE, LE_PUT | LE_GET | LE_SUCCESS_DISABLE);
	LINK(s.ep, le);
	fill(s.ep->buf + SOURCE, LENGTH, SEED);
	return s;
}

static unsigned long outstanding(const struct side *s)
{
	return s->sent - s->succeeded - s->failed;
}

static void send_one(struct side *s, const struct side *peer)
{
	struct dma_command request = s->sent++ % 2 ?
		request_to(s->ep, peer->portal, OP_GET, GETS, SOURCE, LENGTH) :
		request_to(s->ep, peer->portal, OP_PUT, SOURCE, PUTS, LENGTH);

	request.flags |= CT_ACK;
	request.ct = s->ct->ctn;
	send_request(s->ep, &request, FULL_DMA);
	s->ct->doorbell[CT_ADD_SUCCESS] = 1;
}

static void take_events(struct side *s, const struct side *peer)
{
	union event event;

	while (poll_event(s->ep->eq, &event)) {
		if (event.initiator.return_code != RC_OK) {
			s->failed++;
			continue;
		}
		s->succeeded++;
		CHECK_FILLED(event.initiator.type == EVENT_ACK ? peer->ep->buf + PUTS :
			     s->ep->buf + GETS, LENGTH, SEED);
	}
}

static void exchange(struct side sides[2])
{
	for (int i = 0; i < 2; i++) {
		take_events(&sides[i], &sides[!i]);
		while (outstanding(&sides[i]) < WINDOW && !sides[i].failed)
			send_one(&sides[i], &sides[!i]);
	}
}

TEST(loses_its_device)
{
	struct side sides[] = { side_open(0), side_open(1) }, *lost = sides, *peer = sides + 1;
	struct cxil_wait_obj *wait;
	struct cxil_lni *lni;

	CHECK_CXI(cxil_alloc_wait_obj(lost->ep->lni, &wait));
	POLL_UNTIL((exchange(sides), lost->succeeded > 10 && peer->succeeded > 10));
	CHECK_EQ(lost->failed + peer->failed, 0);
	puts("running");
	fflush(stdout);
	while (!readable(STDIN_FILENO, 2))
		exchange(sides);

	/* The file stays dead, its pages can still be touched, and nothing reaches its memory. */
	CHECK_ERR(-cxil_alloc_lni(lost->ep->dev, &lni, DEFAULT_SERVICE), EIO);
	take_events(lost, peer);
	take_events(peer, lost);
	memset(lost->ep->buf + PUTS, 0, BUFFER_SIZE - PUTS);
	send_one(lost, peer);
	send_one(peer, lost);
	send_one(peer, lost);

	/* Each of the peer's requests ends. */
	POLL_UNTIL((take_events(peer, lost), !outstanding(peer)));
	CHECK(peer->failed >= 2);
	CHECK_BYTES(lost->ep->buf + PUTS, BUFFER_SIZE - PUTS, 0);
	cxil_destroy_wait_obj(wait);

	/* With the old file still open, a new one works. */
	*lost = side_open(0);
	peer->sent = peer->succeeded = peer->failed = 0;
	POLL_UNTIL((exchange(sides), lost->succeeded > 10 && peer->succeeded > 10));
	CHECK_EQ(lost->failed + peer->failed, 0);
}
