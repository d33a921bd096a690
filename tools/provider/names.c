// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * A NIC goes by the name of its RDMA device, by its PCI address, and by the
 * cxiN that workload managers write. cxictl follows the same rules.
 */

#include <ctype.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <rdma/cxiverbs-hw.h>

#include "names.h"

#define PREFIX		"cxi"
#define FIRST_DOMAIN	"0000:"

/* Whether a sysfs attribute of a PCI function, such as vendor, has the value id. */
static bool has_id(const char *function, const char *attribute, unsigned int id)
{
	char path[PATH_MAX];
	unsigned int value;
	bool equal;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", function, attribute);
	file = fopen(path, "re");
	if (!file)
		return false;
	equal = fscanf(file, "%x", &value) == 1 && value == id;
	fclose(file);
	return equal;
}

/* Lists directory/subdirectory. One that cannot be read is empty. */
static int list_directory(const char *directory, const char *subdirectory, glob_t *entries)
{
	char pattern[PATH_MAX];

	*entries = (glob_t){};
	snprintf(pattern, sizeof(pattern), "%s/%s/*", directory, subdirectory);
	return glob(pattern, GLOB_NOSORT, NULL, entries) == GLOB_NOSPACE ? ENOMEM : 0;
}

/* Fills in a NIC's PCI address and name from its PCI function's directory in sysfs. */
static int read_nic(const char *function, struct cxiv_nic *nic)
{
	glob_t devices;
	int err = list_directory(function, "infiniband", &devices);

	snprintf(nic->pci, sizeof(nic->pci), "%s", strrchr(function, '/') + 1);
	if (devices.gl_pathc)
		snprintf(nic->name, sizeof(nic->name), "%s", strrchr(devices.gl_pathv[0], '/') + 1);
	globfree(&devices);
	return err;
}

/* Orders NICs by PCI address, for qsort(). */
static int compare_addresses(const void *a, const void *b)
{
	return strcmp(((const struct cxiv_nic *)a)->pci, ((const struct cxiv_nic *)b)->pci);
}

/* Returns the NIC whose RDMA device has a name, or NULL. */
static const struct cxiv_nic *find_by_name(const struct cxiv_nics *nics, const char *name,
					   int (*compare)(const char *, const char *))
{
	for (size_t i = 0; i < nics->count; i++)
		if (!compare(nics->nic[i].name, name))
			return &nics->nic[i];
	return NULL;
}

int cxiv_list_nics(const char *sysfs, const char *device, struct cxiv_nics *nics)
{
	glob_t functions;
	int err = list_directory(sysfs, "bus/pci/devices", &functions);

	*nics = (struct cxiv_nics){ .nic = calloc(functions.gl_pathc + 1, sizeof(*nics->nic)) };
	if (!nics->nic)
		err = ENOMEM;

	for (size_t i = 0; !err && i < functions.gl_pathc; i++)
		if (has_id(functions.gl_pathv[i], "vendor", CXI_PCI_VENDOR) &&
		    has_id(functions.gl_pathv[i], "device", CXI_PCI_DEVICE))
			err = read_nic(functions.gl_pathv[i], &nics->nic[nics->count++]);
	globfree(&functions);
	if (err)
		return err;

	qsort(nics->nic, nics->count, sizeof(*nics->nic), compare_addresses);
	/* A container may hide the bus. */
	if (!find_by_name(nics, device, strcmp))
		snprintf(nics->nic[nics->count++].name, CXIV_NAME_SIZE, "%s", device);
	return 0;
}

bool cxiv_nic_number(const char *name, size_t *number)
{
	char *end;

	if (strncasecmp(name, PREFIX, strlen(PREFIX)))
		return false;
	name += strlen(PREFIX);
	name += *name == '_';
	*number = strtoul(name, &end, 10);
	return isdigit((unsigned char)*name) && !*end;
}

/*
 * Returns the NIC that cxiN refers to, or NULL. That is the one called cxi_N
 * or, once udev or an administrator has renamed it, the one at position N on
 * the bus.
 */
static const struct cxiv_nic *find_by_number(const struct cxiv_nics *nics, size_t number)
{
	const struct cxiv_nic *nic;
	char name[CXIV_NAME_SIZE];
	size_t other;

	snprintf(name, sizeof(name), PREFIX "_%zu", number);
	nic = find_by_name(nics, name, strcmp);
	if (nic || number >= nics->count)
		return nic;

	nic = &nics->nic[number];
	return *nic->pci && !cxiv_nic_number(nic->name, &other) ? nic : NULL;
}

/* Whether address is this NIC's PCI address, from which the domain 0000 may be left out. */
static bool has_address(const struct cxiv_nic *nic, const char *address)
{
	size_t skip = strlen(FIRST_DOMAIN);

	return !strcasecmp(nic->pci, address) ||
	       (!strncmp(nic->pci, FIRST_DOMAIN, skip) && !strcasecmp(nic->pci + skip, address));
}

const struct cxiv_nic *cxiv_find_nic(const struct cxiv_nics *nics, const char *name)
{
	const struct cxiv_nic *nic;
	size_t number;

	for (size_t i = 0; i < nics->count; i++)
		if (has_address(&nics->nic[i], name))
			return &nics->nic[i];

	nic = find_by_name(nics, name, strcmp) ?: find_by_name(nics, name, strcasecmp);
	return !nic && cxiv_nic_number(name, &number) ? find_by_number(nics, number) : nic;
}
