// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Puts and gets in each form: their data, the bytes around it, and their events at both ends. */

#include "request.h"

/* The entry starts off a page boundary, and data has untouched bytes on either side. */
#define ENTRY_OFFSET	100
#define GUARD		64
#define UNTOUCHED	0xa5
/* It needs both the DFA and the index extension. */
#define INDEX		203

/* Either side of a word, of Cassini's MTU, and of the model's MTU and a page. */
static const uint32_t lengths[] = {
	0, 1, 7, 8, 9, 255, 2047, 2048, 2049, 4095, 4096, 4097, 12289, 65536, 200003,
};

struct link {
	struct endpoint *from, *to;
	struct pte portal;
	struct target_command entry;
};

static struct link link_open(uint64_t options)
{
	struct link l;

	endpoints_open(&l.from, &l.to);
	l.portal = portal_open(l.to, INDEX, options);
	l.entry = entry(l.to, l.portal, ENTRY_OFFSET, BUFFER_SIZE - ENTRY_OFFSET, LE_PUT | LE_GET);
	LINK(l.to, l.entry);
	return l;
}

static void transfer(struct link *l, enum cmd_op opcode, enum format form, uint32_t length,
		     enum request_flags set, enum request_flags clear)
{
	size_t local = GUARD + random_below(PAGE);
	size_t remote = form == SMALL_MESSAGE ? 0 : random_below(PAGE);
	struct dma_command request = request_to(l->from, l->portal, opcode, local, remote, length);
	uint8_t *here = l->from->buf + local, *there = l->to->buf + ENTRY_OFFSET + remote;
	uint8_t *source = opcode == OP_GET ? there : here, *sink = opcode == OP_GET ? here : there;
	uint32_t seed = random_word();

	test_note("%u bytes from offset %zu to %zu, flags %#x", length, local, remote, set);
	request.flags = (request.flags | set) & ~clear;
	fill(source, length, seed);
	memset(sink - GUARD, UNTOUCHED, length + 2 * GUARD);
	send_request(l->from, &request, form);

	if (opcode == OP_PUT && !(request.flags & SEND_DISABLE)) {
		struct initiator_event sent = completion(&request);

		sent.type = EVENT_SEND;
		EXPECT_INITIATOR(l->from->eq, sent);
	}
	EXPECT_INITIATOR(l->from->eq, completion(&request));
	if (!(set & RESTRICTED))
		EXPECT_TARGET(l->to->target_eq, arrival(l->from, &request, &l->entry));

	CHECK_FILLED(source, length, seed);
	CHECK_FILLED(sink, length, seed);
	CHECK_BYTES(sink - GUARD, GUARD, UNTOUCHED);
	CHECK_BYTES(sink + length, GUARD, UNTOUCHED);
}

static void link_is_quiet(struct link *l)
{
	EXPECT_NO_EVENT(l->from->eq);
	EXPECT_NO_EVENT(l->to->target_eq);
}

static void transfer_each_length(uint64_t options, enum cmd_op opcode, enum request_flags flags)
{
	struct link l = link_open(options);

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		transfer(&l, opcode, FULL_DMA, lengths[i], flags, 0);
		transfer(&l, opcode, FULL_DMA, lengths[i], flags, SEND_DISABLE);
	}
	link_is_quiet(&l);
}

TEST(dma_puts)
{
	transfer_each_length(PTE_MATCHING, OP_PUT, 0);
}

TEST(dma_gets)
{
	transfer_each_length(PTE_MATCHING, OP_GET, 0);
}

TEST(restricted_puts_and_gets)
{
	transfer_each_length(0, OP_PUT, RESTRICTED);
	transfer_each_length(0, OP_GET, RESTRICTED);
}

TEST(small_messages)
{
	struct link l = link_open(PTE_MATCHING);

	for (uint32_t length = 0; length <= MAX_UNRESTRICTED_IDC; length++)
		transfer(&l, OP_PUT, SMALL_MESSAGE, length, 0, 0);
	link_is_quiet(&l);
}

TEST(immediate_data_puts)
{
	struct link l = link_open(0);

	for (uint32_t length = 0; length <= MAX_RESTRICTED_IDC; length++)
		transfer(&l, OP_PUT, IMMEDIATE, length, RESTRICTED, 0);
	for (uint32_t length = 0; length <= MAX_UNRESTRICTED_IDC; length += 8)
		transfer(&l, OP_PUT, IMMEDIATE, length, 0, 0);
	link_is_quiet(&l);
}

/* They have no user pointer, so programs count them in place of taking their events. */
TEST(no_match_puts_and_gets)
{
	struct link l = link_open(0);
	struct cxi_ct *ct = counter_open(l.from);
	uint64_t done = 0;

	for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
		uint32_t length = lengths[i / 2];
		bool get = i % 2;
		struct dma_command request =
			request_to(l.from, l.portal, get ? OP_GET : OP_PUT, 3, 5, length);
		uint8_t *here = l.from->buf + 3, *there = l.to->buf + ENTRY_OFFSET + 5;

		test_note("%s of %u bytes", get ? "a get" : "a put", length);
		fill(get ? there : here, length, i);
		request.flags |= SUCCESS_DISABLE | (get ? CT_REPLY : CT_ACK);
		request.ct = ct->ctn;
		send_request(l.from, &request, NO_MATCH);
		done++;
		POLL_UNTIL(counter_read(l.from, ct) == done);
		CHECK_FILLED(get ? here : there, length, i);
		CHECK_BYTES((get ? here : there) + length, GUARD, 0);
	}
	link_is_quiet(&l);
}

TEST(a_transfer_of_many_megabytes)
{
	size_t length = (6 << 20) + 11;
	uint8_t *source = pages(length), *middle = pages(length), *sink = pages(length);
	struct endpoint *a, *b;
	struct target_command le;
	struct pte portal;
	struct cxi_md *md;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, PTE_MATCHING);
	md = map(b, middle, length, READ_WRITE);
	le = entry(b, portal, 0, length, LE_PUT | LE_GET);
	le.start = iova(md, middle);
	le.lac = md->lac;
	LINK(b, le);
	fill(source, length, 1);

	for (enum cmd_op opcode = OP_PUT; opcode <= OP_GET; opcode++) {
		struct dma_command request = request_to(a, portal, opcode, 0, 0, length);
		uint8_t *local = opcode == OP_PUT ? source : sink;

		md = map(a, local, length, READ_WRITE);
		request.local_addr = iova(md, local);
		request.flags = md->lac | SEND_DISABLE;
		send_request(a, &request, FULL_DMA);
		EXPECT_INITIATOR(a->eq, completion(&request));
		EXPECT_TARGET(b->target_eq, arrival(a, &request, &le));
	}
	CHECK_FILLED(middle, length, 1);
	CHECK_FILLED(sink, length, 1);
}

TEST(success_events_can_be_disabled)
{
	struct endpoint *a, *b;
	struct dma_command quiet, last;
	struct target_command le;
	struct pte portal;

	endpoints_open(&a, &b);
	portal = portal_open(b, 0, PTE_MATCHING);
	le = entry(b, portal, 0, PAGE, LE_PUT | LE_LINK_DISABLE | LE_SUCCESS_DISABLE);
	submit_entry(b, OP_APPEND, le);
	POLL_UNTIL(queue_is_empty(b->tgq));

	fill(a->buf, 200, 1);
	quiet = request_to(a, portal, OP_PUT, 0, 0, 100);
	quiet.flags |= SUCCESS_DISABLE;
	last = request_to(a, portal, OP_PUT, 100, 100, 100);
	send_request(a, &quiet, FULL_DMA);
	send_request(a, &last, FULL_DMA);
	EXPECT_INITIATOR(a->eq, completion(&last));
	CHECK_FILLED(b->buf, 200, 1);
	EXPECT_NO_EVENT(b->target_eq);
}
