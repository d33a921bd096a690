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
static int list(const char *directory, const char *subdirectory, glob_t *entries)
{
	char pattern[PATH_MAX];

	*entries = (glob_t){};
	snprintf(pattern, sizeof(pattern), "%s/%s/*", directory, subdirectory);
	return glob(pattern, GLOB_NOSORT, NULL, entries) == GLOB_NOSPACE ? ENOMEM : 0;
}

static int describe(const char *function, struct cxiv_nic *nic)
{
	glob_t devices;
	int err = list(function, "infiniband", &devices);

	snprintf(nic->pci, sizeof(nic->pci), "%s", strrchr(function, '/') + 1);
	if (devices.gl_pathc)
		snprintf(nic->name, sizeof(nic->name), "%s", strrchr(devices.gl_pathv[0], '/') + 1);
	globfree(&devices);
	return err;
}

static int compare_addresses(const void *a, const void *b)
{
	return strcmp(((const struct cxiv_nic *)a)->pci, ((const struct cxiv_nic *)b)->pci);
}

static const struct cxiv_nic *called(const struct cxiv_nics *nics, const char *name,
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
	int err = list(sysfs, "bus/pci/devices", &functions);

	*nics = (struct cxiv_nics){ .nic = calloc(functions.gl_pathc + 1, sizeof(*nics->nic)) };
	if (!nics->nic)
		err = ENOMEM;

	for (size_t i = 0; !err && i < functions.gl_pathc; i++)
		if (has_id(functions.gl_pathv[i], "vendor", CXI_PCI_VENDOR) &&
		    has_id(functions.gl_pathv[i], "device", CXI_PCI_DEVICE))
			err = describe(functions.gl_pathv[i], &nics->nic[nics->count++]);
	globfree(&functions);
	if (err)
		return err;

	qsort(nics->nic, nics->count, sizeof(*nics->nic), compare_addresses);
	/* A container may hide the bus. */
	if (!called(nics, device, strcmp))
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
 * NIC N is the one that the kernel calls cxi_N. Once udev or an administrator
 * has renamed it, it is the one at that position on the bus.
 */
static const struct cxiv_nic *numbered(const struct cxiv_nics *nics, size_t number)
{
	const struct cxiv_nic *nic;
	char name[CXIV_NAME_SIZE];
	size_t other;

	snprintf(name, sizeof(name), PREFIX "_%zu", number);
	nic = called(nics, name, strcmp);
	if (nic || number >= nics->count)
		return nic;

	nic = &nics->nic[number];
	return *nic->pci && !cxiv_nic_number(nic->name, &other) ? nic : NULL;
}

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

	nic = called(nics, name, strcmp) ?: called(nics, name, strcasecmp);
	return !nic && cxiv_nic_number(name, &number) ? numbered(nics, number) : nic;
}
