// SPDX-License-Identifier: GPL-2.0

//! The receive queue of a kernel consumer's QP or SRQ.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

use super::encode::{self, EncodedCommand, RecvEncoder};
use super::outstanding::{Fifo, TagTable};
use super::CompletedWr;
use crate::hw::{Cmdq, CommandRing, Doorbell, Pte};
use crate::proto::admin::{CmdqKind, Transport};
use crate::proto::code::{HeaderKind, Status};
use crate::proto::{event::TargetEvent, key::Vni, validate::PostedReceive};
use crate::rdma::{Completion, DatagramSource, RecvList, WcData, WcOpcode, WcStatus, WrId};

/// An outstanding receive: its work request id, and the total length of its buffers.
struct Request {
    id: WrId,
    size: u64,
}

/// The outstanding receives of a queue.
enum Requests {
    /// Those of a QP, which complete in the order of posting.
    Qp(Fifo<Request>),
    /// Those of an SRQ, which complete in any order, as their messages finish arriving.
    Srq(TagTable<Request>),
}

/// The part of a [`ReceiveQueue`] that its lock protects: the ring and the outstanding receives.
struct State {
    ring: CommandRing,
    requests: Requests,
    /// False while the QP is in the reset state. Always true for an SRQ.
    accepts_posts: bool,
}

impl State {
    /// Writes the requests of `list` to the ring and records them, up to the first that fails.
    fn post(&mut self, encoder: &RecvEncoder, list: &mut RecvList<'_>) -> Result {
        if !self.accepts_posts {
            return Err(EINVAL);
        }
        while let Some(request) = list.peek() {
            let mut command = EncodedCommand::default();
            let tag = match &mut self.requests {
                Requests::Qp(fifo) => fifo.next_tag(),
                Requests::Srq(table) => table.next_tag(),
            }?;
            let size = encoder.encode(request.buffers()?, tag, &mut command)?;
            self.ring.push(command.slots())?;
            let id = request.accept();
            match &mut self.requests {
                Requests::Qp(fifo) => fifo.push(Request { id, size }, true),
                Requests::Srq(table) => table.insert(Request { id, size }),
            }?;
        }
        Ok(())
    }
}

/// The receive queue of a kernel consumer's QP or SRQ: a TGQ's ring, and the outstanding receives.
#[pin_data]
pub(in crate::verbs) struct ReceiveQueue {
    #[pin]
    state: SpinLockIrq<State>,
    encoder: RecvEncoder,
    doorbell: Doorbell,
}

impl ReceiveQueue {
    /// Creates the receive queue of an SRQ, and the TGQ on the device that reads its ring.
    pub(in crate::verbs) fn for_srq(
        pte: &Pte,
        vni: Vni,
        depth: u32,
        max_sge: u32,
    ) -> Result<(Arc<Self>, Cmdq)> {
        Self::new(
            pte,
            vni,
            depth,
            max_sge,
            Requests::Srq(TagTable::new(depth)?),
        )
    }

    /// Creates the receive queue of a QP, and the TGQ on the device that reads its ring.
    pub(super) fn for_qp(
        pte: &Pte,
        vni: Vni,
        depth: u32,
        max_sge: u32,
    ) -> Result<(Arc<Self>, Cmdq)> {
        Self::new(pte, vni, depth, max_sge, Requests::Qp(Fifo::new(depth)?))
    }

    /// Allocates a ring for `depth` receives of `max_sge` buffers, and creates a TGQ on it.
    fn new(
        pte: &Pte,
        vni: Vni,
        depth: u32,
        max_sge: u32,
        requests: Requests,
    ) -> Result<(Arc<Self>, Cmdq)> {
        let slots = depth.saturating_mul(encode::receive_slots(max_sge)?);
        let (ring, memory) = CommandRing::new(pte.nic(), slots)?;
        let tgq = Cmdq::create(pte, CmdqKind::Target, None, memory)?;
        let doorbell = tgq.doorbell();
        let accepts_posts = matches!(requests, Requests::Srq(_));
        let this = pin_init!(Self {
            state <- new_spinlock_irq!(State { ring, requests, accepts_posts }),
            encoder: RecvEncoder { pte: pte.index(), vni, max_sge },
            doorbell,
        });
        Ok((Arc::pin_init(this, GFP_KERNEL)?, tgq))
    }

    /// Posts the receives of `list`, up to the first that fails, and rings the doorbell.
    pub(in crate::verbs) fn post(&self, list: &mut RecvList<'_>) -> Result {
        let mut state = self.state.lock();
        let result = state.post(&self.encoder, list);
        state.ring.publish()?;
        drop(state);
        self.doorbell.ring();
        result
    }

    /// Completes the receive that `event` names, for a QP of `transport`. Returns `None` if no such
    /// receive is outstanding.
    pub(super) fn complete(
        &self,
        event: &TargetEvent,
        transport: Transport,
    ) -> Option<CompletedWr> {
        let request = match &mut self.state.lock().requests {
            _ if event.pte != self.encoder.pte => None,
            Requests::Qp(fifo) => fifo.complete(event.buffer_id, false),
            Requests::Srq(table) => table.remove(event.buffer_id),
        }?;
        let Request { id, size } = request;
        let RecvEncoder { pte, vni, .. } = self.encoder;
        let posted = PostedReceive {
            pte,
            vni,
            transport,
            size,
        };
        Some(match (posted.admits(event), posted.holds(event.mlength)) {
            (true, _) => CompletedWr::new(id, completion(event, posted.length(event))),
            (false, true) => {
                CompletedWr::from_invalid_event(id, WcOpcode::Receive, WcStatus::General)
            }
            (false, false) => {
                CompletedWr::from_invalid_event(id, WcOpcode::Receive, WcStatus::LocalLength)
            }
        })
    }

    /// Completes a QP's oldest receive with a flush error, once the device is dead. An SRQ's
    /// receives are never flushed.
    pub(super) fn flush(&self) -> Option<(WrId, Completion)> {
        match &mut self.state.lock().requests {
            Requests::Qp(fifo) => Some((fifo.pop()?.id, super::flushed(WcOpcode::Receive))),
            Requests::Srq(_) => None,
        }
    }

    /// Returns whether there is no receive left for [`Self::flush`].
    pub(super) fn is_flushed(&self) -> bool {
        !matches!(&self.state.lock().requests, Requests::Qp(fifo) if !fifo.is_empty())
    }

    /// Allows or forbids posting to a QP's receive queue. Has no effect on an SRQ.
    pub(super) fn set_accepts_posts(&self, accepts_posts: bool) {
        let mut state = self.state.lock();
        state.accepts_posts = accepts_posts || matches!(state.requests, Requests::Srq(_));
    }

    /// Forgets the receives of a QP that has been reset.
    pub(super) fn clear(&self) {
        if let Requests::Qp(fifo) = &mut self.state.lock().requests {
            fifo.clear();
        }
    }
}

/// Builds the work completion of a receive from its event, which has been validated.
fn completion(event: &TargetEvent, length: u32) -> Completion {
    let opcode = match event.rdma {
        true => WcOpcode::ReceiveWrite,
        false => WcOpcode::Receive,
    };
    if event.status != Status::Success {
        return super::completion(opcode, 0, event.status, event.return_code);
    }
    let header = event.header_data as u32;
    Completion {
        data: match event.header_kind {
            HeaderKind::Imm32 => WcData::Immediate(header.to_le()),
            // A WRITE's completion promises an immediate, so it gets the half that verbs can hold.
            HeaderKind::Imm64 if event.rdma => WcData::Immediate(header.to_le()),
            HeaderKind::Invalidate => WcData::Invalidated(header),
            HeaderKind::Plain | HeaderKind::Imm64 => WcData::None,
        },
        source: DatagramSource {
            qpn: event.source,
            lid: event.initiator as u16,
            sl: event.sl,
            dlid_path_bits: event.dlid_path_bits,
            pkey_index: event.pkey_index.into(),
            grh: event.grh,
        },
        ..super::completion(opcode, length, event.status, event.return_code)
    }
}

#[kunit_tests(cxiverbs_receive)]
mod tests {
    use super::*;

    #[test]
    fn a_write_always_completes_with_an_immediate() {
        for header_kind in [HeaderKind::Imm32, HeaderKind::Imm64] {
            let event = TargetEvent {
                rdma: true,
                header_kind,
                header_data: 0x7_0000_0005,
                ..TargetEvent::default()
            };
            assert_eq!(completion(&event, 0).data, WcData::Immediate(5u32.to_le()));
        }
    }

    #[test]
    fn a_receive_completes_with_its_path_bits() {
        let event = TargetEvent {
            dlid_path_bits: 5,
            ..TargetEvent::default()
        };
        assert_eq!(completion(&event, 0).source.dlid_path_bits, 5);
    }
}
