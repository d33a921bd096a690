// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* What the device does not have is refused, and the endpoint goes on. */

#include <rdma/fi_collective.h>

#include "party.h"

TEST(hardware_collectives_are_refused)
{
	struct fi_av_set_attr members = { .flags = FI_UNIVERSE };
	struct fid_av_set *set;
	struct fid_mc *group;

	parties_open((struct setup){ .caps = FI_COLLECTIVE });
	CHECK_FI(fi_av_set(initiator.av, &members, &set, NULL));
	CHECK_EQ(fi_join_collective(initiator.ep, FI_ADDR_NOTAVAIL, set, 0, &group, NULL),
		 -FI_EINVAL);
	CHECK_FI(fi_inject(initiator.ep, "alive", 6, initiator.peer));
	CHECK_FI(fi_recv(target.ep, target.buf, 64, NULL, FI_ADDR_UNSPEC, NULL));
	CHECK_EQ(success(&target, FI_RECV).len, 6);
}
