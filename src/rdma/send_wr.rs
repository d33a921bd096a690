// SPDX-License-Identifier: GPL-2.0

//! The send requests of the kernel's consumers.

use core::{marker::PhantomData, ptr};

use kernel::{prelude::*, sync::atomic::Relaxed};

use super::{
    ah::AhObject,
    bindings,
    mr::MrObject,
    queue::QpQueues,
    wr::{self, WrList},
    Access, Driver, QpType, Sge, WcOpcode, WrId,
};

/// Posts a kernel consumer's send requests.
///
/// The driver looks at the first request of the list, and either accepts it or returns an error.
/// The consumer is told of the first request that was not accepted.
///
/// # Examples
///
/// ```
/// use kernel::sync::SpinLockIrq;
///
/// struct MyQp {
///     posted: SpinLockIrq<KVec<(Sge, WrId)>>,
/// }
///
/// impl<D: Driver> PostSend<D> for MyQp {
///     fn post_send(&self, list: &mut SendList<'_, D>) -> Result {
///         let mut posted = self.posted.lock();
///         while let Some(request) = list.peek() {
///             let (SendOp::Send, &[buffer]) = (request.operation()?, request.buffers()?) else {
///                 return Err(EINVAL);
///             };
///             posted.reserve(1, GFP_ATOMIC)?;
///             posted.push((buffer, request.accept()), GFP_ATOMIC)?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait PostSend<D: Driver> {
    /// Accepts requests until the list is empty or one must be refused. Must not sleep.
    fn post_send(&self, list: &mut SendList<'_, D>) -> Result;
}

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct RemoteAddr {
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
    Write(RemoteAddr),
    /// WRITE with immediate data.
    WriteImmediate(RemoteAddr, u32),
    /// READ.
    Read(RemoteAddr),
    /// Compare and swap.
    CompareSwap {
        /// The word.
        remote: RemoteAddr,
        /// The value that it must have.
        compare: u64,
        /// Its new value.
        swap: u64,
    },
    /// Fetch and add.
    FetchAdd {
        /// The word.
        remote: RemoteAddr,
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

/// The send requests of one `post_send` call that the driver has not accepted yet.
///
/// # Invariants
///
/// A consumer is posting `requests` to the QP of `queues`, which is of a `D`. So each request is the
/// structure that its opcode and the QP's type call for, and the objects that it names are live
/// ones of that device. The buffers of an inline request are readable memory, named by the kernel's
/// virtual addresses, and so are those under the QP's `virtual_lkey`.
pub struct SendList<'a, D> {
    pub(super) requests: WrList<'a, bindings::ib_send_wr>,
    queues: &'a QpQueues,
    _driver: PhantomData<&'a D>,
}

impl<'a, D: Driver> SendList<'a, D> {
    /// Wraps the send requests that a consumer is posting to the QP of `queues`.
    ///
    /// # Safety
    ///
    /// A consumer is posting `requests` to the QP of `queues`, which is of a `D`.
    pub(super) unsafe fn new(
        requests: WrList<'a, bindings::ib_send_wr>,
        queues: &'a QpQueues,
    ) -> Self {
        Self {
            requests,
            queues,
            _driver: PhantomData,
        }
    }

    /// Returns the first request, if there is one.
    pub fn peek(&mut self) -> Option<SendWr<'_, 'a, D>> {
        Some(SendWr {
            raw: self.requests.first()?,
            list: self,
        })
    }
}

/// The first request of a [`SendList`].
///
/// Nothing of it can be used once it is accepted, since its completion may free it:
///
/// ```compile_fail,E0505
/// fn post<D: Driver>(request: SendWr<'_, '_, D>) -> Result<(WrId, usize)> {
///     let buffers = request.buffers()?;
///     Ok((request.accept(), buffers.len()))
/// }
/// ```
///
/// # Invariants
///
/// `raw` is the first request of `list`.
pub struct SendWr<'l, 'a, D> {
    raw: *const bindings::ib_send_wr,
    list: &'l mut SendList<'a, D>,
}

impl<D: Driver> SendWr<'_, '_, D> {
    /// Returns the consumer's C request.
    fn raw(&self) -> &bindings::ib_send_wr {
        // SAFETY: The consumer leaves a request alone until it has been accepted.
        unsafe { &*self.raw }
    }

    /// Returns whether the request has this `IB_SEND_*` flag.
    fn has(&self, flag: bindings::ib_send_flags) -> bool {
        self.raw().send_flags & flag != 0
    }

    /// Returns whether its success gives a completion: because it asks for one, or its QP does.
    pub fn signaled(&self) -> bool {
        self.has(bindings::IB_SEND_SIGNALED) || self.list.queues.signal_all
    }

    /// Returns whether it wakes a peer that waits for solicited completions.
    pub fn solicited(&self) -> bool {
        self.has(bindings::IB_SEND_SOLICITED)
    }

    /// Returns whether it waits for earlier READs and atomics.
    pub fn fenced(&self) -> bool {
        self.has(bindings::IB_SEND_FENCE)
    }

    /// Returns whether its data must be taken now, with [`Self::copy_data`].
    pub fn is_inline(&self) -> bool {
        self.has(bindings::IB_SEND_INLINE)
    }

    /// Returns the total length of its buffers.
    pub fn length(&self) -> Result<u32> {
        self.buffers().map(wr::total_length)
    }

    /// Copies its data to the start of `to`. Gives `EINVAL` unless that fits, and the request is
    /// inline or has only the local DMA key of a device with [`super::Dma::Virtual`].
    pub fn copy_data(&self, mut to: &mut [u8]) -> Result {
        if !self.is_inline() && !wr::are_virtual(self.buffers()?, self.list.queues.virtual_lkey) {
            return Err(EINVAL);
        }
        for sge in self.buffers()?.iter().filter(|sge| sge.length != 0) {
            let (piece, rest) = to
                .split_at_mut_checked(sge.length.try_into()?)
                .ok_or(EINVAL)?;
            // SAFETY: By the list's invariants, such a buffer is that many readable bytes at that
            // address. They are not `piece`, which is borrowed exclusively.
            unsafe {
                ptr::copy_nonoverlapping(sge.addr as *const u8, piece.as_mut_ptr(), piece.len())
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
            _ => unsafe { wr::buffers(raw.sg_list, raw.num_sge) },
        }
    }

    /// Returns its destination, if it is a SEND on a datagram QP and has one.
    pub fn datagram(&self) -> Option<Datagram<'_, D>> {
        let sends = matches!(
            self.raw().opcode,
            bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_IMM
        );
        if !(sends && self.list.queues.kind.is_datagram()) {
            return None;
        }
        let ud = self.raw.cast::<bindings::ib_ud_wr>();
        // SAFETY: By the list's invariants, this is an `ib_ud_wr` and its handle is live.
        unsafe {
            Some(Datagram {
                ah: &AhObject::<D>::from_nullable((*ud).ah)?.0,
                qpn: (*ud).remote_qpn,
                qkey: (*ud).remote_qkey,
                pkey_index: (self.list.queues.kind == QpType::Gsi).then(|| (*ud).pkey_index),
            })
        }
    }

    /// Decodes the opcode and its operands. `EINVAL` if this layer lacks it or they are invalid.
    pub fn operation(&self) -> Result<SendOp<'_, D>> {
        let first = self.raw;
        let (rdma, atomic) = (
            first.cast::<bindings::ib_rdma_wr>(),
            first.cast::<bindings::ib_atomic_wr>(),
        );
        let reg = first.cast::<bindings::ib_reg_wr>();
        // SAFETY: By the list's invariants, each arm reads the structure and the member of the
        // union that its opcode calls for, and a region that is named is live.
        unsafe {
            let remote = || RemoteAddr {
                addr: (*rdma).remote_addr,
                rkey: (*rdma).rkey,
            };
            let word = || RemoteAddr {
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
                    let state = MrObject::<D>::from_nullable(mr).ok_or(EINVAL)?;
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

    /// Returns the opcode of the completion that reports its success, if it is to have one.
    fn completion_opcode(&self) -> Option<WcOpcode> {
        let opcode = match self.operation().ok()? {
            SendOp::Send | SendOp::SendImmediate(_) | SendOp::SendInvalidate(_) => WcOpcode::Send,
            SendOp::Write(_) | SendOp::WriteImmediate(..) => WcOpcode::Write,
            SendOp::Read(_) => WcOpcode::Read,
            SendOp::CompareSwap { .. } => WcOpcode::CompareSwap,
            SendOp::FetchAdd { .. } => WcOpcode::FetchAdd,
            SendOp::Invalidate(_) => WcOpcode::Invalidate,
            SendOp::Register { .. } => WcOpcode::Register,
        };
        self.signaled().then_some(opcode)
    }

    /// Takes the request off the list as posted, and returns the record that completes it.
    pub fn accept(self) -> WrId {
        let queue = &self.list.queues.send;
        let id = WrId {
            // SAFETY: Both members of the union are 64 bits of plain data.
            wr_id: unsafe { self.raw().__bindgen_anon_1.wr_id },
            queue: queue.id,
            sequence: queue.next_sequence(),
            opcode: self.completion_opcode(),
            length: self.length().unwrap_or(0),
        };
        // SAFETY: This is the link of the list's first request.
        unsafe { self.list.requests.advance(self.raw().next) };
        id
    }
}
