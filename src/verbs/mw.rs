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
use super::key::Source;
use super::limits::VerbsObject;
use super::quota::Charge;
use crate::hw;
use crate::proto::admin::MdKind;
use crate::rdma::{self, MwType};

/// How many windows a domain has ever begun to create, and how many of those are gone.
pub(super) struct Windows {
    begun: Atomic<u64>,
    gone: Atomic<u64>,
}

impl Windows {
    pub(super) fn new() -> Self {
        Self {
            begun: Atomic::new(0),
            gone: Atomic::new(0),
        }
    }

    /// Returns a test of whether a window has existed at any time since this call.
    pub(super) fn any_from_now(&self) -> impl FnOnce() -> bool + '_ {
        let gone = self.gone.load(Acquire);
        move || self.begun.load(Acquire) != gone
    }
}

/// A window's place in the [`Windows`] of its domain.
struct Counted(Arc<Domain>);

impl Counted {
    fn new(domain: &Arc<Domain>) -> Self {
        domain.windows.begun.fetch_add(1, Full);
        Self(domain.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.windows.gone.fetch_add(1, Full);
    }
}

pub(crate) struct Mw {
    _md: hw::Md,
    _counted: Counted,
    _charge: Charge,
    rkey: u32,
}

impl rdma::Mw<Device> for Mw {
    fn allocate(Pd(domain): &Pd, kind: MwType) -> impl PinInit<Self, Error> {
        let charge = domain.account.charge(VerbsObject::Mw, 1)?;
        let counted = Counted::new(domain);
        let (md, key) = Source::Narrow.create(&domain.account.grant, |key| {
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
            _counted: counted,
            _charge: charge,
            rkey: key.get().try_into()?,
        })
    }

    fn rkey(&self) -> u32 {
        self.rkey
    }
}
