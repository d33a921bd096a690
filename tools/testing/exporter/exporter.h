/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * /dev/cxi-test-exporter: each open file has a buffer, which read() copies from, and which it
 * exports as a GPU's driver does.
 */
#ifndef EXPORTER_H
#define EXPORTER_H

#include <linux/ioctl.h>

#define EXPORTER_SIZE	65536

/* Returns a descriptor of the dma-buf. */
#define EXPORTER_EXPORT	_IO('x', 1)
/* Moves the buffer to its other pages. Gives EIO if those were written since it left them. */
#define EXPORTER_MOVE	_IO('x', 2)
/* Ends every mapping, and refuses new ones. */
#define EXPORTER_REVOKE	_IO('x', 3)

#endif
