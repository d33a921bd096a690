// SPDX-License-Identifier: GPL-2.0

//! The receives of a kernel consumer's QP or SRQ.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{Arc, SpinLockIrq},
};

use super::encode::{self, Encoded, Receiver};
use super::track::{Bag, Fifo};
use super::Ended;
use crate::hw::{Cmdq, CommandRing, Doorbell, Pte};
use crate::proto::admin::{CmdqKind, Transport};
use crate::proto::code::{HeaderKind, Status};
use crate::proto::{event::TargetEvent, key::Vni, validate::PostedReceive};
use crate::rdma::{Completion, RecvList, Source, WcData, WcOpcode, WcStatus, WrId};

struct Request {
    id: WrId,
    size: u64,
}

enum Requests {
    /// A QP's complete in order.
    Own(Fifo<Request>),
    /// An SRQ's complete as their messages end.
    Shared(Bag<Request>),
}

struct State {
    ring: CommandRing,
    requests: Requests,
    /// The QP is out of reset.
    open: bool,
}

impl State {
    fn post(&mut self, receiver: &Receiver, list: &mut RecvList<'_>) -> Result {
        if !self.open {
            return Err(EINVAL);
        }
        while let Some(request) = list.peek() {
            let mut command = Encoded::default();
            let ticket = match &mut self.requests {
                Requests::Own(fifo) => fifo.next_ticket(),
                Requests::Shared(bag) => bag.next_ticket(),
            }?;
            let size = receiver.encode(request.buffers()?, ticket, &mut command)?;
            self.ring.push(command.slots())?;
            let id = request.accept();
            match &mut self.requests {
                Requests::Own(fifo) => fifo.push(Request { id, size }, true),
                Requests::Shared(bag) => bag.insert(Request { id, size }),
            }?;
        }
        Ok(())
    }
}

/// A TGQ's ring, and the receives that went through it and have not completed.
#[pin_data]
pub(in crate::verbs) struct ReceiveQueue {
    #[pin]
    state: SpinLockIrq<State>,
    receiver: Receiver,
    doorbell: Doorbell,
}

impl ReceiveQueue {
    /// Gives an SRQ's PTE its TGQ.
    pub(in crate::verbs) fn shared(
        pte: &Pte,
        vni: Vni,
        depth: u32,
        max_sge: u32,
    ) -> Result<(Arc<Self>, Cmdq)> {
        Self::new(pte, vni, depth, max_sge, Requests::Shared(Bag::new(depth)?))
    }

    /// Gives a QP's PTE its TGQ.
    pub(super) fn own(pte: &Pte, vni: Vni, depth: u32, max_sge: u32) -> Result<(Arc<Self>, Cmdq)> {
        Self::new(pte, vni, depth, max_sge, Requests::Own(Fifo::new(depth)?))
    }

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
        let open = matches!(requests, Requests::Shared(_));
        let this = pin_init!(Self {
            state <- new_spinlock_irq!(State { ring, requests, open }),
            receiver: Receiver { pte: pte.index(), vni, max_sge },
            doorbell,
        });
        Ok((Arc::pin_init(this, GFP_KERNEL)?, tgq))
    }

    pub(in crate::verbs) fn post(&self, list: &mut RecvList<'_>) -> Result {
        let mut state = self.state.lock();
        let result = state.post(&self.receiver, list);
        state.ring.publish()?;
        drop(state);
        self.doorbell.ring();
        result
    }

    /// Completes the receive that an event names, if it can name one, for a QP of `transport`.
    pub(super) fn complete(&self, event: &TargetEvent, transport: Transport) -> Option<Ended> {
        let request = match &mut self.state.lock().requests {
            _ if event.pte != self.receiver.pte => None,
            Requests::Own(fifo) => fifo.complete(event.buffer_id, false),
            Requests::Shared(bag) => bag.remove(event.buffer_id),
        }?;
        let Request { id, size } = request;
        let Receiver { pte, vni, .. } = self.receiver;
        let posted = PostedReceive {
            pte,
            vni,
            transport,
            size,
        };
        Some(match (posted.admits(event), posted.holds(event.mlength)) {
            (true, _) => Ended::new(id, completion(event, posted.length(event))),
            (false, true) => Ended::impossibly(id, WcOpcode::Receive, WcStatus::General),
            (false, false) => Ended::impossibly(id, WcOpcode::Receive, WcStatus::LocalLength),
        })
    }

    /// Completes a QP's oldest receive in place of a dead device. An SRQ's are never flushed.
    pub(super) fn flush(&self) -> Option<(WrId, Completion)> {
        match &mut self.state.lock().requests {
            Requests::Own(fifo) => Some((fifo.pop()?.id, super::flushed(WcOpcode::Receive))),
            Requests::Shared(_) => None,
        }
    }

    /// Whether [`Self::flush`] would find nothing.
    pub(super) fn is_flushed(&self) -> bool {
        !matches!(&self.state.lock().requests, Requests::Own(fifo) if !fifo.is_empty())
    }

    /// Allows posting to a QP's own queue, or forbids it.
    pub(super) fn set_open(&self, open: bool) {
        let mut state = self.state.lock();
        state.open = open || matches!(state.requests, Requests::Shared(_));
    }

    /// Forgets the receives of a QP that has been reset.
    pub(super) fn clear(&self) {
        if let Requests::Own(fifo) = &mut self.state.lock().requests {
            fifo.clear();
        }
    }
}

/// Returns the completion for an event that its receive admits.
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
            HeaderKind::Invalidate => WcData::Invalidated(header),
            HeaderKind::Plain | HeaderKind::Imm64 => WcData::None,
        },
        source: Source {
            qpn: event.source,
            lid: event.initiator as u16,
            sl: event.sl,
            pkey_index: event.pkey_index.into(),
            grh: event.grh,
        },
        ..super::completion(opcode, length, event.status, event.return_code)
    }
}
