// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! On-demand paging: how the device asks for absent pages. Since version 1.5.

use super::layout::layout;

layout! {
    /// Reads a page fault that has not ended.
    struct FaultQuery[8] {
        /// The cookie of its notification.
        fault: u32 = 0:32,
    }

    /// The reply to `FaultQuery`: the pages that a PTE is waiting for.
    struct FaultInfo[24] {
        /// The root of their `Table`.
        root: u64 = 0:64,
        /// The number in it of the page that is absent.
        page: u64 = 64:64,
        /// How many pages from there on the operation will use, at least 1.
        pages: u32 = 128:32,
        /// It writes them.
        write: bool = 160:1,
    }

    /// Ends a page fault, so that its operation is tried again.
    struct FaultEnd[8] {
        /// The cookie of its notification.
        fault: u32 = 0:32,
        /// The page cannot be made present: the operation fails if it finds it absent again.
        failed: bool = 32:1,
    }

    /// Completes once the device no longer uses any page whose entry was cleared before.
    struct TableFence[0] {}
}
