// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues. Each is a shared PTE with a TGQ.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::datapath::ReceiveQueue;
use super::device::Device;
use super::domain::Domain;
use super::limits::{VerbsObject, MAX_SGE, MAX_SRQ_WR};
use super::{check_flags_and_reserved, memory, require};
use crate::proto::admin::{CmdqKind, PteState, Transport};
use crate::proto::{notify::NotificationKind, tag::MAX_TAGS, validate::PteSettings};
use crate::rdma::{self, Details, RecvList, SrqAttr, SrqEvent, SrqHandle, SrqInit, User};
use crate::service::Charge;
use crate::{abi, hw};

/// The parts of an SRQ that resizing it or setting its limit changes.
struct SrqState {
    tgq: hw::Cmdq,
    max_wr: u32,
    /// The limit as it was last set. The device clears its own when that is reached.
    limit: u32,
    /// The charge for `max_wr` receives.
    receives: Charge,
}

/// A shared receive queue, of a process or of a kernel consumer.
#[pin_data]
pub(crate) struct Srq {
    #[pin]
    queue: Mutex<SrqState>,
    pub(super) pte: hw::Pte,
    /// Only for a consumer in the kernel.
    kernel: Option<Arc<ReceiveQueue>>,
    _charges: (Charge, Charge, [Charge; 3]),
    domain: Arc<Domain>,
    max_sge: u32,
}

impl hw::Listener for SrqHandle {
    fn notify(&self, kind: NotificationKind) {
        match kind {
            NotificationKind::SharedLimit => self.raise(SrqEvent::LimitReached),
            NotificationKind::SharedFatal => self.raise(SrqEvent::Fatal),
            _ => {}
        }
    }
}

/// Validates a process's request, and pins the ring that it supplies for the SRQ's TGQ.
fn pin_ring(user: &User<'_, Device, abi::cxiverbs_create_srq>) -> Result<hw::Ring> {
    check_flags_and_reserved(user.request.comp_mask, 0, &user.request.reserved)?;
    memory::pin_command_ring(user.context.group.nic(), user.memory, &user.request.tgq)
}

impl Srq {
    /// Returns the queue that a kernel consumer posts to, or `EINVAL` for the SRQ of a process.
    pub(super) fn kernel(&self) -> Result<&Arc<ReceiveQueue>> {
        self.kernel.as_ref().ok_or(EINVAL)
    }
}

impl rdma::PostRecv for Srq {
    fn post_recv(&self, list: &mut RecvList<'_>) -> Result {
        self.kernel()?.post(list)
    }
}

impl rdma::Srq<Device> for Srq {
    type Request = abi::cxiverbs_create_srq;
    type Response = abi::cxiverbs_create_srq_resp;

    fn create(
        user: Option<User<'_, Device, Self::Request>>,
        init: SrqInit<'_, Device>,
        handle: SrqHandle,
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let SrqInit {
                max_wr, max_sge, ..
            } = init;
            require((1..=MAX_SRQ_WR).contains(&max_wr) && max_sge <= MAX_SGE)?;
            require(
                init.tags
                    .is_none_or(|(tags, _)| (1..=MAX_TAGS).contains(&tags)),
            )?;
            let tags = init.tags.map_or(0, |(tags, _)| tags);
            let domain = init.pd.0.clone();
            let account = &domain.account;
            let charges = (
                account.charge(VerbsObject::Srq, 1)?,
                account.charge(VerbsObject::Receive, tags)?,
                account.grant.charge_cmdqs(0, 1)?,
            );
            let receives = account.charge(VerbsObject::Receive, max_wr)?;
            let ring = user.as_ref().map(pin_ring).transpose()?;

            let cq = (init.xrc.map(|(_, cq)| cq)).or(init.tags.map(|(_, cq)| cq));
            let eq = cq.map(|cq| cq.eq.lock());
            let spec = hw::PteSpec {
                transport: Transport::Shared,
                receives: max_wr,
                eq: eq.as_deref(),
                tags,
                xrc_domain: init.xrc.map(|(xrcd, _)| &*xrcd.0.hw),
                ..Default::default()
            };
            let pte = hw::Pte::create(&domain.hw, spec, Arc::new(handle, GFP_KERNEL_ACCOUNT)?)?;
            let (kernel, tgq) = match ring {
                Some(ring) => (None, hw::Cmdq::create(&pte, CmdqKind::Target, None, ring)?),
                None => {
                    let (queue, tgq) =
                        ReceiveQueue::for_srq(&pte, domain.hw.vni(), max_wr, max_sge)?;
                    (Some(queue), tgq)
                }
            };
            // Nothing can fail from here on, so the TGQ never outlives the PTE.
            Ok(try_pin_init!(Self {
                queue <- new_mutex!(SrqState { tgq, max_wr, limit: 0, receives }),
                pte,
                kernel,
                _charges: charges,
                domain,
                max_sge,
            }))
        })
    }

    fn number(&self) -> u32 {
        self.pte.index().into()
    }

    fn response(&self) -> Self::Response {
        Self::Response {
            pte: self.number(),
            tgq_bell: self.queue.lock().tgq.bell(),
            vni: self.domain.hw.vni().get(),
            ..Default::default()
        }
    }

    fn modify(
        &self,
        user: Option<User<'_, Device, Self::Request>>,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result {
        let Some(max_wr) = max_wr else {
            if let Some(User { request, .. }) = user {
                check_flags_and_reserved(request.comp_mask, 0, &request.reserved)?;
                require(memory::is_absent(&request.tgq))?;
            }
            if let Some(limit) = limit {
                let mut queue = self.queue.lock();
                self.pte.set_limit(limit)?;
                queue.limit = limit;
            }
            return Ok(());
        };
        require((1..=MAX_SRQ_WR).contains(&max_wr))?;
        let ring = pin_ring(&user.ok_or(EOPNOTSUPP)?)?;
        let queue = &mut *self.queue.lock();
        let resize = || self.pte.resize(&mut queue.tgq, max_wr, ring, limit);
        queue.receives.resize(max_wr, resize)?;
        queue.max_wr = max_wr;
        queue.limit = limit.unwrap_or(queue.limit);
        Ok(())
    }

    fn query(&self) -> Result<SrqAttr> {
        let queue = self.queue.lock();
        let info = self.pte.query(PteSettings {
            transport: Transport::Shared,
            state: PteState::ReadyToReceive,
            limit: queue.limit,
            receives: queue.max_wr,
            ..PteSettings::default()
        })?;
        Ok(SrqAttr {
            max_wr: queue.max_wr,
            max_sge: self.max_sge,
            limit: info.limit,
        })
    }

    fn describe(&self, details: &mut Details) -> Result {
        details.put(c"pte", self.pte.index())?;
        self.domain.describe(details)
    }
}
