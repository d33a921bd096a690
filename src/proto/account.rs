// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Accounts: what the device counts and limits for one service, under both of its interfaces.

use super::layout::layout;

/// The number of accounts. They always exist; account 0 is that of a domain which names none.
pub const ACCOUNTS: u32 = 1 << 16;

layout! {
    /// Sets an account's limits, which after a reset are 0. What it holds beyond them stays.
    struct AccountSet[16] {
        /// The account.
        account: u16 = 0:16,
        /// Give `NoSpace` and change nothing if it holds more than the new limits.
        strict: bool = 16:1,
        /// Also set its counts of bytes and refusals to 0.
        clear: bool = 17:1,
        /// The most list entries and unexpected headers of its Portals PTEs.
        les: u32 = 64:32,
        /// The most triggered operations.
        tles: u32 = 96:32,
    }

    /// Reads an account.
    struct AccountQuery[8] {
        /// The account.
        account: u16 = 0:16,
    }

    /// The reply to `AccountQuery`.
    struct AccountInfo[32] {
        /// The list entries and unexpected headers of its Portals PTEs.
        les: u32 = 0:32,
        /// Its triggered operations.
        tles: u32 = 32:32,
        /// Its share of the counter `tx_bytes`.
        tx_bytes: u64 = 64:64,
        /// Its share of the counter `rx_bytes`.
        rx_bytes: u64 = 128:64,
        /// Its commands, and the requests to it, that were refused for a VNI, a key, a range, a
        /// right, an owner or a limit.
        refusals: u64 = 192:64,
    }
}
