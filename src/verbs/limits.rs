// SPDX-License-Identifier: GPL-2.0

//! The limits that the device advertises, and the accounting that holds everyone to them.
//!
//! All processes together may have a fixed part of each of the device's pools. The rest is the
//! kernel's, which gets no more. So an advertised number can be reached whatever the kernel's
//! consumers do, and no process can take the last QP from the management agents or from storage.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::service::{Charge, Grant, Resource};
use crate::proto::admin::DeviceInfo;

/// The depth of a QP's queues.
pub(super) const MAX_QP_WR: u32 = 1 << 14;
/// The depth of an SRQ.
pub(super) const MAX_SRQ_WR: u32 = 1 << 15;
/// The depth of a CQ. libfabric's RxM asks for this many, by default.
pub(super) const MAX_CQE: u32 = 1 << 18;
/// The buffers in a request.
pub(super) const MAX_SGE: u32 = crate::proto::command::MAX_SGE as u32;
/// The bytes in an inline request.
pub(super) const MAX_INLINE: u32 = crate::proto::command::MAX_INLINE as u32;
/// The outstanding READs and atomics of a QP. The device keeps no state for them.
pub(super) const MAX_READS: u8 = 128;
/// The address handles of a context, which its provider keeps and counts.
pub(super) const MAX_AH: u32 = 1 << 16;
/// The number of the only port.
pub(super) const PORT: u32 = 1;

/// Something of which processes, and the kernel, may have a limited number.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Context,
    Pd,
    Xrcd,
    Mr,
    Mw,
    Cq,
    Qp,
    Srq,
    Receive,
}

impl Kind {
    const COUNT: usize = Self::Receive as usize + 1;

    /// Returns how many of them all processes together may have.
    pub(super) fn limit(self, info: &DeviceInfo) -> u32 {
        match self {
            Self::Context => info.groups / 64 * 63,
            Self::Pd => info.domains / 2,
            Self::Xrcd => info.domains / 8,
            Self::Mr => info.mds / 5 * 4,
            Self::Mw => info.mds / 10,
            Self::Cq => info.eqs / 8 * 5,
            Self::Qp => info.ptes / 8 * 5,
            Self::Srq => info.ptes / 8,
            Self::Receive => info.les / 8 * 7,
        }
    }

    /// Returns the kind that stands for all those that come from the same pool of the device.
    fn pool(self) -> Self {
        match self {
            Self::Xrcd => Self::Pd,
            Self::Mw => Self::Mr,
            Self::Srq => Self::Qp,
            _ => self,
        }
    }

    /// Returns what processes leave of its pool, for the kernel's consumers.
    fn kernel_limit(self, info: &DeviceInfo) -> u32 {
        // No object has index 0.
        let indices = |limit: u32| limit.saturating_sub(1);
        let (size, kinds): (_, &[Self]) = match self {
            Self::Context => (indices(info.groups), &[Self::Context]),
            Self::Pd | Self::Xrcd => (indices(info.domains), &[Self::Pd, Self::Xrcd]),
            Self::Mr | Self::Mw => (indices(info.mds), &[Self::Mr, Self::Mw]),
            Self::Cq => (indices(info.eqs), &[Self::Cq]),
            Self::Qp | Self::Srq => (indices(info.ptes), &[Self::Qp, Self::Srq]),
            Self::Receive => (info.les, &[Self::Receive]),
        };
        size.saturating_sub(kinds.iter().map(|kind| kind.limit(info)).sum())
    }

    /// Returns what a service counts it as. It counts contexts and domains by itself.
    fn resource(self) -> Option<Resource> {
        match self {
            Self::Context | Self::Pd | Self::Xrcd => None,
            Self::Mr | Self::Mw => Some(Resource::Mrs),
            Self::Cq => Some(Resource::Eqs),
            Self::Qp | Self::Srq => Some(Resource::Ptes),
            Self::Receive => Some(Resource::Les),
        }
    }
}

/// Whose part of the device's pools.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Processes,
    Kernel,
}

/// What the processes of one device have, or what the kernel's consumers have.
pub(super) struct Usage {
    info: DeviceInfo,
    part: Part,
    used: [Atomic<u32>; Kind::COUNT],
}

impl Usage {
    pub(super) fn new(info: DeviceInfo, part: Part) -> Result<Arc<Self>> {
        let used = core::array::from_fn(|_| Atomic::new(0));
        Ok(Arc::new(Self { info, part, used }, GFP_KERNEL)?)
    }

    #[expect(clippy::indexing_slicing, reason = "each kind has a count")]
    fn used(&self, kind: Kind) -> &Atomic<u32> {
        &self.used[kind as usize]
    }

    pub(super) fn take(self: &Arc<Self>, kind: Kind, amount: u32) -> Result<Share> {
        let (kind, limit) = match self.part {
            Part::Processes => (kind, kind.limit(&self.info)),
            Part::Kernel => (kind.pool(), kind.kernel_limit(&self.info)),
        };
        let used = self.used(kind);
        let mut old = used.load(Relaxed);
        loop {
            let new = old.checked_add(amount).filter(|&new| new <= limit);
            match used.cmpxchg(old, new.ok_or(ENOMEM)?, Relaxed) {
                Ok(_) => break,
                Err(seen) => old = seen,
            }
        }
        Ok(Share {
            usage: self.clone(),
            kind,
            amount,
        })
    }
}

/// A part of a [`Usage`], which goes back on drop.
pub(super) struct Share {
    usage: Arc<Usage>,
    kind: Kind,
    amount: u32,
}

impl Share {
    fn shrink(&mut self, amount: u32) {
        self.usage
            .used(self.kind)
            .fetch_sub(self.amount - amount, Relaxed);
        self.amount = amount;
    }

    fn resize(&mut self, amount: u32) -> Result {
        match amount.checked_sub(self.amount) {
            Some(more) => {
                self.amount += core::mem::take(&mut self.usage.take(self.kind, more)?.amount)
            }
            None => self.shrink(amount),
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

/// Who pays for an object: a service, and a part of the device's pools.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) grant: Grant,
    pub(super) usage: Arc<Usage>,
}

impl Account {
    /// Takes `amount` of `kind`. Past a service's limit that is `EDQUOT`, past the device's `ENOMEM`.
    pub(super) fn claim(&self, kind: Kind, amount: u32) -> Result<Claim> {
        let charge = kind.resource().map(|of| self.grant.charge(of, amount));
        Ok(Claim {
            charge: charge.transpose()?,
            share: self.usage.take(kind, amount)?,
            amount,
        })
    }
}

/// What an object has taken from its [`Account`], which goes back on drop.
pub(super) struct Claim {
    charge: Option<Charge>,
    share: Share,
    amount: u32,
}

impl Claim {
    /// Makes the claim cover `amount` if `change` succeeds. It covers both amounts meanwhile.
    pub(super) fn resize(&mut self, amount: u32, change: impl FnOnce() -> Result) -> Result {
        let result = self.set(amount.max(self.amount)).and_then(|()| change());
        if result.is_ok() {
            self.amount = amount;
        }
        self.set(self.amount).and(result)
    }

    /// Only growing can fail.
    fn set(&mut self, amount: u32) -> Result {
        self.charge
            .iter_mut()
            .try_for_each(|charge| charge.resize(amount))?;
        self.share.resize(amount)
    }
}

#[kunit_tests(cxiverbs_limits)]
mod tests {
    use super::*;

    fn usage() -> Result<Arc<Usage>> {
        let info = DeviceInfo {
            ptes: 80,
            ..DeviceInfo::default()
        };
        Usage::new(info, Part::Processes)
    }

    #[test]
    fn the_limit_is_reached_and_one_more_refused() -> Result {
        let usage = usage()?;
        let all = usage.take(Kind::Qp, 50)?;
        assert_eq!(usage.take(Kind::Qp, 1).err(), Some(ENOMEM));
        assert_eq!(usage.take(Kind::Qp, u32::MAX).err(), Some(ENOMEM));
        assert!(usage.take(Kind::Srq, 10).is_ok());
        drop(all);
        assert!(usage.take(Kind::Qp, 50).is_ok());
        Ok(())
    }

    #[test]
    fn a_failed_resize_changes_nothing() -> Result {
        let usage = usage()?;
        let used = || usage.used(Kind::Qp).load(Relaxed);
        let mut claim = Claim {
            charge: None,
            share: usage.take(Kind::Qp, 10)?,
            amount: 10,
        };
        assert_eq!(claim.resize(51, || Ok(())), Err(ENOMEM));
        assert_eq!(claim.resize(50, || Err(EIO)), Err(EIO));
        assert_eq!(claim.resize(5, || Err(EIO)), Err(EIO));
        assert_eq!(used(), 10);
        claim.resize(50, || Ok(()))?;
        assert_eq!(used(), 50);
        claim.resize(5, || Ok(()))?;
        assert_eq!(used(), 5);
        drop(claim);
        assert_eq!(used(), 0);
        Ok(())
    }
}
