/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The machine's CXI NICs, and the names by which a job's environment may refer to them. */
#ifndef CXIV_NAMES_H
#define CXIV_NAMES_H

#include <stdbool.h>
#include <stddef.h>

#define CXIV_NAME_SIZE 64

/* One CXI NIC, as sysfs shows it. */
struct cxiv_nic {
	char name[CXIV_NAME_SIZE];	/* of its RDMA device; empty if it has none */
	char pci[CXIV_NAME_SIZE];	/* its PCI address */
};

/* The machine's CXI NICs, in the order of their PCI addresses. */
struct cxiv_nics {
	struct cxiv_nic *nic;		/* the caller frees it */
	size_t count;
};

/* Lists the CXI NICs under sysfs, and adds device if it is not there. Returns 0 or ENOMEM. */
int cxiv_list_nics(const char *sysfs, const char *device, struct cxiv_nics *nics);

/* Returns the NIC that a name refers to, or NULL. */
const struct cxiv_nic *cxiv_find_nic(const struct cxiv_nics *nics, const char *name);

/* Whether a name is like cxi0 or cxi_0, and if so its number. */
bool cxiv_nic_number(const char *name, size_t *number);

#endif
