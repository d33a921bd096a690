// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "party.h"

#define PATIENCE_SECONDS 20

struct party initiator, target;

static void party_open(struct party *party, struct setup setup)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = setup.wait };
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	struct fi_info *hints = MUST(fi_allocinfo());

	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | setup.caps;
	hints->fabric_attr->prov_name = "cxi";
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | setup.mr_mode;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	CHECK_FI(fi_getinfo(FI_VERSION(2, 1), NULL, NULL, 0, hints, &party->info));
	CHECK_FI(fi_fabric(party->info->fabric_attr, &party->fabric, NULL));
	CHECK_FI(fi_domain(party->fabric, party->info, &party->domain, NULL));
	CHECK_FI(fi_av_open(party->domain, &av, &party->av, NULL));
	CHECK_FI(fi_cq_open(party->domain, &cq, &party->cq, NULL));
	CHECK_FI(fi_endpoint(party->domain, party->info, &party->ep, NULL));
	party->writes = party_counter(party);
	CHECK_FI(fi_ep_bind(party->ep, &party->av->fid, 0));
	CHECK_FI(fi_ep_bind(party->ep, &party->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_FI(fi_ep_bind(party->ep, &party->writes->fid, FI_WRITE));
	CHECK_FI(fi_enable(party->ep));
	party->buf = pages(BUFFER_SIZE);
}

static void introduce(struct party *party, struct party *other)
{
	char name[64];
	size_t length = sizeof(name);

	CHECK_FI(fi_getname(&other->ep->fid, name, &length));
	CHECK_EQ(fi_av_insert(party->av, name, 1, &party->peer, 0, NULL), 1);
}

void parties_open(struct setup setup)
{
	party_open(&initiator, setup);
	party_open(&target, setup);
	introduce(&initiator, &target);
	introduce(&target, &initiator);
}

void progress(void)
{
	fi_cq_read(initiator.cq, NULL, 0);
	fi_cq_read(target.cq, NULL, 0);
}

struct fi_cq_err_entry completion(struct party *party)
{
	double deadline = seconds() + PATIENCE_SECONDS;
	/* It begins with the fields of a tagged completion. */
	struct fi_cq_err_entry entry = {};
	ssize_t count;

	while ((count = fi_cq_read(party->cq, &entry, 1)) == -FI_EAGAIN) {
		CHECK(seconds() < deadline);
		progress();
	}
	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(party->cq, &entry, 0);
	CHECK_EQ(count, 1);
	return entry;
}

struct fi_cq_err_entry success(struct party *party, uint64_t flags)
{
	struct fi_cq_err_entry entry = completion(party);

	if (entry.err)
		FAIL("%s, with return code %d", fi_strerror(entry.err), entry.prov_errno);
	CHECK_EQ(entry.flags & flags, flags);
	return entry;
}

void check_quiet(void)
{
	struct fi_cq_tagged_entry entry;

	for (double end = seconds() + 0.1; seconds() < end;) {
		CHECK_EQ(fi_cq_read(initiator.cq, &entry, 1), -FI_EAGAIN);
		CHECK_EQ(fi_cq_read(target.cq, &entry, 1), -FI_EAGAIN);
	}
}

struct fid_cntr *party_counter(struct party *party)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *made;

	CHECK_FI(fi_cntr_open(party->domain, &attr, &made, NULL));
	return made;
}

void await_count(struct fid_cntr *counter, uint64_t count)
{
	double deadline = seconds() + PATIENCE_SECONDS;

	while (fi_cntr_read(counter) != count) {
		if (seconds() > deadline)
			FAIL("the count is %lu, not %lu", fi_cntr_read(counter), count);
		progress();
	}
}

struct fid_mr *expose(uint64_t key, struct fid_cntr *counter)
{
	struct fid_mr *mr;

	CHECK_FI(fi_mr_reg(target.domain, target.buf, BUFFER_SIZE, FI_REMOTE_READ | FI_REMOTE_WRITE,
			   0, key, counter ? FI_RMA_EVENT : 0, &mr, NULL));
	CHECK_FI(fi_mr_bind(mr, &target.ep->fid, 0));
	if (counter)
		CHECK_FI(fi_mr_bind(mr, &counter->fid, FI_REMOTE_WRITE));
	CHECK_FI(fi_mr_enable(mr));
	return mr;
}
