// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Says which service and VNI the environment and the caller's identity give a PD on each NIC. */

#include "rig.h"

TEST(admit)
{
	for (struct ibv_device **device = MUST(ibv_get_device_list(NULL)); *device; device++) {
		struct cxidv_pd_attr attr;
		struct ibv_pd *pd;

		if (!cxidv_is_supported(*device))
			continue;

		pd = MUST(ibv_alloc_pd(MUST(ibv_open_device(*device))));
		CHECK_OK(cxidv_query_pd(pd, &attr, sizeof(attr)));
		printf("service %u vni %u\n", attr.service_id, attr.vni);
	}
}
