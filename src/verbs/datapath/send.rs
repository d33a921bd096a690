// SPDX-License-Identifier: GPL-2.0

//! The send queue of a kernel consumer's QP.

use kernel::{new_spinlock_irq, prelude::*, sync::SpinLockIrq};

use super::encode::{Encoded, Sender};
use super::{track::Fifo, Ended};
use crate::hw::{CommandRing, Doorbell};
use crate::proto::{admin::PteState, code::Status, event::InitiatorEvent, validate::PostedSend};
use crate::rdma::{Completion, SendList, WcOpcode, WcStatus, WrId};
use crate::verbs::device::Device;

struct Request {
    id: WrId,
    opcode: WcOpcode,
    posted: PostedSend,
}

struct State {
    ring: CommandRing,
    requests: Fifo<Request>,
    /// The state that the QP was last given.
    qp: PteState,
}

impl State {
    fn post(&mut self, sender: &Sender, list: &mut SendList<'_, Device>) -> Result {
        if matches!(
            self.qp,
            PteState::Reset | PteState::Init | PteState::ReadyToReceive
        ) {
            return Err(EINVAL);
        }
        let in_error = self.qp == PteState::Error;
        while let Some(request) = list.peek() {
            let mut command = Encoded::default();
            let ticket = self.requests.next_ticket()?;
            let (opcode, posted) = sender.encode(&request, ticket, in_error, &mut command)?;
            self.ring.push(command.slots())?;
            let signaled = sender.signals(&request);
            let id = request.accept();
            self.requests
                .push(Request { id, opcode, posted }, signaled)?;
        }
        Ok(())
    }
}

/// A TXQ's ring, and the requests that are on it.
#[pin_data]
pub(super) struct SendQueue {
    #[pin]
    state: SpinLockIrq<State>,
    sender: Sender,
    doorbell: Doorbell,
}

impl SendQueue {
    /// `ring` has room for `depth` requests of the greatest size.
    pub(super) fn new(
        ring: CommandRing,
        doorbell: Doorbell,
        sender: Sender,
        depth: u32,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            state <- new_spinlock_irq!(State {
                ring,
                requests: Fifo::new(depth)?,
                qp: PteState::Reset,
            }),
            sender,
            doorbell,
        })
    }

    pub(super) fn post(&self, list: &mut SendList<'_, Device>) -> Result {
        let mut state = self.state.lock();
        let result = state.post(&self.sender, list);
        state.ring.publish()?;
        drop(state);
        self.doorbell.ring();
        result
    }

    /// Completes the request that an event names, if it can name one.
    pub(super) fn complete(&self, event: &InitiatorEvent) -> Option<Ended> {
        let ticket = event.user_ptr.try_into().ok()?;
        let failed = event.status != Status::Success;
        let Request { id, opcode, posted } = self.state.lock().requests.complete(ticket, failed)?;
        let completion = super::completion(opcode, posted.length, event.status, event.return_code);
        Some(match posted.admits(event) {
            true => Ended::new(id, completion),
            false => Ended::impossibly(id, opcode, WcStatus::General),
        })
    }

    /// Completes the oldest request in place of a dead device.
    pub(super) fn flush(&self) -> Option<(WrId, Completion)> {
        let request = self.state.lock().requests.pop()?;
        Some((request.id, super::flushed(request.opcode)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().requests.is_empty()
    }

    /// Notes the QP's new state, which decides what may be posted.
    pub(super) fn set_state(&self, state: PteState) {
        self.state.lock().qp = state;
    }

    /// Forgets the requests of a QP that has been reset.
    pub(super) fn clear(&self) {
        self.state.lock().requests.clear();
    }
}
