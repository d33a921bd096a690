/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Rust cannot call an inline function or expand a macro, so each gets a one-line wrapper.
 * HELPER(name) has a symbol of the module's own, and is plain `name` in the bindings.
 * SAFE_HELPER(name) is the same, and promises that no argument can cause undefined behaviour: it
 * is a `safe fn` in the bindings.
 */
#ifndef CXIVERBS_HELPER_H
#define CXIVERBS_HELPER_H

#define HELPER(name) cxiverbs_helper_##name
#define SAFE_HELPER(name) cxiverbs_helper_safe_##name

#endif
