// SPDX-License-Identifier: GPL-2.0

//! The work completions of the kernel's consumers.

use core::{marker::PhantomData, ptr};

use kernel::{
    prelude::*,
    sync::atomic::{atomic_load, Relaxed},
};

use super::{bindings, c_enum, QpHandle, VirtualRecv, WrId};
use crate::os::callback::pointer_parameters;

c_enum! {
    /// How a request ended.
    pub enum WcStatus {
        /// It succeeded.
        Success = IB_WC_SUCCESS,
        /// A message was too long, or a receive too short.
        LocalLength = IB_WC_LOC_LEN_ERR,
        /// It is not valid for its QP.
        LocalOperation = IB_WC_LOC_QP_OP_ERR,
        /// A local buffer is not valid.
        LocalProtection = IB_WC_LOC_PROT_ERR,
        /// Its QP is in error.
        Flushed = IB_WC_WR_FLUSH_ERR,
        /// A bind, registration or invalidation failed.
        Bind = IB_WC_MW_BIND_ERR,
        /// The peer's response made no sense.
        BadResponse = IB_WC_BAD_RESP_ERR,
        /// A WRITE with immediate data broke an access rule here.
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        /// The peer found it invalid.
        RemoteInvalid = IB_WC_REM_INV_REQ_ERR,
        /// It broke an access rule at the peer.
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        /// The peer could not carry it out.
        RemoteOperation = IB_WC_REM_OP_ERR,
        /// The peer did not answer.
        RetryExceeded = IB_WC_RETRY_EXC_ERR,
        /// The peer had no receive.
        RnrExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        /// The device has failed.
        Fatal = IB_WC_FATAL_ERR,
        /// Anything else.
        General = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a request did.
    pub enum WcOpcode {
        /// Any SEND.
        Send = IB_WC_SEND,
        /// Any WRITE.
        Write = IB_WC_RDMA_WRITE,
        /// READ.
        Read = IB_WC_RDMA_READ,
        /// Compare and swap.
        CompareSwap = IB_WC_COMP_SWAP,
        /// Fetch and add.
        FetchAdd = IB_WC_FETCH_ADD,
        /// Local invalidation.
        Invalidate = IB_WC_LOCAL_INV,
        /// Fast registration.
        Register = IB_WC_REG_MR,
        /// A receive that a SEND consumed.
        Receive = IB_WC_RECV,
        /// A receive that a WRITE with immediate data consumed.
        ReceiveWrite = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

/// The immediate data or the invalidated key in a receive's completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WcData {
    /// Nothing.
    #[default]
    None,
    /// Immediate data, in network order.
    Immediate(u32),
    /// The key that it invalidated.
    Invalidated(u32),
}

/// Where a datagram came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct DatagramSource {
    /// The sender's QP.
    pub qpn: u32,
    /// The sender's LID.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// The path bits of the local LID that it was sent to.
    pub dlid_path_bits: u8,
    /// The local index of its P_Key.
    pub pkey_index: u16,
    /// The buffer starts with its global route header.
    pub grh: bool,
}

/// A work completion, as the driver reports it to a kernel consumer.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// How it ended.
    pub status: WcStatus,
    /// What it did.
    pub opcode: WcOpcode,
    /// The device's own code for an error.
    pub vendor_err: u32,
    /// The bytes that it moved.
    pub length: u32,
    /// What came with the message.
    pub data: WcData,
    /// Where a datagram came from.
    pub source: DatagramSource,
}

/// The start of the array that a consumer polls into during `'a`. It comes without its length.
#[repr(transparent)]
pub(super) struct WcArray<'a>(*mut bindings::ib_wc, PhantomData<&'a mut ()>);

pointer_parameters! {
    [] *mut bindings::ib_wc => WcArray<'_>;
}

/// The array of work completions that a kernel consumer's `poll_cq` call is to fill.
///
/// # Invariants
///
/// `array` is valid for writing `room` completions of `cq`, and `count` are written.
pub struct Completions<'a> {
    cq: *mut bindings::ib_cq,
    array: WcArray<'a>,
    room: c_int,
    count: c_int,
}

impl<'a> Completions<'a> {
    /// Wraps a consumer's array, with no completion written yet.
    ///
    /// # Safety
    ///
    /// `array` is valid for writing `room` completions, and its consumer is polling `cq`.
    pub(super) unsafe fn new(cq: *mut bindings::ib_cq, array: WcArray<'a>, room: c_int) -> Self {
        Self {
            cq,
            array,
            room,
            count: 0,
        }
    }

    /// Returns the number of completions that have been written.
    pub(super) fn count(&self) -> c_int {
        self.count
    }

    /// Returns whether there is no room for another completion.
    pub fn is_full(&self) -> bool {
        self.count >= self.room
    }

    /// Checks the completion of a request of `qp`, and adds it to the array.
    ///
    /// Nothing happens if:
    ///
    /// - the array is full;
    /// - the request was posted to a queue that the QP does not use, or that reports to another CQ;
    /// - the QP has been destroyed or, unless the request is an SRQ's, reset; or
    /// - a later request of the same queue has completed, unless that is an SRQ.
    ///
    /// A success that the request cannot have is reported as an error: one of an unsignaled request
    /// or with another opcode as [`WcStatus::General`], and one longer than its buffers as
    /// [`WcStatus::LocalLength`]. Only a [`WcOpcode::ReceiveWrite`] without buffers has any length.
    pub fn push(&mut self, qp: &QpHandle, id: WrId, completion: Completion) {
        self.complete(qp, id, completion, || ());
    }

    /// Copies `message` to the buffers of a receive and completes it, as [`Self::push`] does, with
    /// the message's length. Nothing is copied unless the consumer is told of success.
    pub fn push_message(
        &mut self,
        qp: &QpHandle,
        receive: VirtualRecv,
        mut message: &[u8],
        mut completion: Completion,
    ) {
        completion.length = message.len().try_into().unwrap_or(u32::MAX);
        self.complete(qp, receive.id, completion, || {
            for sge in &receive.buffers {
                let (piece, rest) = message.split_at(message.len().min(sge.length as usize));
                // SAFETY: The receive can still complete, and will until this returns, so by its
                // invariant the buffer may be written. `piece` is the driver's, and is no longer.
                unsafe {
                    ptr::copy_nonoverlapping(piece.as_ptr(), sge.addr as *mut u8, piece.len())
                };
                message = rest;
            }
        });
    }

    /// Does what [`Self::push`] says, and calls `deliver` just before it reports a success.
    fn complete(
        &mut self,
        qp: &QpHandle,
        id: WrId,
        completion: Completion,
        deliver: impl FnOnce(),
    ) {
        if self.is_full() {
            return;
        }
        let queues = &qp.queues;
        qp.raw.try_access(|raw| {
            // SAFETY: The QP is valid, and its CQs never change.
            let (send_cq, recv_cq) = unsafe { ((*raw).send_cq, (*raw).recv_cq) };
            let (is_send_cq, is_recv_cq) = (self.cq == send_cq, self.cq == recv_cq);
            let write = || {
                let completion = id.check(queues.kind, completion);
                if completion.status == WcStatus::Success {
                    deliver();
                }
                // SAFETY: The QP is valid. The core may be changing its port with one aligned
                // store, under no lock, and either number will do.
                let port = unsafe { atomic_load(&raw mut (*raw).port, Relaxed) };
                let wc = completion.to_raw(raw, id.wr_id, port);
                // SAFETY: The array is not full, so this is within it.
                unsafe { self.array.0.add(self.count as usize).write(wc) };
                self.count += 1;
            };
            if is_send_cq && id.queue == queues.send.id {
                queues.send.complete(id.sequence, write);
            } else if is_recv_cq && id.queue == queues.recv.id {
                queues.recv.complete(id.sequence, write);
            } else if is_recv_cq && Some(id.queue) == queues.srq {
                write();
            }
        });
    }
}

impl Completion {
    /// Returns a completion with no vendor error, immediate data or source.
    pub fn new(status: WcStatus, opcode: WcOpcode, length: u32) -> Self {
        Self {
            status,
            opcode,
            vendor_err: 0,
            length,
            data: WcData::None,
            source: DatagramSource::default(),
        }
    }

    /// Converts it to the core's `ib_wc`, for the request `wr_id` of `qp`.
    fn to_raw(self, qp: *mut bindings::ib_qp, wr_id: u64, port_num: u32) -> bindings::ib_wc {
        let (mut flags, imm_data) = match self.data {
            WcData::None => (0, 0),
            WcData::Immediate(data) => (bindings::IB_WC_WITH_IMM, data),
            WcData::Invalidated(key) => (bindings::IB_WC_WITH_INVALIDATE, key),
        };
        if self.source.grh {
            flags |= bindings::IB_WC_GRH;
        }
        bindings::ib_wc {
            __bindgen_anon_1: bindings::ib_wc__bindgen_ty_1 { wr_id },
            status: self.status as u32,
            opcode: self.opcode as u32,
            vendor_err: self.vendor_err,
            byte_len: self.length,
            qp,
            ex: bindings::ib_wc__bindgen_ty_2 { imm_data },
            src_qp: self.source.qpn,
            slid: self.source.lid.into(),
            wc_flags: flags as c_int,
            pkey_index: self.source.pkey_index,
            sl: self.source.sl,
            dlid_path_bits: self.source.dlid_path_bits,
            port_num,
            ..Default::default()
        }
    }
}

#[kunit_tests(cxiverbs_rdma_completions)]
mod tests {
    use kernel::sync::{atomic::Atomic, Arc};

    use super::*;
    use crate::rdma::queue::{QpQueues, QueueId, WorkQueue};
    use crate::rdma::{revocable::RevocablePtr, QpState, QpType, Sge};

    /// The addresses of two CQs, which are only ever compared.
    const SEND_CQ: *mut bindings::ib_cq = ptr::without_provenance_mut(8);
    const RECV_CQ: *mut bindings::ib_cq = ptr::without_provenance_mut(16);

    /// A QP with an SRQ, as far as completing its requests needs one.
    struct TestQp {
        handle: QpHandle,
        _raw: KBox<bindings::ib_qp>,
    }

    impl TestQp {
        fn new() -> Result<Self> {
            let mut raw = KBox::new(bindings::ib_qp::default(), GFP_KERNEL)?;
            (raw.send_cq, raw.recv_cq) = (SEND_CQ, RECV_CQ);
            let queues = pin_init!(QpQueues {
                send <- WorkQueue::new(),
                recv <- WorkQueue::new(),
                srq: Some(QueueId::new()),
                kind: QpType::Rc,
                signal_all: false,
                virtual_lkey: None,
                in_error: Atomic::new(false),
            });
            let handle = QpHandle {
                raw: RevocablePtr::new(&raw mut *raw)?,
                queues: Arc::pin_init(queues, GFP_KERNEL)?,
            };
            // SAFETY: The only handle is dropped before the QP.
            unsafe { handle.raw.publish() };
            Ok(Self { handle, _raw: raw })
        }

        fn post_send(&self) -> WrId {
            let queue = &self.handle.queues.send;
            request(queue.id, queue.next_sequence())
        }

        /// Returns the status of what `push` gives to a poll of `cq`, with room for it or without.
        fn poll(
            cq: *mut bindings::ib_cq,
            room: bool,
            push: impl FnOnce(&mut Completions<'_>),
        ) -> Option<u32> {
            let mut wc = bindings::ib_wc::default();
            // SAFETY: The array has room for one completion.
            let mut out =
                unsafe { Completions::new(cq, WcArray(&mut wc, PhantomData), room.into()) };
            push(&mut out);
            (out.count() == 1).then_some(wc.status)
        }

        fn completes_in(&self, cq: *mut bindings::ib_cq, room: bool, id: WrId) -> bool {
            let flushed = Completion::new(WcStatus::Flushed, WcOpcode::Send, 0);
            Self::poll(cq, room, |out| out.push(&self.handle, id, flushed)).is_some()
        }

        fn completes(&self, id: WrId) -> bool {
            self.completes_in(SEND_CQ, true, id)
        }
    }

    fn request(queue: QueueId, sequence: u64) -> WrId {
        WrId {
            wr_id: 0,
            queue,
            sequence,
            opcode: None,
            length: 0,
        }
    }

    #[test]
    fn a_request_does_not_complete_after_a_later_one() -> Result {
        let qp = TestQp::new()?;
        let [first, second, third] = [(); 3].map(|()| qp.post_send());
        assert_eq!(
            [second, first, third].map(|id| qp.completes(id)),
            [true, false, true]
        );
        Ok(())
    }

    #[test]
    fn a_request_does_not_complete_after_a_reset_or_destruction() -> Result {
        let qp = TestQp::new()?;
        let before = qp.post_send();
        qp.handle.queues.note_change(QpState::Reset, true);
        let (after, last) = (qp.post_send(), qp.post_send());
        assert_eq!([before, after].map(|id| qp.completes(id)), [false, true]);
        qp.handle.raw.revoke();
        assert!(!qp.completes(last));
        Ok(())
    }

    #[test]
    fn a_request_completes_only_for_its_qp_on_its_cq_and_with_room() -> Result {
        let (qp, other) = (TestQp::new()?, TestQp::new()?);
        assert!(!other.completes(qp.post_send()));
        assert!(!qp.completes_in(RECV_CQ, true, qp.post_send()));
        assert!(!qp.completes_in(SEND_CQ, false, qp.post_send()));
        assert!(qp.completes(qp.post_send()));
        Ok(())
    }

    #[test]
    fn a_shared_receive_completes_only_for_a_qp_of_its_srq() -> Result {
        let (qp, other) = (TestQp::new()?, TestQp::new()?);
        let srq = qp.handle.queues.srq.ok_or(EINVAL)?;
        assert!(!other.completes_in(RECV_CQ, true, request(srq, 0)));
        assert!(!qp.completes_in(SEND_CQ, true, request(srq, 0)));
        assert!(qp.completes_in(RECV_CQ, true, request(srq, 0)));
        Ok(())
    }

    #[test]
    fn a_request_does_not_complete_after_a_failed_drain() -> Result {
        let qp = TestQp::new()?;
        let queues = &qp.handle.queues;
        let [first, second] = [(); 2].map(|()| qp.post_send());
        queues.note_refused_drain(&queues.send);
        queues.note_change(QpState::Error, true);
        assert!(qp.completes(first));
        queues.note_refused_drain(&queues.send);
        assert!(!qp.completes(second));
        let third = qp.post_send();
        queues.note_change(QpState::Error, false);
        assert!(!qp.completes(third));
        Ok(())
    }

    #[test]
    fn a_message_that_is_too_long_is_not_copied() -> Result {
        let (qp, mut bytes) = (TestQp::new()?, [0u8; 4]);
        let sge = Sge {
            addr: (&raw mut bytes) as u64,
            length: 3,
            lkey: 0,
        };
        let deliver = |message: &[u8]| -> Result<_> {
            let queue = &qp.handle.queues.recv;
            let mut id = request(queue.id, queue.next_sequence());
            (id.opcode, id.length) = (Some(WcOpcode::Receive), sge.length);
            let receive = VirtualRecv {
                id,
                buffers: KVec::from_elem(sge, 1, GFP_KERNEL)?,
            };
            let done = Completion::new(WcStatus::Success, WcOpcode::Receive, 0);
            Ok(TestQp::poll(RECV_CQ, true, |out| {
                out.push_message(&qp.handle, receive, message, done)
            }))
        };
        assert_eq!(deliver(b"abcd")?, Some(bindings::IB_WC_LOC_LEN_ERR));
        assert_eq!(deliver(b"ef")?, Some(bindings::IB_WC_SUCCESS));
        assert_eq!(&bytes, b"ef\0\0");
        Ok(())
    }
}
