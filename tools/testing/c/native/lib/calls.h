/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The kernel's side of libcxi, called without the library. A call is one write()
 * of 32-bit words, the first of which is its opcode. Most have the address of
 * their response in their third and fourth.
 */
#ifndef CALLS_H
#define CALLS_H

#include <fcntl.h>

#include "test.h"

enum call {
	LNI_ALLOC = 1, LNI_FREE, DOMAIN_RESERVE, DOMAIN_ALLOC, DOMAIN_FREE, CP_ALLOC, CP_FREE,
	CQ_ALLOC, CQ_FREE, CQ_ACK_COUNTER, ATU_MAP, ATU_UNMAP, EQ_ALLOC, EQ_FREE, EQ_RESIZE,
	EQ_RESIZE_COMPLETE, PTE_ALLOC, PTE_FREE, PTE_MAP, PTE_UNMAP, PTE_LE_INVALIDATE, PTE_STATUS,
	WAIT_ALLOC, WAIT_FREE, CT_ALLOC, CT_FREE, SVC_LIST_GET, SVC_ALLOC, SVC_DESTROY,
	EQ_ADJUST_RESERVED_FC = 37, CT_WB_UPDATE, INBOUND_WAIT = 43, SVC_UPDATE, SVC_GET,
	PTE_TRANSITION_SM = 48, SVC_RSRC_LIST_GET, SVC_RSRC_GET, ATU_UPDATE_MD, DEV_INFO_GET,
	SVC_GET_LPR = 54, CP_MODIFY = 77, SVC_ENABLE = 80, SVC_GET_VNI_RANGE = 82, TRIG_CP_ALLOC,
	CALLS = 86,
};

#define LIST(...) __VA_ARGS__
/* A pointer or a 64-bit number, as two words. */
#define WIDE(value) LIST((uint32_t)(uint64_t)(value), (uint32_t)((uint64_t)(value) >> 32))
/* The words of a call, and their size. */
#define WORDS(...) LIST((uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))

static inline int open_cxi0(void)
{
	int fd = open("/dev/cxi0", O_RDWR | O_CLOEXEC);

	CHECK(fd >= 0);
	return fd;
}

/* Returns 0 or an errno value. */
static inline int call(int fd, const void *words, size_t size)
{
	ssize_t written = write(fd, words, size);

	CHECK(written < 0 || (size_t)written == size);
	return written < 0 ? errno : 0;
}

#define CALL(fd, ...) call(fd, WORDS(__VA_ARGS__))

#endif
