// SPDX-License-Identifier: GPL-2.0

//! Memory windows. Each is an MD, which its owner binds and invalidates through a TXQ.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        Arc,
    },
};

use super::device::Device;
use super::domain::{Domain, Pd};
use super::key::KeySource;
use super::limits::VerbsObject;
use super::quota::Charge;
use crate::hw;
use crate::proto::admin::MdKind;
use crate::rdma::{self, MwType};

/// Counts the memory windows that a domain has created and destroyed.
///
/// The device may refuse to deregister a region only if a window is bound to it. These counts let
/// the driver detect a faulty device that refuses when the domain has no window.
pub(super) struct WindowCount {
    /// Incremented before the device creates a window.
    created: Atomic<u64>,
    /// Incremented after the device has destroyed a window, or has failed to create it.
    destroyed: Atomic<u64>,
}

impl WindowCount {
    pub(super) fn new() -> Self {
        Self {
            created: Atomic::new(0),
            destroyed: Atomic::new(0),
        }
    }

    /// Returns a closure that tells whether any window has existed between this call and its own.
    pub(super) fn existence_check(&self) -> impl FnOnce() -> bool + '_ {
        let destroyed = self.destroyed.load(Acquire);
        move || self.created.load(Acquire) != destroyed
    }
}

/// Counts one window as existing in its domain's [`WindowCount`], until this is dropped.
struct WindowCountGuard(Arc<Domain>);

impl WindowCountGuard {
    /// Counts a window that is about to be created in `domain`.
    fn new(domain: &Arc<Domain>) -> Self {
        domain.windows.created.fetch_add(1, Full);
        Self(domain.clone())
    }
}

impl Drop for WindowCountGuard {
    fn drop(&mut self) {
        self.0.windows.destroyed.fetch_add(1, Full);
    }
}

/// A memory window of type 1 or 2.
pub(crate) struct Mw {
    _md: hw::Md,
    _count_guard: WindowCountGuard,
    _charge: Charge,
    rkey: u32,
}

impl rdma::Mw<Device> for Mw {
    fn allocate(Pd(domain): &Pd, kind: MwType) -> impl PinInit<Self, Error> {
        let charge = domain.account.charge(VerbsObject::Mw, 1)?;
        let count_guard = WindowCountGuard::new(domain);
        let (md, key) = KeySource::Narrow.create(&domain.account.grant, |key| {
            let spec = hw::MdSpec {
                kind: match kind {
                    MwType::One => MdKind::Window1,
                    MwType::Two => MdKind::Window2,
                },
                key: Some(key),
                ..Default::default()
            };
            Ok((hw::Md::create(&domain.hw, spec, None)?, key))
        })?;
        Ok(Self {
            _md: md,
            _count_guard: count_guard,
            _charge: charge,
            rkey: key.get().try_into()?,
        })
    }

    fn rkey(&self) -> u32 {
        self.rkey
    }
}
