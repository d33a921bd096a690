// SPDX-License-Identifier: GPL-2.0

//! The limits that the device advertises, and the quotas that enforce them.
//!
//! All processes together may have a fixed part of each of the device's pools. The rest is the
//! kernel's, which gets no more. So an advertised number can be reached whatever the kernel's
//! consumers do, and no process can take the last QP from the management agents or from storage.
//!
//! Each of the two parts has its [`DeviceQuotas`]. An object also counts against the limits of its
//! service, and an [`Account`] charges it to both.

use kernel::{prelude::*, sync::Arc};

use crate::proto::admin::DeviceInfo;
use crate::service::{Charge, Grant, Quota, Resource};

/// The most work requests in a QP's send queue or receive queue.
pub(super) const MAX_QP_WR: u32 = 1 << 14;
/// The most work requests in an SRQ.
pub(super) const MAX_SRQ_WR: u32 = 1 << 15;
/// The most outstanding operations on an SRQ's tagged buffers, which the provider's ring has room for.
pub(super) const MAX_TAG_OPS: u32 = 1 << 15;
/// The most entries in a CQ. libfabric's RxM asks for this many by default.
pub(super) const MAX_CQE: u32 = 1 << 18;
/// The most scatter/gather entries in a work request.
pub(super) const MAX_SGE: u32 = crate::proto::command::MAX_SGE as u32;
/// The most bytes of inline data in a work request.
pub(super) const MAX_INLINE: u32 = crate::proto::command::MAX_INLINE as u32;
/// The most outstanding READs and atomics of a QP.
pub(super) const MAX_RD_ATOMIC: u8 = crate::proto::admin::MAX_READ_DEPTH;
/// The most address handles of a context. The provider keeps and counts them.
pub(super) const MAX_AH: u32 = 1 << 16;
/// The number of the only port.
pub(super) const PORT: u32 = 1;

/// The types of verbs object whose number the device limits.
#[derive(Clone, Copy)]
pub(super) enum VerbsObject {
    Context,
    Pd,
    Xrcd,
    Mr,
    Mw,
    Cq,
    Qp,
    Srq,
    /// Room for one work request in a receive queue or an SRQ, or for one tagged buffer.
    Receive,
}

impl VerbsObject {
    /// Returns how many objects of this type all processes together may have.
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

    /// Returns the resource of a service that this type of object is charged to.
    ///
    /// Contexts and domains give `None`, because [`crate::service`] charges those itself.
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

/// The quotas for one part of the device: that of all processes together, or that of the kernel.
pub(super) struct DeviceQuotas {
    contexts: Arc<Quota>,
    pds: Arc<Quota>,
    xrcds: Arc<Quota>,
    mrs: Arc<Quota>,
    mws: Arc<Quota>,
    cqs: Arc<Quota>,
    qps: Arc<Quota>,
    srqs: Arc<Quota>,
    receives: Arc<Quota>,
}

impl DeviceQuotas {
    /// Creates the quotas that all processes share, whose limits are the advertised ones.
    pub(super) fn for_processes(info: &DeviceInfo) -> Result<Arc<Self>> {
        let quota = |object: VerbsObject| Quota::for_device(object.limit(info));
        let quotas = Self {
            contexts: quota(VerbsObject::Context)?,
            pds: quota(VerbsObject::Pd)?,
            xrcds: quota(VerbsObject::Xrcd)?,
            mrs: quota(VerbsObject::Mr)?,
            mws: quota(VerbsObject::Mw)?,
            cqs: quota(VerbsObject::Cq)?,
            qps: quota(VerbsObject::Qp)?,
            srqs: quota(VerbsObject::Srq)?,
            receives: quota(VerbsObject::Receive)?,
        };
        Ok(Arc::new(quotas, GFP_KERNEL)?)
    }

    /// Creates the quotas of the kernel's consumers, which get what processes cannot have.
    ///
    /// Objects that come from the same pool of the device, such as QPs and SRQs, share a quota.
    pub(super) fn for_kernel(info: &DeviceInfo) -> Result<Arc<Self>> {
        let remainder = |size: u32, objects: &[VerbsObject]| {
            let for_processes = objects.iter().map(|object| object.limit(info)).sum();
            Quota::for_device(size.saturating_sub(for_processes))
        };
        // No object has index 0.
        let indices = |limit: u32| limit.saturating_sub(1);
        let domains = remainder(indices(info.domains), &[VerbsObject::Pd, VerbsObject::Xrcd])?;
        let mds = remainder(indices(info.mds), &[VerbsObject::Mr, VerbsObject::Mw])?;
        let ptes = remainder(indices(info.ptes), &[VerbsObject::Qp, VerbsObject::Srq])?;
        let quotas = Self {
            contexts: remainder(indices(info.groups), &[VerbsObject::Context])?,
            pds: domains.clone(),
            xrcds: domains,
            mrs: mds.clone(),
            mws: mds,
            cqs: remainder(indices(info.eqs), &[VerbsObject::Cq])?,
            qps: ptes.clone(),
            srqs: ptes,
            receives: remainder(info.les, &[VerbsObject::Receive])?,
        };
        Ok(Arc::new(quotas, GFP_KERNEL)?)
    }

    /// Returns the quota that counts objects of this type.
    fn quota(&self, object: VerbsObject) -> &Arc<Quota> {
        match object {
            VerbsObject::Context => &self.contexts,
            VerbsObject::Pd => &self.pds,
            VerbsObject::Xrcd => &self.xrcds,
            VerbsObject::Mr => &self.mrs,
            VerbsObject::Mw => &self.mws,
            VerbsObject::Cq => &self.cqs,
            VerbsObject::Qp => &self.qps,
            VerbsObject::Srq => &self.srqs,
            VerbsObject::Receive => &self.receives,
        }
    }

    /// Charges `amount` objects to the device alone, or fails with `ENOMEM`.
    pub(super) fn charge(&self, object: VerbsObject, amount: u32) -> Result<Charge> {
        Charge::new(None, Some(self.quota(object)), amount)
    }
}

/// The quotas that new objects are charged to: those of a service, and those of the device.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) grant: Grant,
    pub(super) device_quotas: Arc<DeviceQuotas>,
}

impl Account {
    /// Charges `amount` objects to the service and the device.
    ///
    /// Fails with `EDQUOT` past the service's limit, with `ENOMEM` past the device's, and with
    /// `EPERM` if the service has revoked the grant.
    pub(super) fn charge(&self, object: VerbsObject, amount: u32) -> Result<Charge> {
        let service = object.resource().map(|resource| self.grant.quota(resource));
        let device = self.device_quotas.quota(object);
        Charge::new(service.transpose()?, Some(device), amount)
    }
}

#[kunit_tests(cxiverbs_limits)]
mod tests {
    use super::*;

    fn device_with_80_ptes() -> DeviceInfo {
        DeviceInfo {
            ptes: 80,
            ..DeviceInfo::default()
        }
    }

    #[test]
    fn the_limit_is_reached_and_one_more_refused() -> Result {
        let quotas = DeviceQuotas::for_processes(&device_with_80_ptes())?;
        let all = quotas.charge(VerbsObject::Qp, 50)?;
        assert_eq!(quotas.charge(VerbsObject::Qp, 1).err(), Some(ENOMEM));
        assert_eq!(quotas.charge(VerbsObject::Qp, u32::MAX).err(), Some(ENOMEM));
        assert!(quotas.charge(VerbsObject::Srq, 10).is_ok());
        drop(all);
        assert!(quotas.charge(VerbsObject::Qp, 50).is_ok());
        Ok(())
    }

    #[test]
    fn kernel_qps_and_srqs_share_the_remaining_ptes() -> Result {
        // Processes may have 50 QPs and 10 SRQs, and index 0 is not used.
        let quotas = DeviceQuotas::for_kernel(&device_with_80_ptes())?;
        let _qps = quotas.charge(VerbsObject::Qp, 15)?;
        assert_eq!(quotas.charge(VerbsObject::Srq, 5).err(), Some(ENOMEM));
        assert!(quotas.charge(VerbsObject::Srq, 4).is_ok());
        Ok(())
    }
}
