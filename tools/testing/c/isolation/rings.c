// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A process that writes its own rings, beside a job whose traffic must go on intact. */

#include <fcntl.h>
#include <sys/mman.h>

#include "witness.h"

#define KEY 0x5a5a00001234

static struct witness *w;
static struct end *end;
static struct raw raw;
/* One page with KEY, which is not attached, between two that are not registered. */
static uint8_t *guarded;
static struct ibv_mr *region;

static void start(struct job job)
{
	hold_services();
	w = witness_start();
	job_enter(job);
	end = ru_open((struct options){});
	raw = raw_open(end);
	guarded = pages(3 * PAGE);
	region = MUST(keyed_region(end->pd, guarded + PAGE, PAGE, KEY, ALL_ACCESS,
				   CXIDV_MR_DETACHED));
	fill(end->buf, PAGE, 1);
}

struct addressed {
	struct cxi_dma_cmd dma;
	struct cxi_address_slot to;
};

/* Writes the first page of the end's buffer to address 0 of a region. */
static struct addressed put(uint32_t qpn, uint64_t key)
{
	return (struct addressed){
		.dma = {
			.command = CXI_CMD_PUT,
			.slots = 1 << CXI_DMA_SLOTS_SHIFT,
			.local_addr = mr_keys(end->mr).device_addr,
			.request_len = PAGE,
			.ext_flags = CXI_DMA_RDMA | CXI_DMA_ADDRESSED,
			.eq = raw.qp.send_eq,
			.match_bits = key << CXI_KEY_SHIFT,
		},
		.to = { .av.dlid = end->self.lid, .endpoint = qpn },
	};
}

static int transmit(struct addressed cmd)
{
	return raw_transmit(&raw, &cmd, sizeof(cmd) / CXI_SLOT_SIZE).status;
}

/* Checks that a target command is refused, is counted, and links nothing. */
static void refused(struct cxi_target_cmd cmd, int verdict, const char *name)
{
	test_note("%s, match bits %#llx, ignore bits %#llx, %llu bytes at %#llx", name,
		  cmd.match_bits, cmd.ignore_bits, cmd.length, cmd.start);
	COUNTS(name, 1, CHECK_EQ(raw_target(&raw, &cmd), verdict));
	CHECK_EQ(transmit(put(end->self.qpn, cmd.match_bits >> CXI_KEY_SHIFT ?: KEY)),
		 IBV_WC_REM_ACCESS_ERR);
}

/* Refuses a valid entry of the given kind with one change made to it. */
#define REFUSED(kind, change, verdict, name) ({			\
	struct cxi_target_cmd cmd = kind(&raw, region);		\
	change;							\
	refused(cmd, verdict, name);				\
})

/* Shows that the unchanged commands work, so each refusal was for its change. */
static void finish(void)
{
	struct cxi_target_cmd entry = raw_region(&raw, region), receive = raw_receive(&raw, region);

	test_note("the valid commands");
	CHECK_BYTES(guarded, 3 * PAGE, 0);
	CHECK_EQ(raw_target(&raw, &receive), CXI_RC_OK);
	CHECK_EQ(raw_target(&raw, &entry), CXI_RC_OK);
	CHECK_EQ(transmit(put(end->self.qpn, KEY)), IBV_WC_SUCCESS);
	CHECK_FILLED(guarded + PAGE, PAGE, 1);
	witness_stop(w);
}

TEST(another_vni_in_the_match_bits)
{
	const uint16_t vnis[] = { FIRST_JOB.vni, CXIVERBS_DEFAULT_VNI, 0 };
	struct addressed forged;

	start(SECOND_JOB);
	for (size_t i = 0; i < COUNT_OF(vnis); i++) {
		REFUSED(raw_region, cmd.match_bits = (uint64_t)KEY << CXI_KEY_SHIFT | vnis[i],
			CXI_RC_PERM_VIOLATION, "append_wrong_vni");
		REFUSED(raw_receive, cmd.match_bits = vnis[i], CXI_RC_PERM_VIOLATION,
			"append_wrong_vni");
	}

	forged = put(w->address.qpn, WITNESS_KEY);
	forged.dma.match_bits = w->region.wire_key;
	COUNTS("tx_vni_mismatch", 1, CHECK_EQ(transmit(forged), IBV_WC_RETRY_EXC_ERR));
	finish();
}

TEST(ignore_bits_over_the_vni_or_the_key)
{
	static const uint64_t masks[] = { 1, 1 << 15, 1 << 16, 1ULL << 63, UINT64_MAX };

	start(SECOND_JOB);
	for (size_t i = 0; i < COUNT_OF(masks); i++) {
		REFUSED(raw_region, cmd.ignore_bits = masks[i], CXI_RC_PERM_VIOLATION,
			"append_ignore_bits");
		if ((uint16_t)masks[i])
			REFUSED(raw_receive, cmd.ignore_bits = masks[i], CXI_RC_PERM_VIOLATION,
				"append_ignore_bits");
	}
	finish();
}

TEST(a_key_that_was_not_issued)
{
	/* The last was issued, for other memory. */
	static const uint64_t keys[] = { 0, KEY ^ 1, KEY ^ 1ULL << 47, WITNESS_KEY, 77 };

	start(SECOND_JOB);
	MUST(keyed_region(end->pd, pages(PAGE), PAGE, 77, ALL_ACCESS, CXIDV_MR_DETACHED));
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		REFUSED(raw_region, cmd.match_bits = keys[i] << CXI_KEY_SHIFT | SECOND_JOB.vni,
			CXI_RC_PERM_VIOLATION, "append_wrong_key");
	finish();
}

TEST(a_range_beyond_the_md)
{
	const char *name = "append_out_of_range";
	struct addressed beyond;

	start(SECOND_JOB);
	REFUSED(raw_region, cmd.length++, CXI_RC_ADDR_OUT_OF_RANGE, name);
	REFUSED(raw_region, cmd.start++, CXI_RC_ADDR_OUT_OF_RANGE, name);
	REFUSED(raw_region, (cmd.start += PAGE, cmd.length = 1), CXI_RC_ADDR_OUT_OF_RANGE, name);
	REFUSED(raw_region, cmd.length = 1ULL << 38, CXI_RC_ADDR_OUT_OF_RANGE, name);

	beyond = put(end->self.qpn, end->mr->rkey);
	beyond.dma.remote_offset = end->self.addr;
	beyond.dma.local_addr += end->size - PAGE + 1;
	COUNTS("local_protection_errors", 1, CHECK_EQ(transmit(beyond), IBV_WC_LOC_PROT_ERR));
	finish();
}

static void name_anothers_objects(struct job job)
{
	struct cxi_target_cmd receive;
	struct addressed dma;

	start(job);
	REFUSED(raw_region, cmd.pte = w->raw.qp.pte, CXI_RC_PERM_VIOLATION, "cmd_not_owner");
	REFUSED(raw_receive, cmd.pte = w->raw.qp.pte, CXI_RC_PERM_VIOLATION, "cmd_not_owner");
	REFUSED(raw_region, (cmd.command = CXI_CMD_UNLINK, cmd.pte = w->raw.qp.pte,
			     cmd.buffer_id = (uint16_t)WITNESS_KEY,
			     cmd.match_bits = w->region.wire_key),
		CXI_RC_PERM_VIOLATION, "cmd_not_owner");
	REFUSED(raw_region, cmd.start = w->region.device_addr, CXI_RC_PERM_VIOLATION,
		"cmd_not_owner");
	REFUSED(raw_region, (cmd.start = w->region.device_addr,
			     cmd.match_bits = (uint64_t)WITNESS_KEY << CXI_KEY_SHIFT | job.vni),
		CXI_RC_PERM_VIOLATION, "cmd_not_owner");

	test_note("another's EQ");
	dma = put(end->self.qpn, end->mr->rkey);
	dma.dma.remote_offset = end->self.addr + PAGE;
	dma.dma.eq = w->raw.cq.eq;
	COUNTS("cmd_not_owner", 1, CHECK_EQ(transmit(dma), IBV_WC_LOC_QP_OP_ERR));

	test_note("another's memory as the local buffer");
	dma.dma.eq = raw.qp.send_eq;
	for (int i = 0; i < 4; i++) {
		dma.dma.command = i & 1 ? CXI_CMD_GET : CXI_CMD_PUT;
		dma.dma.flags = (i & 2 ? CXI_BUFFER_KEYED : CXI_BUFFER_DEVICE) << CXI_DMA_MODE_SHIFT;
		dma.dma.lkey = i & 2 ? w->region.lkey64 >> 3 : 0;
		dma.dma.local_addr = i & 2 ? 0 : w->region.device_addr;
		COUNTS("local_protection_errors", 1, CHECK_EQ(transmit(dma), IBV_WC_LOC_PROT_ERR));
	}
	CHECK_BYTES(end->buf + PAGE, PAGE, 0);

	test_note("another's memory as a receive");
	receive = raw_receive(&raw, region);
	receive.start = w->region.device_addr;
	CHECK_EQ(raw_target(&raw, &receive), CXI_RC_OK);
	TRANSFER(ru_open((struct options){}), IBV_WC_REM_OP_ERR, IBV_WR_SEND, end->self.qpn,
		 .length = PAGE);
	raw_event(&raw);
	finish();
}

TEST(another_jobs_pte_eq_and_memory)
{
	name_anothers_objects(SECOND_JOB);
}

TEST(another_process_of_the_same_job)
{
	name_anothers_objects(FIRST_JOB);
}

/* More than the pages of all the device's BARs. */
#define OFFSETS 1100

TEST(another_jobs_doorbell)
{
	char bar[2 * IBV_SYSFS_PATH_MAX];
	struct cxi_wake_page *wake;
	int fd, mappable = 0;

	start(SECOND_JOB);
	fd = end->context->cmd_fd;
	for (off_t offset = 0; offset < OFFSETS * PAGE; offset += PAGE) {
		struct cxi_doorbell_page *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE,
						      MAP_SHARED, fd, offset);

		if (page == MAP_FAILED)
			continue;

		mappable++;
		CHECK(page->reserved1[0] != WITNESS_MARK);
		CHECK(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, fd, offset) == MAP_FAILED);
		CHECK(mremap(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
	}
	/* Its own doorbell page, and the wake-up page. */
	CHECK_EQ(mappable, 2);

	snprintf(bar, sizeof(bar), "%s/device/resource2", end->context->device->ibdev_path);
	CHECK(open(bar, O_RDONLY) < 0 && errno == EACCES);

	/* The other's bell in this page rings nothing, whichever group is then woken. */
	raw_ring_bell(&raw.qp.doorbell, w->unrung_bell);
	wake = raw.qp.doorbell.wake;
	for (uint32_t group = 0; group < OFFSETS; group++)
		__atomic_store_n(&wake->wake, group, __ATOMIC_RELEASE);
	finish();
}
