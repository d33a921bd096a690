// SPDX-License-Identifier: GPL-2.0

//! The work completions of the kernel's consumers.

use core::marker::PhantomData;

use kernel::prelude::*;

use super::{bindings, c_enum, wr::Queue, QpHandle, WrId};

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

/// What came with a message.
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
pub struct Source {
    /// The sender's QP.
    pub qpn: u32,
    /// The sender's LID.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// The local index of its P_Key.
    pub pkey_index: u16,
    /// The buffer starts with its global route header.
    pub grh: bool,
}

/// The end of a request.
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
    pub source: Source,
}

/// The array that a consumer polls into.
///
/// # Invariants
///
/// `first` is valid for writing `room` completions of `cq` during `'a`, and `count` are written.
pub struct Completions<'a> {
    cq: *mut bindings::ib_cq,
    first: *mut bindings::ib_wc,
    room: c_int,
    count: c_int,
    _borrow: PhantomData<&'a mut ()>,
}

impl Completions<'_> {
    /// # Safety
    ///
    /// The arguments meet the type's invariants.
    pub(super) unsafe fn new(
        cq: *mut bindings::ib_cq,
        first: *mut bindings::ib_wc,
        room: c_int,
    ) -> Self {
        Self {
            cq,
            first,
            room,
            count: 0,
            _borrow: PhantomData,
        }
    }

    pub(super) fn count(&self) -> c_int {
        self.count
    }

    /// Returns whether there is no room for another completion.
    pub fn is_full(&self) -> bool {
        self.count >= self.room
    }

    /// Completes a request of `qp`.
    ///
    /// Nothing happens if the array is full, the QP is destroyed, the request was posted to a queue
    /// that the QP does not use, or that queue reports to another CQ.
    pub fn push(&mut self, qp: &QpHandle, id: WrId, completion: Completion) {
        if self.is_full() {
            return;
        }
        qp.gate.enter(|raw| {
            // SAFETY: The gate keeps the QP valid, and its CQs never change.
            let (send_cq, recv_cq) = unsafe { ((*raw).send_cq, (*raw).recv_cq) };
            let belongs = (id.queue == Queue::Send(qp.gate.serial) && self.cq == send_cq)
                || (id.queue == qp.receives && self.cq == recv_cq);
            if belongs {
                // SAFETY: The QP is valid. The core may be changing its port, under no lock, and
                // either number will do.
                let port = unsafe { (&raw const (*raw).port).read_volatile() };
                let wc = completion.to_raw(raw, id.id, port);
                // SAFETY: The array is not full, so this is within it.
                unsafe { self.first.add(self.count as usize).write(wc) };
                self.count += 1;
            }
        });
    }
}

impl Completion {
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
            port_num,
            ..Default::default()
        }
    }
}
