// SPDX-License-Identifier: GPL-2.0

//! The work requests of the kernel's consumers.
//!
//! A driver looks at the first request of a list, and either accepts it or returns an error:
//!
//! ```ignore
//! while let Some(request) = list.peek() {
//!     let command = encode(request.operation()?, request.buffers()?)?;
//!     ring.push(command, request.accept());
//! }
//! ```
//!
//! The consumer is told of the first request that was not accepted.

use core::marker::PhantomData;

use kernel::{prelude::*, sync::atomic::Relaxed};

use super::{ah::AhObject, bindings, mr::MrObject, Access, Driver};

/// Posts a kernel consumer's send requests.
pub trait PostSend<D: Driver> {
    /// Accepts requests until the list is empty or one must be refused. Must not sleep.
    fn post_send(&self, list: &mut SendList<'_, D>) -> Result;
}

/// Posts a kernel consumer's receives.
pub trait PostRecv {
    /// Accepts receives until the list is empty or one must be refused. Must not sleep.
    fn post_recv(&self, list: &mut RecvList<'_>) -> Result;
}

/// A queue that requests are posted to, by the serial number of its QP's or SRQ's gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Send(u64),
    Receive(u64),
}

/// The right to complete an accepted request, once.
///
/// Consumers follow a completion's identifier as a pointer, so it can be neither made nor copied.
pub struct WrId {
    pub(super) id: u64,
    pub(super) queue: Queue,
}

/// A local buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sge {
    /// Its address in its region.
    pub addr: u64,
    /// Its length.
    pub length: u32,
    /// Its region.
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(core::mem::offset_of!(Sge, lkey) == core::mem::offset_of!(bindings::ib_sge, lkey));

/// # Safety
///
/// If `count` is positive, `first` points to that many buffers, which do not change during `'a`.
unsafe fn buffers<'a>(first: *const bindings::ib_sge, count: c_int) -> Result<&'a [Sge]> {
    match usize::try_from(count)? {
        0 => Ok(&[]),
        // SAFETY: By the caller's promise, and the two types have the same layout.
        count => Ok(unsafe { core::slice::from_raw_parts(first.cast(), count) }),
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    /// Its address in its region.
    pub addr: u64,
    /// Its region.
    pub rkey: u32,
}

/// Where a datagram goes.
pub struct Datagram<'a, D: Driver> {
    /// The port or multicast group.
    pub ah: &'a D::Ah,
    /// The QP there.
    pub qpn: u32,
    /// The Q_Key.
    pub qkey: u32,
    /// The index of the P_Key, from QP1 only.
    pub pkey_index: Option<u16>,
}

/// What a send request does. Immediate data is in network order, as the consumer gave it.
pub enum SendOp<'a, D: Driver> {
    /// SEND.
    Send,
    /// SEND with immediate data.
    SendImmediate(u32),
    /// SEND that invalidates this key of the peer's.
    SendInvalidate(u32),
    /// WRITE.
    Write(Remote),
    /// WRITE with immediate data.
    WriteImmediate(Remote, u32),
    /// READ.
    Read(Remote),
    /// Compare and swap.
    CompareSwap {
        /// The word.
        remote: Remote,
        /// The value that it must have.
        compare: u64,
        /// Its new value.
        swap: u64,
    },
    /// Fetch and add.
    FetchAdd {
        /// The word.
        remote: Remote,
        /// What to add to it.
        add: u64,
    },
    /// Invalidates this local key.
    Invalidate(u32),
    /// Registers the pages that [`super::FastReg::set_page`] set.
    Register {
        /// The region.
        mr: &'a D::Mr,
        /// Its new key, both local and remote.
        key: u32,
        /// Its rights.
        access: Access,
        /// The address of its first byte, which has the same offset in the first page.
        iova: u64,
        /// Its length.
        length: u64,
        /// The size of its pages.
        page_size: u32,
        /// The number of its pages.
        pages: u32,
    },
}

/// The send requests that have not been accepted yet.
///
/// # Invariants
///
/// `first` is null or starts a list that a consumer is posting, during `'a`, to `queue`: the send
/// queue of a `D`'s QP of type `kind`. So each request is the structure that its opcode and that
/// type call for, and the objects that it names are live ones of that device. The buffers of
/// an inline request are readable memory, named by the kernel's virtual addresses.
pub struct SendList<'a, D> {
    first: *const bindings::ib_send_wr,
    queue: Queue,
    kind: bindings::ib_qp_type,
    _borrow: PhantomData<&'a D>,
}

impl<'a, D: Driver> SendList<'a, D> {
    /// # Safety
    ///
    /// The arguments meet the type's invariants.
    pub(super) unsafe fn new(
        first: *const bindings::ib_send_wr,
        queue: Queue,
        kind: bindings::ib_qp_type,
    ) -> Self {
        Self {
            first,
            queue,
            kind,
            _borrow: PhantomData,
        }
    }

    /// Returns the first request, if there is one.
    pub fn peek(&mut self) -> Option<SendWr<'_, 'a, D>> {
        (!self.first.is_null()).then_some(SendWr(self))
    }

    /// # Safety
    ///
    /// `refused` is valid for writing.
    pub(super) unsafe fn finish(
        self,
        result: Result,
        refused: *mut *const bindings::ib_send_wr,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe { finish(self.first, result, refused) }
    }
}

/// Tells the consumer of the first request that was not accepted.
///
/// # Safety
///
/// `refused` is valid for writing.
unsafe fn finish<W>(first: *const W, result: Result, refused: *mut *const W) -> c_int {
    if first.is_null() {
        return 0;
    }
    // SAFETY: By the caller's promise.
    unsafe { refused.write(first) };
    result.err().unwrap_or(EINVAL).to_errno()
}

/// The first request of a [`SendList`].
///
/// Nothing of it can be used once it is accepted, since its completion may free it.
///
/// # Invariants
///
/// The list is not empty.
pub struct SendWr<'l, 'a, D>(&'l mut SendList<'a, D>);

impl<D: Driver> SendWr<'_, '_, D> {
    fn raw(&self) -> &bindings::ib_send_wr {
        // SAFETY: The list is not empty, and its consumer leaves it alone until the post returns.
        unsafe { &*self.0.first }
    }

    fn has(&self, flag: bindings::ib_send_flags) -> bool {
        self.raw().send_flags & flag != 0
    }

    fn is_datagram(&self) -> bool {
        matches!(
            self.0.kind,
            bindings::IB_QPT_UD | bindings::IB_QPT_SMI | bindings::IB_QPT_GSI
        )
    }

    /// Returns whether it asks for a completion.
    pub fn signaled(&self) -> bool {
        self.has(bindings::IB_SEND_SIGNALED)
    }

    /// Returns whether it wakes a peer that waits for solicited completions.
    pub fn solicited(&self) -> bool {
        self.has(bindings::IB_SEND_SOLICITED)
    }

    /// Returns whether it waits for earlier READs and atomics.
    pub fn fenced(&self) -> bool {
        self.has(bindings::IB_SEND_FENCE)
    }

    /// Returns whether its data must be taken now, with [`Self::copy_inline`].
    pub fn is_inline(&self) -> bool {
        self.has(bindings::IB_SEND_INLINE)
    }

    /// Copies inline data to the start of `to`. Gives `EINVAL` if it is not inline or does not fit.
    pub fn copy_inline(&self, mut to: &mut [u8]) -> Result {
        if !self.is_inline() {
            return Err(EINVAL);
        }
        for sge in self.buffers()?.iter().filter(|sge| sge.length != 0) {
            let (piece, rest) = to
                .split_at_mut_checked(sge.length.try_into()?)
                .ok_or(EINVAL)?;
            // SAFETY: By the list's invariants, an inline request's buffer is that many readable
            // bytes at that address. They are not `piece`, which is borrowed exclusively.
            unsafe {
                piece
                    .as_mut_ptr()
                    .copy_from_nonoverlapping(sge.addr as *const u8, piece.len())
            };
            to = rest;
        }
        Ok(())
    }

    /// Returns its local buffers.
    pub fn buffers(&self) -> Result<&[Sge]> {
        let raw = self.raw();
        match raw.opcode {
            // Consumers do not always clear the list of a request that has none.
            bindings::IB_WR_REG_MR | bindings::IB_WR_LOCAL_INV => Ok(&[]),
            // SAFETY: The list is part of the request.
            _ => unsafe { buffers(raw.sg_list, raw.num_sge) },
        }
    }

    /// Returns its destination, if it is a SEND on a datagram QP and has one.
    pub fn datagram(&self) -> Option<Datagram<'_, D>> {
        let sends = matches!(
            self.raw().opcode,
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM
        );
        if !(sends && self.is_datagram()) {
            return None;
        }
        let ud = self.0.first.cast::<bindings::ib_ud_wr>();
        // SAFETY: By the list's invariants, this is an `ib_ud_wr` and its handle is live.
        unsafe {
            Some(Datagram {
                ah: &AhObject::<D>::optional((*ud).ah)?.0,
                qpn: (*ud).remote_qpn,
                qkey: (*ud).remote_qkey,
                pkey_index: (self.0.kind == bindings::IB_QPT_GSI).then(|| (*ud).pkey_index),
            })
        }
    }

    /// Returns what it does, or `EINVAL` for an opcode that this layer lacks.
    pub fn operation(&self) -> Result<SendOp<'_, D>> {
        let first = self.0.first;
        let (rdma, atomic) = (
            first.cast::<bindings::ib_rdma_wr>(),
            first.cast::<bindings::ib_atomic_wr>(),
        );
        let reg = first.cast::<bindings::ib_reg_wr>();
        // SAFETY: By the list's invariants, each arm reads the structure and the member of the
        // union that its opcode calls for, and a region that is named is live.
        unsafe {
            let remote = || Remote {
                addr: (*rdma).remote_addr,
                rkey: (*rdma).rkey,
            };
            let word = || Remote {
                addr: (*atomic).remote_addr,
                rkey: (*atomic).rkey,
            };
            Ok(match (*first).opcode {
                bindings::IB_WR_SEND => SendOp::Send,
                bindings::IB_WR_SEND_WITH_IMM => SendOp::SendImmediate((*first).ex.imm_data),
                bindings::IB_WR_SEND_WITH_INV => {
                    SendOp::SendInvalidate((*first).ex.invalidate_rkey)
                }
                bindings::IB_WR_RDMA_WRITE => SendOp::Write(remote()),
                bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                    SendOp::WriteImmediate(remote(), (*first).ex.imm_data)
                }
                bindings::IB_WR_RDMA_READ => SendOp::Read(remote()),
                bindings::IB_WR_ATOMIC_CMP_AND_SWP => SendOp::CompareSwap {
                    remote: word(),
                    compare: (*atomic).compare_add,
                    swap: (*atomic).swap,
                },
                bindings::IB_WR_ATOMIC_FETCH_AND_ADD => SendOp::FetchAdd {
                    remote: word(),
                    add: (*atomic).compare_add,
                },
                bindings::IB_WR_LOCAL_INV => SendOp::Invalidate((*first).ex.invalidate_rkey),
                bindings::IB_WR_REG_MR => {
                    let mr = (*reg).mr;
                    let state = MrObject::<D>::optional(mr).ok_or(EINVAL)?;
                    SendOp::Register {
                        mr: &state.driver,
                        key: (*reg).key,
                        access: Access::from_raw((*reg).access)?,
                        iova: (*mr).iova,
                        length: (*mr).length,
                        page_size: (*mr).page_size,
                        pages: state.pages.load(Relaxed),
                    }
                }
                _ => return Err(EINVAL),
            })
        }
    }

    /// Accepts it, and moves the list on.
    pub fn accept(self) -> WrId {
        // SAFETY: Both members of the union are 64 bits of plain data.
        let id = unsafe { self.raw().__bindgen_anon_1.wr_id };
        // INVARIANT: The rest of the list is a list.
        self.0.first = self.raw().next;
        WrId {
            id,
            queue: self.0.queue,
        }
    }
}

/// The receives that have not been accepted yet.
///
/// # Invariants
///
/// `first` is null or starts a list that a consumer is posting to `queue` during `'a`.
pub struct RecvList<'a> {
    first: *const bindings::ib_recv_wr,
    queue: Queue,
    _borrow: PhantomData<&'a ()>,
}

impl<'a> RecvList<'a> {
    /// # Safety
    ///
    /// The arguments meet the type's invariants.
    pub(super) unsafe fn new(first: *const bindings::ib_recv_wr, queue: Queue) -> Self {
        Self {
            first,
            queue,
            _borrow: PhantomData,
        }
    }

    /// Returns the first receive, if there is one.
    pub fn peek(&mut self) -> Option<RecvWr<'_, 'a>> {
        (!self.first.is_null()).then_some(RecvWr(self))
    }

    /// # Safety
    ///
    /// `refused` is valid for writing.
    pub(super) unsafe fn finish(
        self,
        result: Result,
        refused: *mut *const bindings::ib_recv_wr,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe { finish(self.first, result, refused) }
    }
}

/// The first receive of a [`RecvList`].
///
/// # Invariants
///
/// The list is not empty.
pub struct RecvWr<'l, 'a>(&'l mut RecvList<'a>);

impl RecvWr<'_, '_> {
    fn raw(&self) -> &bindings::ib_recv_wr {
        // SAFETY: The list is not empty, and its consumer leaves it alone until the post returns.
        unsafe { &*self.0.first }
    }

    /// Returns its buffers.
    pub fn buffers(&self) -> Result<&[Sge]> {
        // SAFETY: The list is part of the request.
        unsafe { buffers(self.raw().sg_list, self.raw().num_sge) }
    }

    /// Accepts it, and moves the list on.
    pub fn accept(self) -> WrId {
        // SAFETY: Both members of the union are 64 bits of plain data.
        let id = unsafe { self.raw().__bindgen_anon_1.wr_id };
        // INVARIANT: The rest of the list is a list.
        self.0.first = self.raw().next;
        WrId {
            id,
            queue: self.0.queue,
        }
    }
}
