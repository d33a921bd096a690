// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A file serves only the process that opened it, and only with that file's own objects. */

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "calls.h"
#include "victim.h"

#define SETUID_CAT "/tmp/cxi-test-setuid-cat"

static uint32_t response[64];

static void refuses_handle(int fd, uint32_t handle)
{
	static const enum call frees[] = {
		LNI_FREE, DOMAIN_FREE, CP_FREE, CQ_FREE, ATU_UNMAP, EQ_FREE, CT_FREE,
	}, answered[] = {
		PTE_FREE, PTE_UNMAP, PTE_STATUS, WAIT_ALLOC, WAIT_FREE, CQ_ACK_COUNTER,
	};

	test_note("handle %u", handle);
	for (size_t i = 0; i < COUNT_OF(frees); i++)
		CHECK_ERR(CALL(fd, frees[i], handle), EINVAL);
	for (size_t i = 0; i < COUNT_OF(answered); i++)
		CHECK_ERR(CALL(fd, answered[i], 0, WIDE(response), handle, 0), EINVAL);
	CHECK_ERR(CALL(fd, PTE_LE_INVALIDATE, handle, 0, PRIORITY_LIST), EINVAL);
	CHECK_ERR(CALL(fd, CT_WB_UPDATE, handle, WIDE(response)), EINVAL);
	CHECK_ERR(CALL(fd, CP_MODIFY, handle, FIRST_JOB.vni), EINVAL);
	CHECK_ERR(CALL(fd, DOMAIN_ALLOC, 0, WIDE(response), handle, FIRST_JOB.vni, PID_ANY, 0),
		  EINVAL);
}

/* Makes an LNI and a command queue, and returns the offset at which its ring is mapped. */
static uint64_t make_queue(int fd, unsigned int service, uint32_t *lni)
{
	CHECK_OK(CALL(fd, LNI_ALLOC, service, WIDE(response)));
	*lni = response[0];
	CHECK_OK(CALL(fd, CQ_ALLOC, 0, WIDE(response), *lni, 0, 64, 0, 0, 0, 0, 0));
	return response[2] | (uint64_t)response[3] << 32;
}

static bool can_map(int fd, uint64_t offset)
{
	return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset) != MAP_FAILED;
}

TEST(a_file_knows_no_other_files_objects)
{
	unsigned int service = hold_service(job_terms(FIRST_JOB));
	struct victim *v = victim_start(service);
	const uint32_t numbers[] = { v->lni, v->eqn, v->ctn, v->portal.ptn };
	int empty, other;
	uint64_t offset;
	uint32_t lni;

	job_enter(FIRST_JOB);
	empty = open_cxi0();
	other = open_cxi0();
	offset = make_queue(other, service, &lni);
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		refuses_handle(empty, numbers[i]);
	for (uint32_t handle = 0; handle < 32; handle++) {
		refuses_handle(empty, handle);
		CHECK(!can_map(empty, handle * PAGE));
	}
	CHECK(!can_map(empty, offset));
	CHECK(can_map(other, offset));

	/* Nor can its own objects be tied to the victim's event queue. */
	CHECK_ERR(CALL(other, PTE_ALLOC, 0, WIDE(response), lni, v->eqn, 0, 0), EINVAL);
	CHECK_ERR(CALL(other, CQ_ALLOC, 0, WIDE(response), lni, v->eqn, 64, 0, 0, 0, 0, 0), EINVAL);
	victim_stop(v);
}

/* Sends a descriptor over a socket or, if it is -1, receives one. */
static int pass_descriptor(int socket, int fd)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(fd))];
	} control = { { CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &(char){ 0 }, 1 }, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	CHECK_EQ(fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0), 1);
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

static void is_useless(int fd, unsigned int service, uint32_t lni, uint64_t offset)
{
	CHECK_ERR(CALL(fd, LNI_ALLOC, service, WIDE(response)), EACCES);
	CHECK_ERR(CALL(fd, CP_ALLOC, 0, WIDE(response), lni, FIRST_JOB.vni, TC_BEST_EFFORT, 0),
		  EACCES);
	CHECK_ERR(CALL(fd, LNI_FREE, lni), EACCES);
	CHECK(!can_map(fd, offset));
}

TEST(a_descriptor_does_nothing_for_another_process)
{
	unsigned int service = hold_service(job_terms(FIRST_JOB));
	struct { uint64_t offset; uint32_t lni; } *queue = shared_pages(sizeof(*queue));
	pid_t stranger, child;
	int sockets[2], fd;

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	stranger = job_fork(SECOND_JOB);
	if (!stranger) {
		fd = pass_descriptor(sockets[1], -1);
		is_useless(fd, service, queue->lni, queue->offset);
		_exit(0);
	}

	job_enter(FIRST_JOB);
	fd = open_cxi0();
	queue->offset = make_queue(fd, service, &queue->lni);
	pass_descriptor(sockets[0], fd);
	test_join(stranger);

	child = test_fork();
	if (!child) {
		is_useless(fd, service, queue->lni, queue->offset);
		_exit(0);
	}
	test_join(child);

	CHECK_OK(CALL(fd, CP_ALLOC, 0, WIDE(response), queue->lni, FIRST_JOB.vni, TC_BEST_EFFORT,
		      0));
	CHECK(can_map(fd, queue->offset));
}

/* Has a job open the device and become a cat that is setuid root. Returns its status. */
static int write_by_setuid_cat(const void *bytes, size_t size)
{
	int input[2], status;
	pid_t cat;

	CHECK(!pipe(input));
	CHECK_OK(call(input[1], bytes, size));
	close(input[1]);
	cat = job_fork(FIRST_JOB);
	if (!cat) {
		dup2(input[0], STDIN_FILENO);
		dup2(open_cxi0(), STDOUT_FILENO);
		close(STDERR_FILENO);
		execl(SETUID_CAT, "cat", NULL);
		FAIL("cannot run %s: %m", SETUID_CAT);
	}
	CHECK_EQ(waitpid(cat, &status, 0), cat);
	return status;
}

TEST(a_descriptor_does_nothing_for_a_setuid_program)
{
	unsigned int service = hold_service(job_terms(SECOND_JOB));
	uint32_t destroy[] = { SVC_DESTROY, service };
	int fd = open_cxi0();

	CHECK_EQ(system("install -m 4755 /usr/bin/cat " SETUID_CAT), 0);
	/* It does run as root. */
	CHECK_EQ(system("setpriv --reuid 1000 " SETUID_CAT " /etc/shadow >/dev/null"), 0);
	CHECK_EQ(write_by_setuid_cat(destroy, sizeof(destroy)), W_EXITCODE(1, 0));
	CHECK(!unlink(SETUID_CAT));

	/* The service is still there, and those bytes do destroy it when root writes them. */
	CHECK_OK(call(fd, destroy, sizeof(destroy)));
	CHECK(call(fd, destroy, sizeof(destroy)));
}
