// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The kernel's interface, called directly. */

#include <fcntl.h>
#include <sys/ioctl.h>

#include "uverbs.h"

#define MAX_ATTRS 5

struct ib_uverbs_attr attr_out(uint16_t id, struct span value)
{
	return (struct ib_uverbs_attr){
		.attr_id = id,
		.len = value.size,
		.flags = UVERBS_ATTR_F_MANDATORY,
		.data = (uintptr_t)value.data,
	};
}

struct ib_uverbs_attr attr_in(uint16_t id, struct span value)
{
	struct ib_uverbs_attr attr = attr_out(id, value);

	/* A small input stands in place of its address. */
	if (value.size && value.size <= sizeof(attr.data)) {
		attr.data = 0;
		memcpy(&attr.data, value.data, value.size);
	}
	return attr;
}

int uverbs_open(void)
{
	static char path[2 * IBV_SYSFS_NAME_MAX];
	int fd;

	if (!path[0])
		snprintf(path, sizeof(path), "/dev/infiniband/%s", find_device()->dev_name);
	fd = open(path, O_RDWR);
	CHECK(fd >= 0);
	return fd;
}

int uverbs_method(int fd, uint16_t object, uint16_t method, const struct ib_uverbs_attr *attrs,
		  size_t count)
{
	union {
		struct ib_uverbs_ioctl_hdr header;
		char room[sizeof(struct ib_uverbs_ioctl_hdr) + MAX_ATTRS * sizeof(*attrs)];
	} call = { .header = { .object_id = object, .method_id = method } };

	CHECK(count <= MAX_ATTRS);
	for (size_t i = 0; i < count; i++)
		if (attrs[i].len)
			call.header.attrs[call.header.num_attrs++] = attrs[i];
	call.header.length = sizeof(call.header) + call.header.num_attrs * sizeof(*attrs);
	return ioctl(fd, RDMA_VERBS_IOCTL, &call) ? errno : 0;
}

int uverbs_command(int fd, uint32_t command, struct span in, struct span out,
		   struct span driver_in, struct span driver_out)
{
	uint64_t number = command;
	struct ib_uverbs_attr attrs[] = {
		attr_in(UVERBS_ATTR_WRITE_CMD, SPAN(number)),
		attr_in(UVERBS_ATTR_CORE_IN, in),
		attr_out(UVERBS_ATTR_CORE_OUT, out),
		attr_in(UVERBS_ATTR_UHW_IN, driver_in),
		attr_out(UVERBS_ATTR_UHW_OUT, driver_out),
	};

	/* The core takes this command's number for another attribute, so it has its own method. */
	if (command == IB_USER_VERBS_CMD_GET_CONTEXT)
		return uverbs_method(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, attrs + 3, 2);

	return uverbs_method(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attrs,
			     COUNT_OF(attrs));
}

int uverbs_get_context(int fd)
{
	struct cxiverbs_alloc_ucontext_resp response;

	return uverbs_command(fd, IB_USER_VERBS_CMD_GET_CONTEXT, NOTHING, NOTHING, NOTHING,
			      SPAN(response));
}

int service_create(int fd, struct span terms, uint32_t *id)
{
	struct ib_uverbs_attr attrs[] = {
		attr_in(CXIVERBS_ATTR_SERVICE_SPEC, terms),
		attr_out(CXIVERBS_ATTR_SERVICE_ID, (struct span){ id, sizeof(*id) }),
	};

	return uverbs_method(fd, CXIVERBS_OBJECT_SERVICE, CXIVERBS_METHOD_SERVICE_CREATE, attrs,
			     COUNT_OF(attrs));
}

int service_change(int fd, enum cxiverbs_service_methods method, uint32_t id)
{
	struct ib_uverbs_attr attr = attr_in(CXIVERBS_ATTR_SERVICE_ID, SPAN(id));

	return uverbs_method(fd, CXIVERBS_OBJECT_SERVICE, method, &attr, 1);
}

int service_query(int fd, uint32_t id, struct span terms, struct span status)
{
	struct ib_uverbs_attr attrs[] = {
		attr_in(CXIVERBS_ATTR_SERVICE_ID, SPAN(id)),
		attr_out(CXIVERBS_ATTR_SERVICE_SPEC, terms),
		attr_out(CXIVERBS_ATTR_SERVICE_STATUS, status),
	};

	return uverbs_method(fd, CXIVERBS_OBJECT_SERVICE, CXIVERBS_METHOD_SERVICE_QUERY, attrs,
			     COUNT_OF(attrs));
}
