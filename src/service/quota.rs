// SPDX-License-Identifier: GPL-2.0

//! Counting resources against limits.
//!
//! A [`Quota`] is a counter with a limit. A [`Charge`] is an amount that has been added to quotas,
//! and that is subtracted again on drop. The limits of the device and those of services are all
//! enforced through these two types.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{account::ServiceAccount, refusal::Refusal, Resource};

/// Counts how much of one resource is in use, and refuses what would take the count past a limit.
pub(crate) struct Quota {
    limit: Atomic<u32>,
    used: Atomic<u32>,
    /// The account of a service's quota, and what the quota counts. The device's have neither.
    service: Option<(Arc<ServiceAccount>, Resource)>,
}

impl Quota {
    /// Creates a quota for a limit of the device. A charge past the limit fails with `ENOMEM`.
    pub(crate) fn for_device(limit: u32) -> Result<Arc<Self>> {
        Self::new(limit, None)
    }

    /// Creates a quota for a service's limit on `resource`. A charge past the limit fails with
    /// `EDQUOT`, and is counted in `account`.
    pub(super) fn for_service(
        limit: u32,
        account: &Arc<ServiceAccount>,
        resource: Resource,
    ) -> Result<Arc<Self>> {
        Self::new(limit, Some((account.clone(), resource)))
    }

    /// Creates a quota of which nothing is in use.
    fn new(limit: u32, service: Option<(Arc<ServiceAccount>, Resource)>) -> Result<Arc<Self>> {
        let quota = Self {
            limit: Atomic::new(limit),
            used: Atomic::new(0),
            service,
        };
        Ok(Arc::new(quota, GFP_KERNEL_ACCOUNT)?)
    }

    /// Returns the limit.
    pub(super) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    /// Changes the limit. What is charged beyond it stays.
    pub(super) fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Relaxed);
    }

    /// Returns the amount that is charged to the quota now.
    pub(crate) fn used(&self) -> u32 {
        self.used.load(Relaxed)
    }

    /// Adds `amount` to the count. Fails and adds nothing if that would pass the limit.
    fn try_charge(&self, amount: u32) -> Result {
        let fits = |&new: &u32| amount == 0 || new <= self.limit();
        let mut used = self.used();
        while let Some(new) = used.checked_add(amount).filter(fits) {
            match self.used.cmpxchg(used, new, Relaxed) {
                Ok(_) => return self.reserve(amount),
                Err(current) => used = current,
            }
        }
        Err(match &self.service {
            Some((account, _)) => account.refuse(Refusal::OverLimit),
            None => ENOMEM,
        })
    }

    /// Completes a charge of list entries, whose limit the device draws on too, or undoes it.
    fn reserve(&self, amount: u32) -> Result {
        let Some((account, Resource::Les)) = &self.service else {
            return Ok(());
        };
        account.reserve(amount).inspect_err(|_| {
            self.used.fetch_sub(amount, Relaxed);
        })
    }

    /// Subtracts an `amount` that [`Self::try_charge`] added.
    fn uncharge(&self, amount: u32) {
        if let Some((account, Resource::Les)) = &self.service {
            account.unreserve(amount);
        }
        self.used.fetch_sub(amount, Relaxed);
    }
}

/// An amount of a resource that counts against a service's [`Quota`], the device's, or both, until
/// this is dropped. Charging and dropping may sleep.
pub(crate) struct Charge {
    service: Option<Arc<Quota>>,
    device: Option<Arc<Quota>>,
    amount: u32,
}

impl Charge {
    /// Charges `amount` to the service's quota and then to the device's. If either has no room,
    /// this fails with that quota's error and neither stays charged.
    pub(crate) fn new(
        service: Option<&Arc<Quota>>,
        device: Option<&Arc<Quota>>,
        amount: u32,
    ) -> Result<Self> {
        let add = |quota: &Arc<Quota>| quota.try_charge(amount).map(|()| quota.clone());
        let mut charge = Self {
            service: service.map(add).transpose()?,
            device: None,
            amount,
        };
        charge.device = device.map(add).transpose()?;
        Ok(charge)
    }

    /// Runs `change`, which resizes the object, and sets the charge to `amount` if it succeeds.
    ///
    /// While `change` runs, the larger of the old and the new amount is charged. So `change` does
    /// not run if the new amount has no room, and the old amount is still there if it fails.
    pub(crate) fn resize(&mut self, amount: u32, change: impl FnOnce() -> Result) -> Result {
        let growth = amount.saturating_sub(self.amount);
        let mut surplus = Self::new(self.service.as_ref(), self.device.as_ref(), growth)?;
        change()?;
        // Dropping `surplus` now returns only what a smaller object no longer needs.
        surplus.amount = self.amount.saturating_sub(amount);
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for quota in [&self.service, &self.device].into_iter().flatten() {
            quota.uncharge(self.amount);
        }
    }
}

#[kunit_tests(cxiverbs_quota)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_resize_changes_nothing() -> Result {
        let quota = Quota::for_device(50)?;
        let mut charge = Charge::new(None, Some(&quota), 10)?;
        assert_eq!(charge.resize(51, || Ok(())), Err(ENOMEM));
        assert_eq!(charge.resize(50, || Err(EIO)), Err(EIO));
        assert_eq!(charge.resize(5, || Err(EIO)), Err(EIO));
        assert_eq!(quota.used(), 10);
        charge.resize(50, || Ok(()))?;
        assert_eq!(quota.used(), 50);
        charge.resize(5, || Ok(()))?;
        assert_eq!(quota.used(), 5);
        drop(charge);
        assert_eq!(quota.used(), 0);
        Ok(())
    }

    #[test]
    fn both_quotas_are_charged_or_neither() -> Result {
        let accounts = crate::service::account::Accounts::new()?;
        let account = ServiceAccount::new(&accounts, 8, 0)?;
        let service = Quota::for_service(8, &account, Resource::Les)?;
        let device = Quota::for_device(4)?;
        let charge = |amount| Charge::new(Some(&service), Some(&device), amount);
        assert_eq!(charge(9).err(), Some(EDQUOT));
        assert_eq!(charge(5).err(), Some(ENOMEM));
        assert_eq!(accounts.refusals.get(Refusal::OverLimit), 1);
        assert_eq!(account.refusals(), 1);
        assert_eq!((service.used(), device.used()), (0, 0));
        let _charge = charge(4)?;
        assert_eq!((service.used(), device.used()), (4, 4));
        Ok(())
    }
}
