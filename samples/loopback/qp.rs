// SPDX-License-Identifier: GPL-2.0

//! An RC queue pair that is its own peer. A SEND is carried out while it is posted.

use kernel::{new_spinlock_irq, prelude::*, sync::Arc, sync::SpinLockIrq};

use crate::cq::{Entry, Queue};
use crate::device::{Device, MAX_DEPTH, MAX_MESSAGE, MAX_SGE};
use crate::rdma::{self, Completion, QpAttr, QpChange, QpField, QpHandle, QpInit, QpState, QpType};
use crate::rdma::{RecvList, SendList, SendOp, SendWr, User, VirtualRecv, WcOpcode, WcStatus};

/// What a QP's lock protects.
struct State {
    attr: QpAttr,
    /// Oldest first. Its capacity is allocated at the start.
    receives: KVec<VirtualRecv>,
}

/// A queue pair of a consumer in the kernel.
#[pin_data]
pub(crate) struct Qp {
    #[pin]
    state: SpinLockIrq<State>,
    number: u32,
    handle: QpHandle,
    send_cq: Arc<Queue>,
    recv_cq: Arc<Queue>,
    device: Arc<Device>,
}

impl Qp {
    /// Changes the QP under its lock, flushes it if it is in error, and then tells its consumer.
    fn update(&self, change: impl FnOnce(&mut State) -> Result) -> Result {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.attr.state == QpState::Error {
            let flush = |receive| self.fail_receive(receive, WcStatus::Flushed);
            state.receives.drain_all().for_each(flush);
        }
        drop(state);
        self.recv_cq.notify();
        self.send_cq.notify();
        result
    }

    /// Completes a receive with an error.
    fn fail_receive(&self, receive: VirtualRecv, status: WcStatus) {
        let completion = Completion::new(status, WcOpcode::Receive, 0);
        let entry = Entry::Plain(receive.into_id(), completion);
        self.recv_cq.add(&self.handle, entry);
    }

    /// Gives a SEND's data to the oldest receive, and returns how the SEND ends.
    fn deliver(&self, state: &mut State, request: &SendWr<'_, '_, Device>) -> Result<WcStatus> {
        let length = request.length()?;
        if !matches!(request.operation()?, SendOp::Send) || length > MAX_MESSAGE {
            return Err(EINVAL);
        }
        let mut data = KVec::from_elem(0, length as usize, GFP_ATOMIC)?;
        request.copy_data(&mut data)?;
        // Nothing can post a receive meanwhile, so there is no point in retrying.
        let Ok(to) = state.receives.remove(0) else {
            return Ok(WcStatus::RnrExceeded);
        };
        if length > to.length() {
            self.fail_receive(to, WcStatus::LocalLength);
            return Ok(WcStatus::RemoteInvalid);
        }
        self.recv_cq.add(&self.handle, Entry::Message(to, data));
        self.device.count_message();
        Ok(WcStatus::Success)
    }
}

impl rdma::Qp<Device> for Qp {
    type Request = ();
    type Response = ();

    fn create(
        device: &Arc<Device>,
        _: Option<User<'_, Device, ()>>,
        init: QpInit<'_, Device>,
        handle: QpHandle,
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            // A process has no CQ, and so no QP.
            let cqs = init.send_cq.zip(init.recv_cq);
            let (send, recv) = cqs.filter(|_| init.kind == QpType::Rc).ok_or(EOPNOTSUPP)?;
            let size = init.capacity;
            if size.max_send_wr.max(size.max_recv_wr) > MAX_DEPTH
                || size.max_send_sge.max(size.max_recv_sge) > MAX_SGE
                || size.max_inline_data > MAX_MESSAGE
            {
                return Err(EINVAL);
            }
            Ok(try_pin_init!(Self {
                state <- new_spinlock_irq!(State {
                    attr: QpAttr::default(),
                    receives: KVec::with_capacity(size.max_recv_wr as usize, GFP_KERNEL)?,
                }),
                number: device.allocate_qpn(),
                handle,
                send_cq: send.0.clone(),
                recv_cq: recv.0.clone(),
                device: device.clone(),
            }))
        })
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn modify(&self, change: &QpChange) -> Result {
        self.update(|state| {
            let new = change.apply(state.attr);
            let connects = change.fields().contains(QpField::DestQpn);
            if !QpType::Rc.allows(state.attr.state, new.state, change.fields())
                || (connects && new.dest_qp_num != self.number)
                || new.state == QpState::SqDrained
            {
                return Err(EINVAL);
            }
            state.attr = new;
            if new.state == QpState::Reset {
                // The layer drops the completions of this QP that are still in its CQs.
                state.receives.clear();
            }
            Ok(())
        })
    }

    fn query(&self) -> Result<QpAttr> {
        Ok(self.state.lock().attr)
    }
}

impl rdma::PostSend<Device> for Qp {
    fn post_send(&self, list: &mut SendList<'_, Device>) -> Result {
        self.update(|state| {
            while let Some(request) = list.peek() {
                let status = match state.attr.state {
                    QpState::ReadyToSend => self.deliver(state, &request)?,
                    QpState::Error => WcStatus::Flushed,
                    _ => return Err(EINVAL),
                };
                let completion = Completion::new(status, WcOpcode::Send, request.length()?);
                let (signaled, id) = (request.signaled(), request.accept());
                if status != WcStatus::Success {
                    state.attr.state = QpState::Error;
                }
                if signaled || status != WcStatus::Success {
                    self.send_cq.add(&self.handle, Entry::Plain(id, completion));
                }
            }
            Ok(())
        })
    }
}

impl rdma::PostRecv for Qp {
    fn post_recv(&self, list: &mut RecvList<'_>) -> Result {
        self.update(|state| {
            while let Some(request) = list.peek() {
                if state.attr.state == QpState::Reset {
                    return Err(EINVAL);
                }
                if state.receives.len() == state.receives.capacity() {
                    return Err(ENOMEM);
                }
                let receive = request.accept_virtual()?;
                state.receives.push_within_capacity(receive)?;
            }
            Ok(())
        })
    }
}
