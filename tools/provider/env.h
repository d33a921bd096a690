/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The service and VNI that a job's environment selects. */
#ifndef CXIV_ENV_H
#define CXIV_ENV_H

#include <stdint.h>

/* The service and the VNI that the SLINGSHOT_* variables select, or what is wrong with them. */
struct cxiv_selection {
	uint32_t service_id;	/* 0 if the environment names none */
	uint32_t vni;		/* likewise */
	const char *variable;	/* on failure, the one at fault */
	const char *problem;	/* and what is wrong with it */
};

/*
 * Selects a device's service and VNI from the SLINGSHOT_* variables. Returns 0, ENOMEM or,
 * naming the variable, EINVAL.
 */
int cxiv_select_from_env(const char *sysfs, const char *device, struct cxiv_selection *selection);

#endif
