// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Commands that a program writes itself: Cassini's base formats, and what the device refuses. */

#include "raw.h"

static struct cxi_dma_cmd base_command(const struct raw *raw, uint8_t command, struct ibv_mr *mr,
				       uint32_t length)
{
	return (struct cxi_dma_cmd){
		.command = command,
		.local_addr = mr_keys(mr).device_addr,
		.request_len = length,
		.eq = raw->qp.send_eq,
		.user_ptr = 0x1122334455667788,
	};
}

TEST(base_format_receive)
{
	struct cxi_target_event received;
	struct cxi_initiator_event sent;
	struct cxi_target_cmd le;
	struct cxi_dma_cmd put;
	struct raw ra, rb;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	ra = raw_open(a);
	rb = raw_open(b);
	fill(a->buf, 5000, 1);

	le = raw_receive(&rb, b->mr);
	CHECK_EQ(raw_target(&rb, &le), CXI_RC_OK);
	put = base_command(&ra, CXI_CMD_PUT, a->mr, 5000);
	sent = raw_transmit(&ra, &put, 1);
	CHECK_EQ(sent.return_code, CXI_RC_OK);
	CHECK_EQ(sent.user_ptr, put.user_ptr);

	received = raw_event(&rb).target;
	CHECK_EQ(received.return_code, CXI_RC_OK);
	CHECK_EQ(received.mlength, 5000);
	CHECK_EQ(received.vni, rb.qp.vni);
	CHECK_FILLED(b->buf, 5000, 1);
	CHECK_BYTES(b->buf + 5000, PAGE, 0);
}

TEST(base_format_region_and_unlink)
{
	struct cxidv_mr_init_attr attr = {
		.comp_mask = CXIDV_MR_INIT_ATTR_KEY,
		.addr = pages(PAGE),
		.length = PAGE,
		.access = ALL_ACCESS,
		.flags = CXIDV_MR_DETACHED,
		.key = CXI_KEY_MAX,
	};
	struct cxi_target_cmd le;
	struct cxi_dma_cmd cmd;
	struct raw ra, rb;
	struct end *a, *b;

	pair_open(&a, &b, (struct options){});
	ra = raw_open(a);
	rb = raw_open(b);
	le = raw_region(&rb, MUST(cxidv_reg_mr(b->pd, &attr)));
	CHECK_EQ(raw_target(&rb, &le), CXI_RC_OK);

	fill(a->buf, 100, 2);
	cmd = base_command(&ra, CXI_CMD_PUT, a->mr, 100);
	cmd.match_bits = attr.key << CXI_KEY_SHIFT;
	cmd.remote_offset = 24;
	CHECK_EQ(raw_transmit(&ra, &cmd, 1).return_code, CXI_RC_OK);
	CHECK_BYTES(attr.addr, 24, 0);
	CHECK_FILLED(attr.addr + 24, 100, 2);

	cmd.command = CXI_CMD_GET;
	cmd.local_addr += PAGE;
	CHECK_EQ(raw_transmit(&ra, &cmd, 1).return_code, CXI_RC_OK);
	CHECK_FILLED(a->buf + PAGE, 100, 2);

	le = (struct cxi_target_cmd){
		.command = CXI_CMD_UNLINK,
		.pte = le.pte,
		.buffer_id = le.buffer_id,
	};
	CHECK_EQ(raw_target(&rb, &le), CXI_RC_OK);
	CHECK_EQ(raw_target(&rb, &le), CXI_RC_ENTRY_NOT_FOUND);
	CHECK_EQ(raw_transmit(&ra, &cmd, 1).status, IBV_WC_REM_ACCESS_ERR);
}

TEST(unknown_and_kernel_only_commands_fail)
{
	static const uint8_t commands[] = { 0x35, 0xf5, 0x77, CXI_CMD_APPEND, CXI_CMD_REGISTER };

	for (size_t i = 0; i < COUNT_OF(commands); i++) {
		struct cxi_initiator_event event;
		struct cxi_dma_cmd cmd;
		struct end *a, *b;
		struct raw raw;

		test_note("command %#x", commands[i]);
		pair_open(&a, &b, (struct options){});
		raw = raw_open(a);
		cmd = base_command(&raw, commands[i], a->mr, 8);
		cmd.flags = CXI_DMA_SUCCESS_DISABLE;

		event = raw_transmit(&raw, &cmd, 1);
		CHECK_EQ(event.user_ptr, cmd.user_ptr);
		CHECK(event.status == IBV_WC_LOC_QP_OP_ERR ||
		      (commands[i] == CXI_CMD_REGISTER && event.status == IBV_WC_MW_BIND_ERR));
		CHECK_EQ(qp_state(a->qp), IBV_QPS_ERR);
		CHECK_EQ(qp_state(b->qp), IBV_QPS_RTS);
	}
}

TEST(a_wild_write_pointer_is_a_fatal_qp_event)
{
	struct cxi_cmdq_header *header;
	struct end *a, *b;
	struct raw raw;

	pair_open(&a, &b, (struct options){});
	raw = raw_open(a);
	header = raw.qp.txq.buf;
	header->wr_ptr = raw.qp.txq.slots;
	raw_ring_bell(&raw.qp.doorbell, raw.qp.txq.bell);

	EXPECT_EVENT(a->context, IBV_EVENT_QP_FATAL, a->qp);
	CHECK_EQ(qp_state(a->qp), IBV_QPS_ERR);
	end_close(a);
}
