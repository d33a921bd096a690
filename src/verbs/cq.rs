// SPDX-License-Identifier: GPL-2.0

//! Completion queues. Each is an event queue on the device.
//!
//! A process supplies its CQ's ring and reads it itself. A kernel consumer polls a [`KernelCq`].

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::datapath::KernelCq;
use super::device::Device;
use super::limits::{VerbsObject, MAX_CQE};
use super::{check_flags_and_reserved, memory, require};
use crate::proto::{notify::NotificationKind, ring::eq::SPARE_SLOTS};
use crate::rdma::{self, Arm, Completions, CqAttr, CqHandle, Details, User};
use crate::service::Charge;
use crate::{abi, hw};

/// A completion queue, of a process or of a kernel consumer.
#[pin_data]
pub(crate) struct Cq {
    #[pin]
    pub(super) eq: Mutex<hw::Eq>,
    /// Only for a consumer in the kernel.
    kernel: Option<Arc<KernelCq>>,
    _charge: Charge,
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
fn pin_ring(user: &User<'_, Device, abi::cxiverbs_create_cq>, entries: u32) -> Result<hw::Ring> {
    let request = &user.request;
    check_flags_and_reserved(request.comp_mask, 0, &request.reserved)?;
    memory::pin_ring(
        user.context.group.nic(),
        user.memory,
        &request.ring,
        entries + SPARE_SLOTS,
    )
}

impl Cq {
    /// Returns the CQ that a kernel consumer polls, or `EINVAL` for the CQ of a process.
    pub(super) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        self.kernel.as_ref().ok_or(EINVAL)
    }
}

impl rdma::Poll for Cq {
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        self.kernel()?.poll(out)
    }

    fn arm(&self, arm: Arm) -> Result<bool> {
        self.kernel()?.arm(arm)
    }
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
            let charge = owner.account(0, 0, None)?.charge(VerbsObject::Cq, 1)?;
            let (kernel, ring, listener): (_, _, Arc<dyn hw::Listener>) = match &user {
                Some(user) => (
                    None,
                    pin_ring(user, attr.entries)?,
                    Arc::new(handle, GFP_KERNEL_ACCOUNT)?,
                ),
                // `struct ib_wc` has no field for a timestamp.
                None if attr.timestamps => return Err(EOPNOTSUPP),
                None => {
                    let (kernel, ring) = KernelCq::new(&device.nic, attr.entries, handle)?;
                    (Some(kernel.clone()), ring, kernel)
                }
            };
            let eq = hw::Eq::create(&owner.group, ring, vector, listener)?;
            Ok(try_pin_init!(Self {
                eq <- new_mutex!(eq),
                kernel,
                _charge: charge,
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
        let ring = pin_ring(&user, entries)?;
        self.eq.lock().resize(ring)
    }

    fn moderate(&self, count: u16, period: u16) -> Result {
        self.eq.lock().moderate(count, period)
    }

    fn describe(&self, details: &mut Details) -> Result {
        details.put(c"eq", self.eq.lock().index())?;
        details.put(c"vector", self.vector)
    }
}
