// SPDX-License-Identifier: GPL-2.0

//! Completion queues. Each is an event queue, whose ring a process supplies and reads itself.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::device::Device;
use super::limits::{Claim, Kind, MAX_CQE};
use super::{memory, require, understood};
use crate::proto::{notify::NotificationKind, ring::eq::SPARE_SLOTS};
use crate::rdma::{self, CqAttr, CqHandle, Details, User};
use crate::{abi, hw};

#[pin_data]
pub(crate) struct Cq {
    #[pin]
    pub(super) eq: Mutex<hw::Eq>,
    _claim: Claim,
    vector: u8,
}

impl hw::Listener for CqHandle {
    fn notify(&self, kind: NotificationKind) {
        match kind {
            NotificationKind::EqOverrun => self.failed(),
            _ => self.completed(),
        }
    }
}

/// Pins the ring that a process supplies for `entries` completions.
fn ring(user: &User<'_, Device, abi::cxiverbs_create_cq>, entries: u32) -> Result<hw::Ring> {
    let request = &user.request;
    understood(request.comp_mask, 0, &request.reserved)?;
    memory::ring(
        user.context.group.nic(),
        user.memory,
        &request.ring,
        entries + SPARE_SLOTS,
    )
}

impl rdma::Cq<Device> for Cq {
    type Request = abi::cxiverbs_create_cq;
    type Response = abi::cxiverbs_create_cq_resp;

    fn create(
        device: &Arc<Device>,
        user: Option<User<'_, Device, Self::Request>>,
        attr: CqAttr,
        handle: CqHandle,
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            require((1..=MAX_CQE).contains(&attr.entries))?;
            let vector = attr.vector.try_into()?;
            let owner = device.owner(user.as_ref());
            let claim = owner.account(0, 0, None)?.claim(Kind::Cq, 1)?;
            let ring = ring(&user.ok_or(EOPNOTSUPP)?, attr.entries)?;
            let listener = Arc::new(handle, GFP_KERNEL_ACCOUNT)?;
            let eq = hw::Eq::create(&owner.group, ring, vector, listener)?;
            Ok(try_pin_init!(Self {
                eq <- new_mutex!(eq),
                _claim: claim,
                vector,
            }))
        })
    }

    fn response(&self) -> Self::Response {
        Self::Response {
            comp_mask: 0,
            eq: self.eq.lock().index().into(),
        }
    }

    fn resize(&self, user: User<'_, Device, Self::Request>, entries: u32) -> Result {
        require((1..=MAX_CQE).contains(&entries))?;
        let ring = ring(&user, entries)?;
        self.eq.lock().resize(ring)
    }

    fn describe(&self, details: &mut Details) -> Result {
        details.put(c"eq", self.eq.lock().index())?;
        details.put(c"vector", self.vector)
    }
}
