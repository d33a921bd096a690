/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Jobs: unprivileged processes in services of their own. A case starts as root,
 * creates the services, which go when it ends, and then gives up its privileges.
 */
#ifndef JOB_H
#define JOB_H

#include <stdatomic.h>

#include "uverbs.h"

struct job {
	uid_t uid;
	uint16_t vni;
};

#define FIRST_JOB	((struct job){ 1000, 42 })
#define SECOND_JOB	((struct job){ 1001, 43 })

/* The context through which the case holds and manages its services. */
int admin_fd(void);
struct cxiverbs_service job_terms(struct job job);
uint32_t hold_service(struct cxiverbs_service terms);
/* Holds a service for each of the two jobs. */
void hold_services(void);

/* Makes this process the job's: its user, with no capability, and its VNI selected. */
void job_enter(struct job job);
/* Like test_fork(), and the child enters the job. */
pid_t job_fork(struct job job);

/* Zeroed memory that later children share. */
void *shared_pages(size_t size);

/* Sleeps until another process makes the condition true. */
#define AWAIT(condition) ({						\
	double deadline_ = seconds() + PATIENCE_SECONDS;		\
	while (!(condition)) {						\
		if (seconds() > deadline_)				\
			FAIL("%s did not come true", #condition);	\
		usleep(1000);						\
	}								\
})

/* Checks by how much a counter grows during a statement. */
#define COUNTS(name, growth, statement) ({				\
	uint64_t before_ = counter(name);				\
	statement;							\
	CHECK_EQ(counter(name) - before_, growth);			\
})

/* A region with this key, whose first page is at address 0. May return NULL. */
struct ibv_mr *keyed_region(struct ibv_pd *pd, void *buf, size_t size, uint64_t key,
			    uint32_t access, uint32_t flags);

/* An RU end, ready to send, whose peer is itself. */
struct end *ru_open(struct options options);

/* A request through the ibv_wr_* calls, on any transport, with a key of any width. */
struct transfer {
	enum ibv_wr_opcode opcode;
	uint32_t qpn;			/* UD and RU */
	uint64_t key;
	uint64_t addr;
	size_t offset;			/* in the end's own buffer */
	uint32_t length;
	uint64_t imm;
	bool imm64;
	uint64_t wr_id;
};

void transfer_post(struct end *end, struct transfer transfer);
/* Posts a transfer and checks how it ends. */
#define TRANSFER(from, status, ...) ({					\
	struct end *end_ = (from);					\
	transfer_post(end_, (struct transfer){ __VA_ARGS__ });		\
	EXPECT(end_->cq, 0, status);					\
})

/* A number from the environment. */
uint64_t setting(const char *variable, uint64_t otherwise);

/* A generator for each thread, which gives the same numbers for the same seed. */
void random_seed(uint64_t seed);
uint64_t random_word(void);
uint64_t random_below(uint64_t limit);

#endif
