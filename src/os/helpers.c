// SPDX-License-Identifier: GPL-2.0
/* Wrappers for the inline functions and macros that the os layer needs. */

#include <linux/types.h>

#include "helper.h"
