// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Checks the provider against reference bytes: the list entries and transmit
 * commands that it writes, and the completions that it makes of events. Its
 * queues are plain memory here. tools/testing/data/vectors.txt describes the files.
 */

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../cxiverbs.h"

#define MAX_COLUMNS	20
#define MAX_SLOTS	2
#define RING_SLOTS	8
#define WR_ID		0x1d1d1d1d1d1d1d1dULL

/* One line of a file of vectors, with the names of its columns. */
struct row {
	const char *file;
	unsigned int line;
	char *names[MAX_COLUMNS];
	char *values[MAX_COLUMNS];
};

static struct cxi_doorbell_page doorbell_page;

/* Returns the text in one of the row's columns. */
static const char *text(const struct row *row, const char *name)
{
	for (int i = 0; i < MAX_COLUMNS && row->names[i] && row->values[i]; i++)
		if (!strcmp(row->names[i], name))
			return row->values[i];
	errx(EXIT_FAILURE, "%s:%u has no %s", row->file, row->line, name);
}

/* Returns the number in one of the row's columns. */
static uint64_t number(const struct row *row, const char *name)
{
	return strtoull(text(row, name), NULL, 16);
}

static bool has_kind(const struct row *row, const char *kind)
{
	return !strcmp(text(row, "kind"), kind);
}

/* Ends the program unless the row's expected column is this text. */
static void expect_text(const struct row *row, const char *got)
{
	if (strcmp(got, text(row, "expected")))
		errx(EXIT_FAILURE, "%s:%u:\n%s, not\n%s", row->file, row->line, got,
		     text(row, "expected"));
}

/* Ends the program unless the row's expected column is the bytes of these slots. */
static void expect_slots(const struct row *row, const union cxiv_slot *slots, size_t count)
{
	char hex[2 * MAX_SLOTS * CXI_SLOT_SIZE + 1] = "";

	if (count > MAX_SLOTS)
		errx(EXIT_FAILURE, "%s:%u takes %zu slots", row->file, row->line, count);
	for (size_t i = 0; i < count * CXI_SLOT_SIZE; i++)
		snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)slots)[i]);
	expect_text(row, hex);
}

/* Ends the program unless the expression has the wanted value. */
#define EXPECT(row, got, wanted) expect_number(row, #got, got, wanted)

static void expect_number(const struct row *row, const char *what, uint64_t got, uint64_t wanted)
{
	if (got != wanted)
		errx(EXIT_FAILURE, "%s:%u: %s is %#llx, not %#llx", row->file, row->line, what,
		     (unsigned long long)got, (unsigned long long)wanted);
}

/* Encodes the row's list entry, over memory that is not zero. */
static void check_list_entry(const struct row *row)
{
	struct cxiv_buffer buffer = {
		number(row, "lkey64"), number(row, "start"), number(row, "length")
	};
	uint16_t pte = number(row, "pte"), vni = number(row, "vni");
	uint64_t key = number(row, "key");
	union cxiv_slot slot;
	struct cxiv_words w;
	int error = 0;

	memset(&slot, 0xff, sizeof(slot));
	memset(&w, 0xff, sizeof(w));
	if (has_kind(row, "recv"))
		cxiv_encode_receive(&w, pte, vni, buffer);
	else if (has_kind(row, "region"))
		error = cxiv_encode_region(&w, pte, key, vni, CXI_LE_OP_PUT | CXI_LE_OP_GET, buffer);
	else if (has_kind(row, "unlink"))
		cxiv_encode_unlink(&w, pte, key);
	else
		errx(EXIT_FAILURE, "%s:%u has an unknown kind", row->file, row->line);

	if (error) {
		expect_text(row, strerrorname_np(error));
		return;
	}
	cxiv_store(&slot, &w);
	expect_slots(row, &slot, 1);
}

/* Adds the row's request to the batch if it is a SEND. Returns whether it is. */
static bool build_send(struct ibv_qp_ex *qp, const struct row *row, struct ibv_sge sge)
{
	struct cxiv_ah ah = { .av.dlid = htole16(number(row, "dlid")) };
	__le64 data = htole64(number(row, "operand"));

	if (strncmp(text(row, "kind"), "send", strlen("send")))
		return false;

	if (has_kind(row, "send_imm"))
		ibv_wr_send_imm(qp, (__force __be32)htole32(number(row, "operand")));
	else if (has_kind(row, "send_inv"))
		ibv_wr_send_inv(qp, number(row, "operand"));
	else
		ibv_wr_send(qp);

	if (has_kind(row, "send_ud"))
		ibv_wr_set_ud_addr(qp, &ah.ibah, number(row, "qpn"), number(row, "qkey"));

	if (has_kind(row, "send_inline"))
		ibv_wr_set_inline_data(qp, &data, sizeof(data));
	else if (has_kind(row, "send_list"))
		ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ sge, sge });
	else
		ibv_wr_set_sge_list(qp, 1, &sge);
	return true;
}

/* Adds the row's request to the batch if it is a bind or an invalidation. Returns whether it is. */
static bool build_key_command(struct ibv_qp_ex *qp, const struct row *row, struct ibv_sge sge)
{
	struct ibv_mw mw = { .rkey = number(row, "key"), .type = IBV_MW_TYPE_2 };
	struct ibv_mr mr = { .lkey = sge.lkey };
	struct ibv_mw_bind_info info = { &mr, sge.addr, sge.length, number(row, "operand") };

	if (has_kind(row, "bind"))
		ibv_wr_bind_mw(qp, &mw, mw.rkey, &info);
	else if (has_kind(row, "invalidate"))
		ibv_wr_local_inv(qp, mw.rkey);
	else
		return false;
	return true;
}

/* Adds the row's request, which names a peer's memory, to the batch. */
static void build_rdma(struct ibv_qp_ex *qp, const struct row *row, struct ibv_sge sge)
{
	uint64_t addr = number(row, "remote_addr"), operand = number(row, "operand");
	__le64 data = htole64(operand);

	if (has_kind(row, "write") || has_kind(row, "write_imm64"))
		ibv_wr_rdma_write(qp, 0, addr);
	else if (has_kind(row, "read"))
		ibv_wr_rdma_read(qp, 0, addr);
	else if (has_kind(row, "compare_swap"))
		ibv_wr_atomic_cmp_swp(qp, 0, addr, number(row, "compare"), operand);
	else if (has_kind(row, "fetch_add"))
		ibv_wr_atomic_fetch_add(qp, 0, addr, operand);
	else if (has_kind(row, "atomic_write"))
		ibv_wr_atomic_write(qp, 0, addr, &data);
	else if (has_kind(row, "flush"))
		ibv_wr_flush(qp, 0, addr, sge.length, operand, IBV_FLUSH_RANGE);
	else
		errx(EXIT_FAILURE, "%s:%u has an unknown kind", row->file, row->line);

	cxidv_wr_set_key(qp, number(row, "key"));
	if (has_kind(row, "write_imm64"))
		cxidv_wr_set_imm64(qp, operand);
	if (!has_kind(row, "atomic_write") && !has_kind(row, "flush"))
		ibv_wr_set_sge_list(qp, 1, &sge);
}

/* Posts the row's request with the ibv_wr_* calls, and compares what is then on the ring. */
static void check_command(const struct row *row)
{
	struct ibv_sge sge = { number(row, "addr"), number(row, "length"), number(row, "lkey") };
	union cxiv_slot ring[RING_SLOTS] = {};
	struct cxiv_qp qp = {};
	struct ibv_qp_ex *qpx = &qp.vqp.qp_ex;
	struct cxiv_sq *sq = &qp.sq;
	uint64_t wr_id;

	*sq = (struct cxiv_sq){
		.head = number(row, "user_ptr"),
		.tail = number(row, "user_ptr"),
		.max_wr = 1,
		.wr_id = &wr_id,
		.opcodes = UINT32_MAX,
		.max_sge = CXI_MAX_SGE,
		.max_inline = CXI_MAX_INLINE,
		.eq = number(row, "eq"),
		.addressed = has_kind(row, "send_ud"),
		.txq = {
			.ring = { .base = ring, .end = ring + RING_SLOTS },
			.bell = doorbell_page.bell,
			.summary = doorbell_page.summary,
			.db.page = &doorbell_page,
		},
	};
	cxiv_lock_init(&sq->lock, true);
	sq->txq.ring.cmdq->wr_ptr = htole32(CXI_CMDQ_FIRST_SLOT);
	qp.pte.sq = sq;
	qp.vqp.qp.state = IBV_QPS_RTS;
	cxiv_qp_set_wr_ops(qpx);

	ibv_wr_start(qpx);
	qpx->wr_flags = number(row, "flags");
	if (!build_send(qpx, row, sge) && !build_key_command(qpx, row, sge))
		build_rdma(qpx, row, sge);
	EXPECT(row, ibv_wr_complete(qpx), 0);
	expect_slots(row, ring + CXI_CMDQ_FIRST_SLOT,
		     le32toh(sq->txq.ring.cmdq->wr_ptr) - CXI_CMDQ_FIRST_SLOT);
}

/* Compares what only a receive's completion has with the row. */
static void check_receive(const struct row *row, struct cxiv_cq *cq)
{
	uint64_t kind = number(row, "header_kind"), data = number(row, "header_data");
	bool imm = kind == CXI_HEADER_IMM32 || kind == CXI_HEADER_IMM64;
	struct ibv_cq_ex *cqx = &cq->vcq.cq_ex;

	EXPECT(row, ibv_wc_read_opcode(cqx),
	       number(row, "rdma") ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	EXPECT(row, ibv_wc_read_wc_flags(cqx),
	       imm * IBV_WC_WITH_IMM | (kind == CXI_HEADER_INVALIDATE) * IBV_WC_WITH_INV |
	       number(row, "grh") * IBV_WC_GRH);
	EXPECT(row, cxidv_wc_read_flags(cqx), (kind == CXI_HEADER_IMM64) * CXIDV_WC_WITH_IMM64);
	EXPECT(row, cxidv_wc_read_imm64(cqx), data);
	EXPECT(row, cxidv_wc_read_vni(cqx), number(row, "vni"));
	EXPECT(row, ibv_wc_read_slid(cqx), number(row, "slid"));
	EXPECT(row, ibv_wc_read_src_qp(cqx), number(row, "src_qp"));
	EXPECT(row, ibv_wc_read_sl(cqx), number(row, "sl"));
	EXPECT(row, cq->wc.pkey_index, number(row, "pkey_index"));
	if (kind == CXI_HEADER_INVALIDATE)
		EXPECT(row, ibv_wc_read_invalidated_rkey(cqx), data);
	else
		EXPECT(row, le32toh((__force __le32)ibv_wc_read_imm_data(cqx)), (uint32_t)data);
}

/* Puts the row's bytes on the event ring of a QP that waits for them, and polls. */
static void check_event(const struct row *row)
{
	static struct cxiv_receive receives[UINT16_MAX + 1];
	static struct cxiv_pte *ptes[UINT16_MAX + 1];
	uint64_t user_ptr = number(row, "user_ptr"), wr_id = WR_ID;
	struct cxiv_sq sq = { .tail = user_ptr, .head = user_ptr + 1, .wr_id = &wr_id };
	union cxiv_slot ring[RING_SLOTS] = {};
	uint16_t free_id;
	struct cxiv_pte pte = {
		.sq = &sq,
		.rq = { .mask = UINT16_MAX, .free_ids = &free_id, .receives = receives },
	};
	struct cxiv_cq cq = {
		.next = ring + CXI_EQ_FIRST_SLOT,
		.ring = { .base = ring, .end = ring + RING_SLOTS },
		.ptes = ptes,
		.max_ptes = UINT16_MAX + 1,
		.db.page = &doorbell_page,
	};
	struct ibv_cq_ex *cqx = &cq.vcq.cq_ex;

	for (size_t i = 0; i < CXI_SLOT_SIZE; i++)
		if (sscanf(text(row, "expected") + 2 * i, "%2hhx", (uint8_t *)cq.next + i) != 1)
			errx(EXIT_FAILURE, "%s:%u has no whole event", row->file, row->line);
	ptes[number(row, "pte")] = &pte;
	receives[number(row, "buffer_id")] = (struct cxiv_receive){ WR_ID, true };
	cxiv_lock_init(&cq.lock, true);
	cxiv_cq_set_poll_ops(cqx);

	EXPECT(row, ibv_start_poll(cqx, &(struct ibv_poll_cq_attr){}), 0);
	EXPECT(row, cqx->wr_id, WR_ID);
	EXPECT(row, cqx->status, number(row, "status"));
	EXPECT(row, ibv_wc_read_vendor_err(cqx), cqx->status ? number(row, "return_code") : 0);
	EXPECT(row, ibv_wc_read_byte_len(cqx), number(row, "length"));
	EXPECT(row, ibv_wc_read_qp_num(cqx), number(row, "qpn"));
	EXPECT(row, ibv_wc_read_completion_ts(cqx), number(row, "timestamp"));
	if (has_kind(row, "put"))
		check_receive(row, &cq);
	else
		EXPECT(row, ibv_wc_read_opcode(cqx), user_ptr >> CXIV_USER_PTR_OPCODE_SHIFT);
	ibv_end_poll(cqx);

	ptes[number(row, "pte")] = NULL;
	receives[number(row, "buffer_id")].posted = false;
}

/* Splits a line at its tabs, in place. Columns that it lacks are NULL. */
static void split(char *line, char *columns[MAX_COLUMNS])
{
	for (int i = 0; i < MAX_COLUMNS; i++)
		columns[i] = strtok(i ? NULL : line, "\t\n");
}

/* Calls check for each row of a file, and prints how many there were. */
static void check_file(const char *directory, const char *name, void (*check)(const struct row *))
{
	char path[PATH_MAX], heading[LINE_MAX], line[LINE_MAX];
	struct row row = { .file = name, .line = 1 };
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	file = fopen(path, "r");
	if (!file || !fgets(heading, sizeof(heading), file))
		errx(EXIT_FAILURE, "cannot read %s", path);

	split(heading, row.names);
	while (fgets(line, sizeof(line), file)) {
		row.line++;
		split(line, row.values);
		check(&row);
	}
	fclose(file);
	printf("%s: %u rows match\n", name, row.line - 1);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(EXIT_FAILURE, "give the directory of the vectors");

	doorbell_page.state = htole32(CXI_DOORBELL_POLLED);
	check_file(argv[1], "le-vectors.tsv", check_list_entry);
	check_file(argv[1], "command-vectors.tsv", check_command);
	check_file(argv[1], "event-vectors.tsv", check_event);
	return EXIT_SUCCESS;
}
