// SPDX-License-Identifier: GPL-2.0

//! A completion queue. A message waits here, and reaches its buffers when the consumer polls.

use kernel::{new_spinlock_irq, prelude::*, sync::Arc, sync::SpinLockIrq};

use crate::device::{Device, MAX_DEPTH};
use crate::rdma::{self, Arm, Completion, Completions, CqAttr, CqHandle, QpHandle, User};
use crate::rdma::{VirtualRecv, WcOpcode, WcStatus, WrId};

/// A request that has ended.
pub(crate) enum Entry {
    /// A receive, and the message for it.
    Message(VirtualRecv, KVec<u8>),
    /// Any other.
    Plain(WrId, Completion),
}

/// What a CQ's lock protects.
struct State {
    /// Oldest first. Its capacity is allocated at the start.
    entries: KVec<(QpHandle, Entry)>,
    armed: bool,
    overrun: bool,
}

/// What a CQ shares with the QPs that report to it.
#[pin_data]
pub(crate) struct Queue {
    #[pin]
    state: SpinLockIrq<State>,
    handle: CqHandle,
}

impl Queue {
    /// Adds an entry. The caller then calls [`Self::notify`].
    pub(crate) fn add(&self, qp: &QpHandle, entry: Entry) {
        let mut state = self.state.lock();
        let lost = state.entries.push_within_capacity((qp.clone(), entry));
        state.overrun |= lost.is_err();
    }

    /// Raises the event that is due, if any. The consumer may post or poll within the call.
    pub(crate) fn notify(&self) {
        let mut state = self.state.lock();
        let overrun = core::mem::take(&mut state.overrun);
        let due = !state.entries.is_empty() && core::mem::take(&mut state.armed);
        drop(state);
        if overrun {
            self.handle.failed();
        }
        if due {
            self.handle.completed();
        }
    }
}

/// A completion queue of a consumer in the kernel.
pub(crate) struct Cq(pub(crate) Arc<Queue>);

impl rdma::Cq<Device> for Cq {
    type Request = ();
    type Response = ();

    fn create(
        _: &Arc<Device>,
        user: Option<User<'_, Device, ()>>,
        attr: CqAttr,
        handle: CqHandle,
    ) -> impl PinInit<Self, Error> {
        if user.is_some() || attr.timestamps {
            return Err(EOPNOTSUPP);
        }
        if attr.entries > MAX_DEPTH {
            return Err(EINVAL);
        }
        let state = State {
            entries: KVec::with_capacity(attr.entries as usize, GFP_KERNEL)?,
            armed: false,
            overrun: false,
        };
        let queue = pin_init!(Queue { state <- new_spinlock_irq!(state), handle });
        Ok(Self(Arc::pin_init(queue, GFP_KERNEL)?))
    }
}

impl rdma::Poll for Cq {
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        let received = Completion::new(WcStatus::Success, WcOpcode::Receive, 0);
        let mut state = self.0.state.lock();
        while !out.is_full() {
            match state.entries.remove(0) {
                Ok((qp, Entry::Message(to, data))) => out.push_message(&qp, to, &data, received),
                Ok((qp, Entry::Plain(id, completion))) => out.push(&qp, id, completion),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn arm(&self, arm: Arm) -> Result<bool> {
        if arm == Arm::Solicited {
            return Err(EOPNOTSUPP);
        }
        let mut state = self.0.state.lock();
        state.armed = true;
        Ok(!state.entries.is_empty())
    }
}
