// SPDX-License-Identifier: GPL-2.0

//! The send queue of a kernel consumer's QP.

use kernel::{new_spinlock_irq, prelude::*, sync::SpinLockIrq};

use super::encode::{EncodedCommand, SendEncoder};
use super::{outstanding::Fifo, CompletedWr};
use crate::hw::{CommandRing, Doorbell};
use crate::proto::{admin::PteState, code::Status, event::InitiatorEvent, validate::PostedSend};
use crate::rdma::{Completion, SendList, WcOpcode, WcStatus, WrId};
use crate::verbs::device::Device;

/// An outstanding send request: what is needed to validate its event and to report its completion.
struct Request {
    id: WrId,
    opcode: WcOpcode,
    posted: PostedSend,
}

/// The part of a [`SendQueue`] that its lock protects: the ring and the outstanding requests.
struct State {
    ring: CommandRing,
    requests: Fifo<Request>,
    /// The state that the QP was last given.
    qp: PteState,
}

impl State {
    /// Writes the requests of `list` to the ring and records them, up to the first that fails.
    fn post(&mut self, encoder: &SendEncoder, list: &mut SendList<'_, Device>) -> Result {
        if matches!(
            self.qp,
            PteState::Reset | PteState::Init | PteState::ReadyToReceive
        ) {
            return Err(EINVAL);
        }
        let in_error = self.qp == PteState::Error;
        while let Some(request) = list.peek() {
            let mut command = EncodedCommand::default();
            let tag = self.requests.next_tag()?;
            let (opcode, posted) = encoder.encode(&request, tag, in_error, &mut command)?;
            self.ring.push(command.slots())?;
            let signaled = request.signaled();
            let id = request.accept();
            self.requests
                .push(Request { id, opcode, posted }, signaled)?;
        }
        Ok(())
    }
}

/// The send queue of a kernel consumer's QP: a TXQ's ring, and the outstanding requests.
#[pin_data]
pub(super) struct SendQueue {
    #[pin]
    state: SpinLockIrq<State>,
    encoder: SendEncoder,
    doorbell: Doorbell,
}

impl SendQueue {
    /// Creates a send queue for `depth` requests. `ring` must have room for that many of the
    /// largest size.
    pub(super) fn new(
        ring: CommandRing,
        doorbell: Doorbell,
        encoder: SendEncoder,
        depth: u32,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            state <- new_spinlock_irq!(State {
                ring,
                requests: Fifo::new(depth)?,
                qp: PteState::Reset,
            }),
            encoder,
            doorbell,
        })
    }

    /// Posts the requests of `list`, up to the first that fails, and rings the doorbell.
    pub(super) fn post(&self, list: &mut SendList<'_, Device>) -> Result {
        let mut state = self.state.lock();
        let result = state.post(&self.encoder, list);
        state.ring.publish()?;
        drop(state);
        self.doorbell.ring();
        result
    }

    /// Completes the request that `event` names. Returns `None` if no such request can complete
    /// now.
    pub(super) fn complete(&self, event: &InitiatorEvent) -> Option<CompletedWr> {
        let tag = event.user_ptr.try_into().ok()?;
        let failed = event.status != Status::Success;
        let Request { id, opcode, posted } = self.state.lock().requests.complete(tag, failed)?;
        let completion = super::completion(opcode, posted.length, event.status, event.return_code);
        Some(match posted.admits(event) {
            true => CompletedWr::new(id, completion),
            false => CompletedWr::from_invalid_event(id, opcode, WcStatus::General),
        })
    }

    /// Completes the oldest request with a flush error, once the device is dead.
    pub(super) fn flush(&self) -> Option<(WrId, Completion)> {
        let request = self.state.lock().requests.pop()?;
        Some((request.id, super::flushed(request.opcode)))
    }

    /// Returns whether no request is outstanding.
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
