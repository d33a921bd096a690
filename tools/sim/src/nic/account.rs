// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Accounts: what the NIC counts and limits for each service.

use std::ops::{Index, IndexMut};

use super::admin::{require, AdminResult};
use super::Nic;
use crate::proto::account::{AccountInfo, AccountQuery, AccountSet};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::counter::Counter;

/// One account.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// What it holds, and has counted.
    pub(super) info: AccountInfo,
    /// The most list entries that it may hold.
    pub(super) le_limit: u32,
    /// The most triggered operations.
    pub(super) tle_limit: u32,
}

/// Every account. Only those up to the highest that was changed take memory.
#[derive(Default)]
pub(super) struct Accounts {
    /// Those, by index.
    used: Vec<Account>,
    /// What any other is.
    unused: Account,
}

impl Accounts {
    /// Makes room for all accounts up to this one.
    #[cold]
    fn grow(&mut self, account: u16) {
        self.used.resize(usize::from(account) + 1, self.unused);
    }
}

impl Index<u16> for Accounts {
    type Output = Account;

    fn index(&self, account: u16) -> &Account {
        self.used.get(usize::from(account)).unwrap_or(&self.unused)
    }
}

impl IndexMut<u16> for Accounts {
    #[inline]
    fn index_mut(&mut self, account: u16) -> &mut Account {
        if usize::from(account) >= self.used.len() {
            self.grow(account);
        }
        &mut self.used[usize::from(account)]
    }
}

impl Nic {
    /// Executes `AccountSet`.
    pub(super) fn set_account(&mut self, request: AccountSet) -> AdminResult {
        let account = &mut self.accounts[request.account];
        let info = &mut account.info;
        let fits = info.les <= request.les && info.tles <= request.tles;
        require(fits || !request.strict, AdminStatus::NoSpace)?;
        if request.clear {
            (info.tx_bytes, info.rx_bytes, info.refusals) = (0, 0, 0);
        }
        (account.le_limit, account.tle_limit) = (request.les, request.tles);
        Ok(Empty {})
    }

    /// Executes `AccountQuery`.
    pub(super) fn query_account(&mut self, request: AccountQuery) -> AdminResult<AccountInfo> {
        Ok(self.accounts[request.account].info)
    }

    /// Counts a message that was sent, for the NIC and for an account.
    #[inline(always)]
    pub(super) fn count_sent(&mut self, account: u16, bytes: u64) {
        self.counters[Counter::TxMessages] += 1;
        self.counters[Counter::TxBytes] += bytes;
        self.accounts[account].info.tx_bytes += bytes;
    }

    /// Counts a message that was served, for the NIC and for an account.
    #[inline(always)]
    pub(super) fn count_received(&mut self, account: u16, bytes: u64) {
        self.counters[Counter::RxMessages] += 1;
        self.counters[Counter::RxBytes] += bytes;
        self.accounts[account].info.rx_bytes += bytes;
    }

    /// Counts a failure for the NIC, and for an account if it is one of isolation or of a limit.
    pub(super) fn count_failure(&mut self, account: u16, counter: Counter) {
        use Counter::*;
        self.counters[counter] += 1;
        let is_refusal = matches!(
            counter,
            TxVniMismatch
                | LocalProtectionErrors
                | RxVniMismatch
                | RxBadKey
                | RxOutOfRange
                | RxAccessDenied
                | CmdNotOwner
                | AppendWrongVni
                | AppendIgnoreBits
                | AppendWrongKey
                | AppendOutOfRange
                | AppendNoSpace
        );
        self.accounts[account].info.refusals += u64::from(is_refusal);
    }
}
