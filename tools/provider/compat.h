/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The calls whose signatures differ among the versions of rdma-core's private interface. */
#ifndef CXIV_COMPAT_H
#define CXIV_COMPAT_H

#include <config.h>

#include <infiniband/driver.h>

#if IBVERBS_PABI_VERSION >= 57
#define cxiv_cmd_get_context(ctx, cmd, size, ...) \
	ibv_cmd_get_context(ctx, cmd, size, NULL, __VA_ARGS__)
#else
#define cxiv_cmd_get_context ibv_cmd_get_context
#endif

#if IBVERBS_PABI_VERSION >= 59
#define cxiv_cmd_create_cq_ex(ctx, attr, ...) ibv_cmd_create_cq_ex(ctx, attr, NULL, __VA_ARGS__)
#else
#define cxiv_cmd_create_cq_ex ibv_cmd_create_cq_ex
#endif

#endif
