// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The unreliable transports: route headers, Q_Keys, multicast and drops. */

#include "rig.h"

#define MULTICAST_LID	0xc001
#define MULTICAST_QPN	0xffffff

static const union ibv_gid group = { .raw = { 0xff, 0x12, [15] = 1 } };

static void set_global_path(struct end *a, union ibv_gid dgid, uint16_t dlid)
{
	struct ibv_ah_attr attr = {
		.grh = { .dgid = dgid, .flow_label = 0x12345, .hop_limit = 9, .traffic_class = 0x67 },
		.dlid = dlid,
		.sl = 5,
		.is_global = 1,
		.port_num = PORT,
	};

	a->ah = MUST(ibv_create_ah(a->pd, &attr));
}

static void send_datagram(struct end *a, uint32_t length, uint32_t seed)
{
	fill(a->buf, length, seed);
	post_op(a, IBV_WR_SEND, 0, 0, length);
	EXPECT(a->cq, 0, IBV_WC_SUCCESS);
}

TEST(a_route_header_leads_back_to_the_sender)
{
	struct ibv_grh *grh;
	struct end *a, *b;
	union ibv_gid gid;
	struct ibv_wc wc;

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UD });
	CHECK_OK(ibv_query_gid(a->context, PORT, 0, &gid));
	set_global_path(a, gid, b->self.lid);
	post_receive(b, 1, 0, PAGE);
	send_datagram(a, 100, 1);

	wc = EXPECT(b->cq, 1, IBV_WC_SUCCESS);
	CHECK(wc.wc_flags == IBV_WC_GRH && wc.sl == 5 && wc.byte_len == GRH_SIZE + 100);
	CHECK_FILLED(b->buf + GRH_SIZE, 100, 1);
	grh = (struct ibv_grh *)b->buf;
	CHECK_EQ(be32toh(grh->version_tclass_flow), 0x66712345);
	CHECK(grh->hop_limit == 9 && grh->next_hdr == 0x1b);
	CHECK(!memcmp(&grh->sgid, &gid, sizeof(gid)) && !memcmp(&grh->dgid, &gid, sizeof(gid)));

	b->ah = MUST(ibv_create_ah_from_wc(b->pd, &wc, grh, PORT));
	b->peer.qpn = wc.src_qp;
	post_receive(a, 2, PAGE, PAGE);
	send_datagram(b, 10, 2);
	EXPECT(a->cq, 2, IBV_WC_SUCCESS);
	CHECK_FILLED(a->buf + PAGE + GRH_SIZE, 10, 2);
}

TEST(datagrams_that_are_dropped)
{
	struct ibv_send_wr wr;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UD });
	send_datagram(a, 8, 1);

	post_receive(b, 1, 0, 100);
	wr = request(a, IBV_WR_SEND, 0, NULL, 0);
	wr.wr.ud.remote_qkey = QKEY + 1;
	RUN(a, &wr, IBV_WC_SUCCESS);
	EXPECT_NONE(b->cq);

	/* With its top bit set, a Q_Key stands for the QP's own. */
	wr.wr.ud.remote_qkey = 0x80000000;
	RUN(a, &wr, IBV_WC_SUCCESS);
	EXPECT(b->cq, 1, IBV_WC_SUCCESS);

	/* No sender can stop the QP. */
	post_receive(b, 2, 0, GRH_SIZE + 7);
	send_datagram(a, 8, 2);
	EXPECT(b->cq, 2, IBV_WC_LOC_LEN_ERR);
	CHECK_EQ(b->buf[GRH_SIZE + 7], 0);
	CHECK_EQ(qp_state(b->qp), IBV_QPS_RTS);
}

TEST(uc_drops_what_it_cannot_deliver)
{
	struct end *a, *b;

	pair_open(&a, &b, (struct options){ .type = IBV_QPT_UC });
	send_datagram(a, 8, 1);
	a->peer.rkey++;
	post_op(a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	EXPECT(a->cq, 1, IBV_WC_SUCCESS);
	CHECK_BYTES(b->buf, 8, 0);

	post_receive(b, 2, 0, 8);
	send_datagram(a, 8, 2);
	EXPECT(b->cq, 2, IBV_WC_SUCCESS);
	CHECK_FILLED(b->buf, 8, 2);
}

TEST(multicast_reaches_each_member_once)
{
	struct end *a = end_open((struct options){ .type = IBV_QPT_UD }), *ends[3];

	end_connect(a, (struct address){ .qpn = MULTICAST_QPN, .lid = a->self.lid });
	set_global_path(a, group, MULTICAST_LID);
	for (int i = 0; i < 3; i++) {
		ends[i] = end_open((struct options){ .type = IBV_QPT_UD });
		end_connect(ends[i], a->self);
		post_receive(ends[i], 1, 0, PAGE);
		post_receive(ends[i], 2, 0, PAGE);
	}
	CHECK_OK(ibv_attach_mcast(ends[0]->qp, &group, MULTICAST_LID));
	CHECK_OK(ibv_attach_mcast(ends[0]->qp, &group, MULTICAST_LID));
	CHECK_OK(ibv_attach_mcast(ends[1]->qp, &group, MULTICAST_LID));

	send_datagram(a, 50, 1);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(EXPECT(ends[i]->cq, 1, IBV_WC_SUCCESS).wc_flags, IBV_WC_GRH);
		CHECK_FILLED(ends[i]->buf + GRH_SIZE, 50, 1);
	}

	CHECK_ERR(ibv_destroy_qp(ends[0]->qp), EBUSY);
	CHECK_OK(ibv_detach_mcast(ends[0]->qp, &group, MULTICAST_LID));
	CHECK_ERR(ibv_detach_mcast(ends[0]->qp, &group, MULTICAST_LID), EINVAL);
	send_datagram(a, 50, 2);
	EXPECT(ends[1]->cq, 2, IBV_WC_SUCCESS);
	EXPECT_NONE(ends[0]->cq);
	EXPECT_NONE(ends[2]->cq);

	CHECK_ERR(ibv_attach_mcast(end_open((struct options){})->qp, &group, MULTICAST_LID), EINVAL);
}

TEST(an_empty_gid_is_no_source)
{
	struct ibv_ah_attr path = { .grh.sgid_index = 5, .is_global = 1, .port_num = PORT };
	struct end *a = end_open((struct options){});
	struct ibv_qp_attr attr;
	int mask;

	path.dlid = a->self.lid;
	CHECK_OK(ibv_query_gid(a->context, PORT, 0, &path.grh.dgid));
	CHECK_NULL(ibv_create_ah(a->pd, &path), ENODATA);

	qp_step(a->qp, IBV_QPS_INIT, a->self, false);
	mask = transition(a->qp, IBV_QPS_RTR, a->self, false, &attr);
	attr.ah_attr = path;
	CHECK(ibv_modify_qp(a->qp, &attr, mask));
	CHECK_EQ(qp_state(a->qp), IBV_QPS_INIT);
}
