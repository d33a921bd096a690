// SPDX-License-Identifier: GPL-2.0

//! A service's account on the device.
//!
//! Processes append list entries and triggered operations without the driver, so only the device
//! can limit those, and only it can count bytes. Other list entries are *reserved* through the
//! driver. The device is allowed what those leave of the service's limit.

use kernel::{
    id_pool::IdPool,
    new_mutex,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use super::refusal::{Refusal, RefusalCounters};
use crate::hw::Nic;
use crate::proto::account::{AccountInfo, AccountQuery, AccountSet, ACCOUNTS};
use crate::proto::portals::{LES, TLES};

/// What the accounts of one NIC's services share.
#[pin_data]
pub(super) struct Accounts {
    pub(super) refusals: RefusalCounters,
    #[pin]
    indices: Mutex<IdPool>,
    /// The device, while it is running and has accounts.
    #[pin]
    nic: Mutex<Option<Arc<Nic>>>,
}

impl Accounts {
    /// Creates the pool of accounts, with no device yet.
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            refusals: RefusalCounters::new(),
            indices <- new_mutex!(IdPool::with_capacity(u32_as_usize(ACCOUNTS), GFP_KERNEL)?),
            nic <- new_mutex!(None),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }
}

/// Keeps a NIC's services in touch with the running device, until it is dropped.
pub(crate) struct Attachment(Arc<Accounts>);

impl Attachment {
    /// Sends all later changes of `accounts` to `nic`, unless its version has no accounts.
    pub(super) fn new(accounts: &Arc<Accounts>, nic: &Arc<Nic>) -> Self {
        *accounts.nic.lock() = nic.has_portals().then(|| nic.clone());
        Self(accounts.clone())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        *self.0.nic.lock() = None;
    }
}

/// The limits of a service that the device helps to enforce. `u32::MAX` is no limit.
#[derive(Clone, Copy)]
struct Limits {
    les: u32,
    tles: u32,
    /// The list entries that have been reserved through the driver.
    reserved: u32,
}

/// One service's account on the device, and the driver's count of its refusals.
#[pin_data]
pub(super) struct ServiceAccount {
    accounts: Arc<Accounts>,
    index: AccountIndex,
    refusals: Atomic<u64>,
    #[pin]
    limits: Mutex<Limits>,
}

impl ServiceAccount {
    /// Allocates an account for at most `les` list entries and `tles` triggered operations.
    pub(super) fn new(accounts: &Arc<Accounts>, les: u32, tles: u32) -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            accounts: accounts.clone(),
            refusals: Atomic::new(0),
            limits <- new_mutex!(Limits { les, tles, reserved: 0 }),
            index: AccountIndex::new(accounts)?,
        });
        let this: Arc<Self> = Arc::pin_init(this, GFP_KERNEL)?;
        this.initialize();
        Ok(this)
    }

    /// Returns its index on the device.
    pub(super) fn index(&self) -> u16 {
        self.index.0
    }

    /// Gives the device the account's limits, and clears its counts there.
    pub(super) fn initialize(&self) {
        let limits = self.limits.lock();
        self.enforce(AccountSet {
            clear: true,
            ..self.request(&limits)
        });
    }

    /// Changes the limits. What the account holds beyond them stays.
    pub(super) fn set_limits(&self, les: u32, tles: u32) {
        let mut limits = self.limits.lock();
        (limits.les, limits.tles) = (les, tles);
        self.enforce(self.request(&limits));
    }

    /// Takes `amount` list entries from those that the device may give out. Fails with `EDQUOT` if
    /// it has given out too many already.
    pub(super) fn reserve(&self, amount: u32) -> Result {
        let mut limits = self.limits.lock();
        let new = Limits {
            reserved: limits.reserved.saturating_add(amount),
            ..*limits
        };
        let request = self.request(&new);
        if request.les != self.request(&limits).les {
            // Triggered operations beyond a lowered limit are no reason to refuse list entries.
            let tles = request.tles.max(self.query().tles);
            if let Some(nic) = &*self.accounts.nic.lock() {
                let strict = AccountSet {
                    strict: true,
                    tles,
                    ..request
                };
                nic.submit(&strict).map_err(|error| match error {
                    ENOMEM => self.refuse(Refusal::OverLimit),
                    error => error,
                })?;
            }
            if tles != request.tles {
                self.enforce(request);
            }
        }
        *limits = new;
        Ok(())
    }

    /// Undoes [`Self::reserve`].
    pub(super) fn unreserve(&self, amount: u32) {
        let mut limits = self.limits.lock();
        let before = self.request(&limits).les;
        limits.reserved = limits.reserved.saturating_sub(amount);
        let request = self.request(&limits);
        if request.les != before {
            self.enforce(request);
        }
    }

    /// Returns what the device has counted, or zeros if there is no device to ask.
    pub(super) fn query(&self) -> AccountInfo {
        let account = self.index();
        let nic = self.accounts.nic.lock();
        nic.as_ref()
            .and_then(|nic| nic.submit(&AccountQuery { account }).ok())
            .unwrap_or_default()
    }

    /// Counts a refusal for the service and for the NIC, and returns the error to give the caller.
    pub(super) fn refuse(&self, refusal: Refusal) -> Error {
        self.refusals.add(1, Relaxed);
        self.accounts.refusals.refuse(refusal)
    }

    /// Returns how many of the service's requests the driver has refused.
    pub(super) fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// Returns the command that gives the device its part of `limits`.
    fn request(&self, limits: &Limits) -> AccountSet {
        AccountSet {
            account: self.index(),
            les: limits.les.saturating_sub(limits.reserved).min(LES),
            tles: limits.tles.min(TLES),
            ..AccountSet::default()
        }
    }

    /// Sends `request` to the device, if there is one. The next one gets it when it is attached.
    fn enforce(&self, request: AccountSet) {
        if let Some(nic) = &*self.accounts.nic.lock() {
            nic.set_account(&request);
        }
    }
}

/// The allocated index of an account. Dropping it frees the index.
struct AccountIndex(u16, Arc<Accounts>);

impl AccountIndex {
    /// Allocates the lowest free index but 0, which is for no service.
    fn new(accounts: &Arc<Accounts>) -> Result<Self> {
        let mut indices = accounts.indices.lock();
        let free = indices.find_unused_id(1).ok_or(ENOSPC)?;
        let index = free.as_u32().try_into().map_err(|_| ENOSPC)?;
        free.acquire();
        Ok(Self(index, accounts.clone()))
    }
}

impl Drop for AccountIndex {
    fn drop(&mut self) {
        self.1.indices.lock().release_id(self.0.into());
    }
}
