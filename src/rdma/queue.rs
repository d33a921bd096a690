// SPDX-License-Identifier: GPL-2.0

//! The record of what a consumer in the kernel has posted, against which completions are checked.
//!
//! A consumer believes its completions. It follows the identifier as a pointer, reads as many bytes
//! as it is told, and frees the earlier requests of a queue when a later one completes. So the
//! layer lets through only what the request allows.

use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        SpinLockIrq,
    },
};

use super::{bindings, Completion, QpState, QpType, WcData, WcOpcode, WcStatus};

/// The bytes at the start of a datagram's buffer that are kept for its global route header.
pub const GRH_SIZE: u32 = size_of::<bindings::ib_grh>() as u32;

/// Identifies a send queue, a receive queue or an SRQ. No id is ever used twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct QueueId(u64);

impl QueueId {
    pub(super) fn new() -> Self {
        static NEXT: Atomic<u64> = Atomic::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// The record of an accepted work request, which [`super::Completions::push`] consumes to complete
/// it once.
///
/// It can be neither made nor copied:
///
/// ```compile_fail,E0382
/// fn complete_twice(out: &mut Completions<'_>, qp: &QpHandle, id: WrId, done: Completion) {
///     out.push(qp, id, done);
///     out.push(qp, id, done);
/// }
/// ```
///
/// ```compile_fail,E0616
/// fn forge(id: &mut WrId) {
///     id.wr_id = 0;
/// }
/// ```
pub struct WrId {
    /// The consumer's identifier.
    pub(super) wr_id: u64,
    pub(super) queue: QueueId,
    /// Its position among all the requests of a QP's queue.
    pub(super) sequence: u64,
    /// The opcode with which it can succeed, if it can report success at all.
    pub(super) opcode: Option<WcOpcode>,
    /// The total length of its buffers.
    pub(super) length: u32,
}

impl WrId {
    /// Returns `completion` if it is valid for this request on a QP of type `kind`, and else a
    /// completion with an error status.
    pub(super) fn check(&self, kind: QpType, completion: Completion) -> Completion {
        let error = |status| Completion {
            vendor_err: completion.vendor_err,
            ..Completion::new(status, completion.opcode, 0)
        };
        let Completion { opcode, length, .. } = completion;
        let opcode_fits = match opcode {
            WcOpcode::ReceiveWrite => self.opcode == Some(WcOpcode::Receive) && !kind.is_datagram(),
            _ => self.opcode == Some(opcode),
        };
        let length_fits = match opcode {
            WcOpcode::Receive if kind.is_datagram() => (GRH_SIZE..=self.length).contains(&length),
            WcOpcode::Receive => length <= self.length,
            // Its length is that of the WRITE, and its receive usually has no buffer.
            WcOpcode::ReceiveWrite => length <= self.length || self.length == 0,
            _ => length <= self.length,
        };
        let extras_fit = match completion.data {
            WcData::None => true,
            WcData::Immediate(_) => matches!(opcode, WcOpcode::Receive | WcOpcode::ReceiveWrite),
            WcData::Invalidated(_) => opcode == WcOpcode::Receive && !kind.is_datagram(),
        } && (kind.is_datagram() || !completion.source.grh);
        match completion.status {
            WcStatus::Success if !(opcode_fits && extras_fit) => error(WcStatus::General),
            WcStatus::Success if !length_fits => error(WcStatus::LocalLength),
            WcStatus::Success => completion,
            status => error(status),
        }
    }
}

/// The sequence numbers of a QP's send or receive queue, which keep its completions in order.
#[pin_data]
pub(super) struct WorkQueue {
    pub(super) id: QueueId,
    /// The sequence number of the next request to be accepted.
    posted: Atomic<u64>,
    /// The lowest sequence number that may still complete.
    #[pin]
    oldest: SpinLockIrq<u64>,
}

impl WorkQueue {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            id: QueueId::new(),
            posted: Atomic::new(0),
            oldest <- new_spinlock_irq!(0),
        })
    }

    /// Takes the next sequence number, for a request that is being accepted.
    pub(super) fn next_sequence(&self) -> u64 {
        self.posted.fetch_add(1, Relaxed)
    }

    /// Retires the requests up to `sequence` and calls `f`, unless a later one has completed or the
    /// queue has been reset since it was accepted. Neither can happen during the call.
    pub(super) fn complete(&self, sequence: u64, f: impl FnOnce()) {
        let mut oldest = self.oldest.lock();
        if sequence >= *oldest {
            *oldest = sequence + 1;
            f();
        }
    }

    /// Discards all outstanding requests, so that none of them gives a completion.
    fn reset(&self) {
        *self.oldest.lock() = self.posted.load(Relaxed);
    }
}

/// A QP's send and receive queues, and the settings needed to check its requests and completions.
#[pin_data]
pub(super) struct QpQueues {
    #[pin]
    pub(super) send: WorkQueue,
    #[pin]
    pub(super) recv: WorkQueue,
    /// Its SRQ, whose receives complete in any order.
    pub(super) srq: Option<QueueId>,
    pub(super) kind: QpType,
    /// Every send request gives a completion.
    pub(super) signal_all: bool,
    /// The key under which an address is a virtual one, if the device has [`super::Dma::Virtual`].
    pub(super) virtual_lkey: Option<u32>,
    /// Its consumer has moved it to the error state, perhaps to drain it.
    pub(super) in_error: Atomic<bool>,
}

impl QpQueues {
    /// Notes an attempt to move the QP to `state`. A reset, even a failed one, and a failure to
    /// flush discard the outstanding requests, since the consumer may then free them.
    pub(super) fn note_change(&self, state: QpState, succeeded: bool) {
        if succeeded {
            self.in_error.store(state == QpState::Error, Relaxed);
        }
        if state == QpState::Reset || (state == QpState::Error && !succeeded) {
            self.send.reset();
            self.recv.reset();
        }
    }

    /// Discards `queue`'s outstanding requests if the QP is in error. The driver has refused a
    /// request without buffers; if that was `ib_drain_qp`'s, the consumer frees them at once.
    pub(super) fn note_refused_drain(&self, queue: &WorkQueue) {
        if self.in_error.load(Relaxed) {
            queue.reset();
        }
    }
}

#[kunit_tests(cxiverbs_rdma_queue)]
mod tests {
    use super::*;
    use WcOpcode::{Read, Receive, ReceiveWrite, Send};
    use WcStatus::{General, LocalLength, Success};

    fn request(opcode: Option<WcOpcode>, length: u32) -> WrId {
        WrId {
            wr_id: 0,
            queue: QueueId::new(),
            sequence: 0,
            opcode,
            length,
        }
    }

    /// Returns what a consumer is told of a completion.
    fn told(id: &WrId, kind: QpType, completion: Completion) -> (WcStatus, u32) {
        let checked = id.check(kind, completion);
        (checked.status, checked.length)
    }

    fn success(opcode: WcOpcode, length: u32) -> Completion {
        Completion::new(Success, opcode, length)
    }

    #[test]
    fn a_receive_reports_no_more_than_its_buffers_hold() {
        let id = request(Some(Receive), 100);
        let received = |kind, length| told(&id, kind, success(Receive, length));
        assert_eq!(received(QpType::Rc, 0), (Success, 0));
        assert_eq!(received(QpType::Rc, 100), (Success, 100));
        assert_eq!(received(QpType::Rc, 101), (LocalLength, 0));
        assert_eq!(received(QpType::Gsi, 40), (Success, 40));
        assert_eq!(received(QpType::Gsi, 39), (LocalLength, 0));
        assert_eq!(received(QpType::Smi, 101), (LocalLength, 0));
    }

    #[test]
    fn a_write_is_longer_only_than_a_receive_without_buffers() {
        let write = Completion {
            data: WcData::Immediate(1),
            ..success(ReceiveWrite, 3000)
        };
        let (empty, small) = (request(Some(Receive), 0), request(Some(Receive), 64));
        assert_eq!(told(&empty, QpType::Rc, write), (Success, 3000));
        assert_eq!(
            told(&empty, QpType::Rc, success(ReceiveWrite, 8)),
            (Success, 8)
        );
        assert_eq!(told(&small, QpType::Rc, write), (LocalLength, 0));
        assert_eq!(told(&empty, QpType::Gsi, write), (General, 0));
    }

    #[test]
    fn a_request_succeeds_only_as_what_it_is() {
        let (send, unsignaled) = (request(Some(Send), 8), request(None, 8));
        assert_eq!(told(&send, QpType::Rc, success(Send, 8)), (Success, 8));
        assert_eq!(told(&send, QpType::Rc, success(Read, 8)), (General, 0));
        assert_eq!(told(&send, QpType::Rc, success(Receive, 8)), (General, 0));
        assert_eq!(told(&unsignaled, QpType::Rc, success(Send, 8)).0, General);
    }

    #[test]
    fn an_error_has_no_length() {
        let failed = Completion::new(WcStatus::Flushed, Receive, u32::MAX);
        let id = request(Some(Receive), 8);
        assert_eq!(told(&id, QpType::Rc, failed), (WcStatus::Flushed, 0));
    }

    #[test]
    fn only_a_message_has_immediate_data_an_invalidation_or_a_header() {
        let status = |opcode, kind, data, grh| {
            let mut completion = Completion {
                data,
                ..success(opcode, 40)
            };
            completion.source.grh = grh;
            told(&request(Some(opcode), 40), kind, completion).0
        };
        let (immediate, invalidated) = (WcData::Immediate(1), WcData::Invalidated(1));
        assert_eq!(status(Receive, QpType::Ud, immediate, true), Success);
        assert_eq!(status(Receive, QpType::Rc, invalidated, false), Success);
        assert_eq!(status(Send, QpType::Rc, immediate, false), General);
        assert_eq!(status(Receive, QpType::Ud, invalidated, false), General);
        assert_eq!(status(Receive, QpType::Rc, WcData::None, true), General);
    }
}
