// SPDX-License-Identifier: GPL-2.0

//! The receives of the kernel's consumers.

use kernel::prelude::*;

use super::{
    bindings,
    queue::{QueueId, WorkQueue},
    wr::{self, WrList},
    Sge, WcOpcode, WrId,
};

/// Posts a kernel consumer's receives, as [`super::PostSend`] does its send requests.
///
/// # Examples
///
/// ```
/// use kernel::sync::SpinLockIrq;
///
/// struct MyQp {
///     posted: SpinLockIrq<KVec<VirtualRecv>>,
/// }
///
/// impl PostRecv for MyQp {
///     fn post_recv(&self, list: &mut RecvList<'_>) -> Result {
///         let mut posted = self.posted.lock();
///         while let Some(request) = list.peek() {
///             posted.reserve(1, GFP_ATOMIC)?;
///             posted.push(request.accept_virtual()?, GFP_ATOMIC)?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait PostRecv {
    /// Accepts receives until the list is empty or one must be refused. Must not sleep.
    fn post_recv(&self, list: &mut RecvList<'_>) -> Result;
}

/// Where receives are being posted.
#[derive(Clone, Copy)]
pub(super) enum RecvQueue<'a> {
    /// To a QP.
    Own(&'a WorkQueue),
    /// To an SRQ.
    Shared(QueueId),
}

/// The receives of one `post_recv` call that the driver has not accepted yet.
///
/// # Invariants
///
/// A consumer is posting `requests` to `queue`. A buffer under `virtual_lkey` is memory, named by
/// the kernel's virtual address, that may be written for as long as its receive can complete.
pub struct RecvList<'a> {
    pub(super) requests: WrList<'a, bindings::ib_recv_wr>,
    queue: RecvQueue<'a>,
    virtual_lkey: Option<u32>,
}

impl<'a> RecvList<'a> {
    /// Wraps the receives that a consumer is posting to `queue`.
    ///
    /// # Safety
    ///
    /// A consumer is posting `requests` to `queue`, and `virtual_lkey` is that of the queue's PD.
    pub(super) unsafe fn new(
        requests: WrList<'a, bindings::ib_recv_wr>,
        queue: RecvQueue<'a>,
        virtual_lkey: Option<u32>,
    ) -> Self {
        Self {
            requests,
            queue,
            virtual_lkey,
        }
    }

    /// Returns the first receive, if there is one.
    pub fn peek(&mut self) -> Option<RecvWr<'_, 'a>> {
        Some(RecvWr {
            raw: self.requests.first()?,
            list: self,
        })
    }
}

/// The first receive of a [`RecvList`]. It cannot be kept beyond the call that posts it:
///
/// ```compile_fail,E0521
/// fn post(list: &mut RecvList<'_>, keep: fn(Option<RecvWr<'static, '_>>)) {
///     keep(list.peek())
/// }
/// ```
///
/// # Invariants
///
/// `raw` is the first request of `list`.
pub struct RecvWr<'l, 'a> {
    raw: *const bindings::ib_recv_wr,
    list: &'l mut RecvList<'a>,
}

impl RecvWr<'_, '_> {
    /// Returns the consumer's C request.
    fn raw(&self) -> &bindings::ib_recv_wr {
        // SAFETY: The consumer leaves a request alone until it has been accepted.
        unsafe { &*self.raw }
    }

    /// Returns its buffers.
    pub fn buffers(&self) -> Result<&[Sge]> {
        // SAFETY: The list is part of the request.
        unsafe { wr::buffers(self.raw().sg_list, self.raw().num_sge) }
    }

    /// Takes the receive off the list as posted, and returns the record that completes it.
    pub fn accept(self) -> WrId {
        let (queue, sequence) = match self.list.queue {
            RecvQueue::Own(queue) => (queue.id, queue.next_sequence()),
            RecvQueue::Shared(queue) => (queue, 0),
        };
        let id = WrId {
            // SAFETY: Both members of the union are 64 bits of plain data.
            wr_id: unsafe { self.raw().__bindgen_anon_1.wr_id },
            queue,
            sequence,
            opcode: Some(WcOpcode::Receive),
            length: self.buffers().map_or(0, wr::total_length),
        };
        // SAFETY: This is the link of the list's first request.
        unsafe { self.list.requests.advance(self.raw().next) };
        id
    }

    /// Accepts it for a device with [`super::Dma::Virtual`], which fills buffers through
    /// [`super::Completions::push_message`]. Gives `EINVAL`, and leaves it in the list, for any
    /// other device and unless each buffer has its PD's local DMA key.
    pub fn accept_virtual(self) -> Result<VirtualRecv> {
        if !wr::are_virtual(self.buffers()?, self.list.virtual_lkey) {
            return Err(EINVAL);
        }
        let mut buffers = KVec::new();
        buffers.extend_from_slice(self.buffers()?, GFP_ATOMIC)?;
        // INVARIANT: By the list's invariants, since each buffer has that key.
        Ok(VirtualRecv {
            id: self.accept(),
            buffers,
        })
    }
}

/// An accepted receive, whose buffers the CPU is to fill.
///
/// # Invariants
///
/// `buffers` are memory at the kernel's virtual addresses, which may be written for as long as `id`
/// can complete.
pub struct VirtualRecv {
    pub(super) id: WrId,
    pub(super) buffers: KVec<Sge>,
}

impl VirtualRecv {
    /// Returns the total length of its buffers.
    pub fn length(&self) -> u32 {
        self.id.length
    }

    /// Drops the list of buffers, and returns the record that completes the receive with an error.
    pub fn into_id(self) -> WrId {
        self.id
    }
}
