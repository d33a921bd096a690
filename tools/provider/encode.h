/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The encoder of commands. It composes each word in a register and writes all
 * eight, so nothing of a slot's earlier contents survives.
 */
#ifndef CXIV_ENCODE_H
#define CXIV_ENCODE_H

#include <endian.h>
#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#include <rdma/cxiverbs-hw.h>

#define CXIV_SLOT_WORDS		(CXI_SLOT_SIZE / sizeof(uint64_t))
#define CXIV_SGES_PER_SLOT	(CXI_SLOT_SIZE / sizeof(struct cxi_sge))

/* One 64-byte slot of a ring, in each of the formats that it can have. */
union cxiv_slot {
	__le64 word[CXIV_SLOT_WORDS];
	struct cxi_dma_cmd dma;
	struct cxi_address_slot address;
	struct cxi_sge sge[CXIV_SGES_PER_SLOT];
	struct cxi_initiator_event initiator;
	struct cxi_target_event target;
	struct cxi_tag_event tag;
};

/* A command in host order, while it is composed. */
struct cxiv_words {
	uint64_t word[CXIV_SLOT_WORDS];
};

/* Adds the bits of value to the field of that name in struct type. */
#define cxiv_set(words, type, field, value)					\
	((words)->word[offsetof(struct type, field) / sizeof(uint64_t)] |=	\
	 (uint64_t)(value) << (offsetof(struct type, field) % sizeof(uint64_t) * 8))

/* Writes a composed command to a slot, in little-endian order. */
static __always_inline void cxiv_store(union cxiv_slot *slot, const struct cxiv_words *w)
{
	slot->word[0] = htole64(w->word[0]);
	slot->word[1] = htole64(w->word[1]);
	slot->word[2] = htole64(w->word[2]);
	slot->word[3] = htole64(w->word[3]);
	slot->word[4] = htole64(w->word[4]);
	slot->word[5] = htole64(w->word[5]);
	slot->word[6] = htole64(w->word[6]);
	slot->word[7] = htole64(w->word[7]);
}

/* Gives the match bits of a remote key and a VNI. A key of more than 48 bits is refused. */
static __always_inline int cxiv_match_bits(uint64_t key, uint16_t vni, uint64_t *match_bits)
{
	if (key > CXI_KEY_MAX)
		return EOPNOTSUPP;

	*match_bits = key << CXI_KEY_SHIFT | vni;
	return 0;
}

/* A buffer as a list entry names it: an lkey with the LAC in its low bits, address and length. */
struct cxiv_buffer {
	uint64_t lkey64;
	uint64_t start;
	uint64_t length;
};

/* What follows gives Cassini's list entries, to which callers add flags and extensions. */

/* Composes an APPEND command, which adds a list entry to a PTE. */
static __always_inline void cxiv_encode_append(struct cxiv_words *w, uint16_t pte, uint16_t flags,
					       uint64_t match_bits, struct cxiv_buffer buffer)
{
	*w = (struct cxiv_words){};
	cxiv_set(w, cxi_target_cmd, command, CXI_CMD_APPEND);
	cxiv_set(w, cxi_target_cmd, pte, pte);
	cxiv_set(w, cxi_target_cmd, flags, flags);
	cxiv_set(w, cxi_target_cmd, lac, buffer.lkey64 & CXI_LAC_MASK);
	cxiv_set(w, cxi_target_cmd, start, buffer.start);
	cxiv_set(w, cxi_target_cmd, length, buffer.length);
	cxiv_set(w, cxi_target_cmd, match_id, CXI_MATCH_ID_ANY);
	cxiv_set(w, cxi_target_cmd, match_bits, match_bits);
}

/* Composes the APPEND of a receive: an entry with key 0 that one message uses up. */
static __always_inline void cxiv_encode_receive(struct cxiv_words *w, uint16_t pte, uint16_t vni,
						struct cxiv_buffer buffer)
{
	cxiv_encode_append(w, pte, CXI_LE_OP_PUT | CXI_LE_USE_ONCE, vni, buffer);
}

/* Composes the APPEND of a region. ops is CXI_LE_OP_PUT, CXI_LE_OP_GET or both. */
static __always_inline int cxiv_encode_region(struct cxiv_words *w, uint16_t pte, uint64_t key,
					      uint16_t vni, uint16_t ops, struct cxiv_buffer buffer)
{
	uint64_t match_bits;
	int err = cxiv_match_bits(key, vni, &match_bits);

	if (err)
		return err;

	cxiv_encode_append(w, pte, ops, match_bits, buffer);
	cxiv_set(w, cxi_target_cmd, buffer_id, (uint16_t)key);
	return 0;
}

/* Composes the UNLINK that removes a region's list entry. */
static __always_inline void cxiv_encode_unlink(struct cxiv_words *w, uint16_t pte, uint64_t key)
{
	*w = (struct cxiv_words){};
	cxiv_set(w, cxi_target_cmd, command, CXI_CMD_UNLINK);
	cxiv_set(w, cxi_target_cmd, pte, pte);
	cxiv_set(w, cxi_target_cmd, buffer_id, (uint16_t)key);
}

#endif
