/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The kernel's interface, called without libibverbs and so without the provider's checks. */
#ifndef UVERBS_H
#define UVERBS_H

#include <rdma/cxiverbs-abi.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include "rig.h"

struct span {
	void *data;
	size_t size;
};

#define SPAN(object) ((struct span){ &(object), sizeof(object) })
#define NOTHING ((struct span){})

struct ib_uverbs_attr attr_in(uint16_t id, struct span value);
struct ib_uverbs_attr attr_out(uint16_t id, struct span value);

/* Opens the first CXI device's file, which has no context yet. */
int uverbs_open(void);

/* These return 0 or an errno value. Empty attributes are left out. */
int uverbs_method(int fd, uint16_t object, uint16_t method, const struct ib_uverbs_attr *attrs,
		  size_t count);
/* An IB_USER_VERBS_CMD_*, with the core's request and response and then the driver's. */
int uverbs_command(int fd, uint32_t command, struct span in, struct span out,
		   struct span driver_in, struct span driver_out);
int uverbs_get_context(int fd);

int service_create(int fd, struct span terms, uint32_t *id);
/* Enables, disables or destroys. */
int service_change(int fd, enum cxiverbs_service_methods method, uint32_t id);
int service_query(int fd, uint32_t id, struct span terms, struct span status);

#endif
