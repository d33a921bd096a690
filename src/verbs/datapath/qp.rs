// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer's QP.

use kernel::{prelude::*, sync::Arc};

use super::cq::{AttachedQp, QpAttachment};
use super::encode::{self, SendEncoder};
use super::{send::SendQueue, KernelCq, ReceiveQueue};
use crate::hw::{Cmdq, CommandRing, Pte};
use crate::proto::admin::{CmdqKind, PteModify, PteState, Transport};
use crate::proto::key::Vni;
use crate::rdma::{QpCapacity, QpHandle, QpInit, RecvList, SendList};
use crate::verbs::device::Device;

/// The data path of a kernel consumer's QP: its send and receive queues, attached to their CQs.
///
/// The PTE must be in the reset state when this is dropped.
pub(in crate::verbs) struct KernelQp {
    send_cq: QpAttachment,
    /// `None` if it is the same CQ as `send_cq`.
    recv_cq: Option<QpAttachment>,
    sends: Arc<SendQueue>,
    receives: Arc<ReceiveQueue>,
    _txq: Cmdq,
    /// `None` if an SRQ supplies the receives.
    tgq: Option<Cmdq>,
}

impl KernelQp {
    /// Creates the command queues of `pte` in kernel memory, and attaches the QP to its CQs.
    pub(in crate::verbs) fn new(
        pte: &Pte,
        transport: Transport,
        vni: Vni,
        init: &QpInit<'_, Device>,
        handle: QpHandle,
    ) -> Result<Self> {
        let (send, recv) = init.send_cq.zip(init.recv_cq).ok_or(EINVAL)?;
        let (send_cq, recv_cq) = (send.kernel()?, recv.kernel()?);
        let QpCapacity {
            max_send_wr,
            max_send_sge,
            max_recv_wr,
            max_recv_sge,
            max_inline_data,
            ..
        } = init.capacity;
        let slots = max_send_wr.saturating_mul(encode::send_slots(max_send_sge, max_inline_data)?);
        let (ring, memory) = CommandRing::new(pte.nic(), slots)?;
        let eq = send.eq.lock();
        let txq = Cmdq::create(pte, CmdqKind::Transmit, Some(&eq), memory)?;
        let encoder = SendEncoder {
            pte: pte.index(),
            transport,
            eq: eq.index(),
            max_sge: max_send_sge,
            max_inline: max_inline_data,
        };
        drop(eq);
        let sends = SendQueue::new(ring, txq.doorbell(), encoder, max_send_wr);
        let sends = Arc::pin_init(sends, GFP_KERNEL)?;
        let (receives, tgq) = match init.srq {
            Some(srq) => (srq.kernel()?.clone(), None),
            None => {
                let (queue, tgq) = ReceiveQueue::for_qp(pte, vni, max_recv_wr, max_recv_sge)?;
                (queue, Some(tgq))
            }
        };

        let attach = |cq| {
            let attached = AttachedQp {
                qp: handle.clone(),
                transport,
                sends: Arc::ptr_eq(cq, send_cq).then(|| sends.clone()),
                receives: Arc::ptr_eq(cq, recv_cq).then(|| receives.clone()),
                last_event: None,
            };
            KernelCq::attach(cq, pte.endpoint(), attached)
        };
        let separate_cqs = !Arc::ptr_eq(send_cq, recv_cq);
        Ok(Self {
            send_cq: attach(send_cq)?,
            recv_cq: separate_cqs.then(|| attach(recv_cq)).transpose()?,
            sends,
            receives,
            _txq: txq,
            tgq,
        })
    }

    /// Changes the PTE's state and attributes, and tells the queues. A reset also discards the QP's
    /// outstanding requests and unpolled completions.
    pub(in crate::verbs) fn modify(&self, pte: &Pte, request: PteModify) -> Result {
        let resets = !request.keep_state && request.state == PteState::Reset;
        if resets {
            self.set_state(PteState::Reset);
        }
        pte.modify(request)?;
        if resets {
            self.send_cq.clean();
            self.recv_cq.iter().for_each(QpAttachment::clean);
        } else if !request.keep_state {
            self.set_state(request.state);
        }
        Ok(())
    }

    /// Tells both queues the QP's state, which decides whether they accept posts.
    fn set_state(&self, state: PteState) {
        self.sends.set_state(state);
        self.receives.set_accepts_posts(state != PteState::Reset);
    }

    /// Posts a list of work requests to the send queue.
    pub(in crate::verbs) fn post_send(&self, list: &mut SendList<'_, Device>) -> Result {
        self.sends.post(list)
    }

    /// Posts a list of work requests to the receive queue. Fails if the QP uses an SRQ.
    pub(in crate::verbs) fn post_recv(&self, list: &mut RecvList<'_>) -> Result {
        if self.tgq.is_none() {
            return Err(EINVAL);
        }
        self.receives.post(list)
    }
}
