// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Which entry a message finds, where in it the data goes, and unexpected messages. */

#include "request.h"

#define ONCE	(LE_PUT | LE_USE_ONCE | LE_UNLINK_DISABLE)
#define LENGTH	96

static struct endpoint *a, *b;
static struct pte portal;

static void open_portal(void)
{
	endpoints_open(&a, &b);
	portal = portal_open(b, 40, PTE_MATCHING);
}

/* An entry that has the page with this number. */
static struct target_command page_entry(size_t page, enum entry_flags flags, uint64_t match_bits,
					uint64_t ignore_bits)
{
	struct target_command le = entry(b, portal, page * PAGE, PAGE, flags);

	le.match_bits = match_bits;
	le.ignore_bits = ignore_bits;
	return le;
}

static uint8_t *memory_at(uint64_t address)
{
	return b->buf + (address - b->md->iova);
}

/* Its data is the pattern of its header data. */
static struct dma_command message(uint64_t match_bits, uint32_t length)
{
	struct dma_command put = request_to(a, portal, OP_PUT, 0, 0, length);

	put.match_bits = match_bits;
	fill(a->buf, length, put.header_data);
	return put;
}

/* Sends a message, which must land at an offset in an entry. Returns the target's event. */
static struct target_event lands(struct dma_command put, enum format form,
				 const struct target_command *le, size_t offset, bool unlinks)
{
	struct initiator_event ack = completion(&put);
	struct target_event event = arrival(a, &put, le);

	test_note("match bits %#lx, for entry %#x", put.match_bits, le->buffer_id);
	ack.ptl_list = le->ptl_list;
	event.start = le->start + offset;
	event.auto_unlinked = unlinks;
	send_request(a, &put, form);
	EXPECT_INITIATOR(a->eq, ack);
	EXPECT_TARGET(b->target_eq, event);
	CHECK_FILLED(memory_at(event.start), put.request_len, put.header_data);
	return event;
}

static void finds_nothing(struct dma_command put)
{
	test_note("match bits %#lx, for no entry", put.match_bits);
	send_request(a, &put, FULL_DMA);
	EXPECT_INITIATOR(a->eq, refusal(&put, RC_ENTRY_NOT_FOUND));
	CHECK_EQ(wait_event(b->target_eq).target.return_code, RC_ENTRY_NOT_FOUND);
}

TEST(each_match_bit_counts_unless_it_is_ignored)
{
	const uint64_t bits = 0x0123456789abcdef;

	open_portal();
	for (int i = 0; i < 64; i++) {
		uint64_t bit = 1ULL << i;
		struct target_command exact = page_entry(0, ONCE, bits, 0);
		struct target_command loose = page_entry(1, ONCE, bits, bit);
		enum format form = i % 2 ? SMALL_MESSAGE : FULL_DMA;

		LINK(b, exact);
		LINK(b, loose);
		finds_nothing(message(bits ^ 1ULL << (i + 1) % 64, LENGTH));
		lands(message(bits ^ bit, LENGTH), form, &loose, 0, true);
		lands(message(bits, LENGTH), form, &exact, 0, true);
	}
}

TEST(the_oldest_entry_that_matches_is_taken)
{
	struct target_command les[4];

	open_portal();
	for (size_t i = 0; i < COUNT_OF(les); i++) {
		les[i] = i == 2 ? page_entry(i, ONCE, 0, UINT64_MAX) : page_entry(i, ONCE, 5 + i % 2, 0);
		LINK(b, les[i]);
	}
	lands(message(6, LENGTH), FULL_DMA, &les[1], 0, true);
	lands(message(6, LENGTH), FULL_DMA, &les[2], 0, true);
	lands(message(6, LENGTH), FULL_DMA, &les[3], 0, true);
	finds_nothing(message(6, LENGTH));
	lands(message(5, LENGTH), FULL_DMA, &les[0], 0, true);
}

TEST(match_ids_select_the_sender)
{
	const uint32_t pid = 300U << 23, nid = 0x12345, any_pid = 511U << 23, any_nid = ~any_pid;
	const struct {
		uint32_t match_id, accepted, refused;
	} cases[] = {
		{ pid | nid, pid | nid, pid | (nid + 1) },
		{ pid | nid, pid | nid, 2 * pid | nid },
		{ any_pid | nid, 2 * pid | nid, pid | (nid + 1) },
		{ pid | any_nid, pid | (nid + 1), 2 * pid | nid },
	};

	open_portal();
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct target_command le = page_entry(0, ONCE, 0, UINT64_MAX);
		struct dma_command put = message(i, LENGTH);

		le.match_id = cases[i].match_id;
		LINK(b, le);
		put.initiator = cases[i].refused;
		finds_nothing(put);
		put.initiator = cases[i].accepted;
		lands(put, i % 2 ? SMALL_MESSAGE : FULL_DMA, &le, 0, true);
	}
}

TEST(entries_are_unlinked)
{
	struct target_command first, second, once;
	struct dma_command put;

	open_portal();
	first = page_entry(0, LE_PUT, 1, 0);
	second = page_entry(1, LE_PUT, 1, 0);
	LINK(b, first);
	LINK(b, second);
	lands(message(1, LENGTH), FULL_DMA, &first, 0, false);
	lands(message(1, LENGTH), FULL_DMA, &first, 0, false);
	submit_entry(b, OP_UNLINK, first);
	EXPECT_ENTRY(b->target_eq, EVENT_UNLINK, &first, RC_OK);
	submit_entry(b, OP_UNLINK, first);
	EXPECT_ENTRY(b->target_eq, EVENT_UNLINK, &first, RC_ENTRY_NOT_FOUND);
	lands(message(1, LENGTH), FULL_DMA, &second, 0, false);

	/* libcxi's own tests expect an entry's UNLINK before the PUT that caused it. */
	once = page_entry(2, LE_PUT | LE_USE_ONCE, 2, 0);
	LINK(b, once);
	put = message(2, LENGTH);
	send_request(a, &put, FULL_DMA);
	EXPECT_INITIATOR(a->eq, completion(&put));
	EXPECT_ENTRY(b->target_eq, EVENT_UNLINK, &once, RC_OK);
	EXPECT_TARGET(b->target_eq, arrival(a, &put, &once));
	finds_nothing(message(2, LENGTH));
}

TEST(a_message_is_truncated_to_its_entry)
{
	const size_t room = 5000, offsets[] = { 0, 1000, room };
	struct target_command le;

	open_portal();
	le = entry(b, portal, 0, room, LE_PUT | LE_GET | LE_USE_ONCE | LE_UNLINK_DISABLE);
	for (size_t i = 0; i < 2 * COUNT_OF(offsets); i++) {
		size_t offset = offsets[i / 2], moved = room - offset;
		bool get = i % 2;
		struct dma_command request =
			request_to(a, portal, get ? OP_GET : OP_PUT, 0, offset, 3 * room);
		struct initiator_event done = completion(&request);
		struct target_event event = arrival(a, &request, &le);
		uint8_t *sink = get ? a->buf : b->buf + offset;

		test_note("%s at offset %zu", get ? "a get" : "a put", offset);
		fill(get ? b->buf + offset : a->buf, 3 * room, i);
		memset(sink, 0, 3 * room);
		done.mlength = event.mlength = moved;
		LINK(b, le);
		send_request(a, &request, FULL_DMA);
		EXPECT_INITIATOR(a->eq, done);
		EXPECT_TARGET(b->target_eq, event);
		CHECK_FILLED(sink, moved, i);
		CHECK_BYTES(sink + moved, 3 * room - moved, 0);
	}
}

TEST(locally_managed_offsets_pack_messages_until_too_little_is_free)
{
	const uint32_t length = 1001;
	struct target_command le;

	open_portal();
	le = page_entry(0, LE_PUT | LE_MANAGE_LOCAL | LE_UNLINK_DISABLE, 0, UINT64_MAX);
	le.min_free = PAGE - 2 * length;
	LINK(b, le);
	for (int i = 0; i < 3; i++) {
		struct dma_command put = message(i, length);

		put.remote_offset = 77;
		lands(put, FULL_DMA, &le, i * length, i == 2);
	}
	finds_nothing(message(3, length));
}

/* Appends an entry, which must take the header of the unexpected message that gave this event. */
static void claims(struct target_command le, struct target_event event)
{
	test_note("claiming match bits %#lx", event.match_bits);
	event.type = EVENT_PUT_OVERFLOW;
	event.buffer_id = le.buffer_id;
	event.ptl_list = PRIORITY_LIST;
	event.auto_unlinked = 1;
	submit_entry(b, OP_APPEND, le);
	EXPECT_TARGET(b->target_eq, event);
	/* The data stays in the overflow buffer, for software to copy. */
	CHECK_FILLED(memory_at(event.start), event.mlength, event.header_data);
	CHECK_BYTES(memory_at(le.start), le.length, 0);
}

TEST(unexpected_messages_wait_in_the_overflow_list)
{
	const uint64_t tags[] = { 7, 8, 7, 9, 7 };
	struct target_event events[COUNT_OF(tags)];
	struct target_command overflow, expected;
	size_t used = 0;

	open_portal();
	overflow = entry(b, portal, 16 * PAGE, 16 * PAGE, LE_PUT | LE_MANAGE_LOCAL);
	overflow.ptl_list = OVERFLOW_LIST;
	expected = page_entry(1, ONCE, 1, 0);
	LINK(b, overflow);
	LINK(b, expected);

	/* The priority list comes first, though its entry is the younger. */
	lands(message(1, LENGTH), FULL_DMA, &expected, 0, true);
	for (size_t i = 0; i < COUNT_OF(tags); i++) {
		uint32_t length = i % 2 ? LENGTH : 1000 * i;

		events[i] = lands(message(tags[i], length), i % 2 ? SMALL_MESSAGE : FULL_DMA,
				  &overflow, used, false);
		used += length;
	}

	claims(page_entry(2, ONCE, 9, 0), events[3]);
	claims(page_entry(2, ONCE, 7, 0), events[0]);
	claims(page_entry(2, ONCE, 0, UINT64_MAX), events[1]);
	claims(page_entry(2, ONCE, 7, 0), events[2]);
	claims(page_entry(2, ONCE, 7, 0), events[4]);

	/* None of those entries was linked, and no header is left. */
	expected = page_entry(3, ONCE, 0, UINT64_MAX);
	LINK(b, expected);
	lands(message(7, LENGTH), FULL_DMA, &expected, 0, true);
	EXPECT_NO_EVENT(b->target_eq);
}
