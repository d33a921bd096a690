// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The layouts of InfiniBand's headers, in the order in which a packet has them.

use crate::proto::layout::layout;

layout! {
    order = BigEndian;

    /// The local route header.
    struct Lrh[8] {
        vl: u8 = 0:4,
        version: u8 = 4:4,
        sl: u8 = 8:4,
        next_header: u8 = 14:2,
        dlid: u16 = 16:16,
        /// The length of the packet up to its invariant CRC, in 32-bit words.
        words: u16 = 37:11,
        slid: u16 = 48:16,
    }

    /// The global route header.
    struct GlobalRouteHeader[40] {
        version: u8 = 0:4,
        traffic_class: u8 = 4:8,
        flow_label: u32 = 12:20,
        /// The bytes after it, up to the end of the invariant CRC.
        length: u16 = 32:16,
        next_header: u8 = 48:8,
        hop_limit: u8 = 56:8,
        sgid_high: [u8; 8] = 64:64,
        sgid_low: [u8; 8] = 128:64,
        dgid_high: [u8; 8] = 192:64,
        dgid_low: [u8; 8] = 256:64,
    }

    /// The base transport header.
    struct Bth[12] {
        service: u8 = 0:3,
        operation: u8 = 3:5,
        solicited: bool = 8:1,
        /// Set while the sender's path migration state is Migrated.
        mig_req: bool = 9:1,
        /// The bytes that fill the payload to a whole word.
        pad: u8 = 10:2,
        version: u8 = 12:4,
        pkey: u16 = 16:16,
        dest_qp: u32 = 40:24,
        ack_request: bool = 64:1,
        psn: u32 = 72:24,
    }

    /// The datagram extended transport header.
    struct Deth[8] {
        qkey: u32 = 0:32,
        source_qp: u32 = 40:24,
    }

    /// The XRC extended transport header.
    struct XrcEth[4] {
        srq: u32 = 8:24,
    }

    /// The FLUSH extended transport header.
    struct Feth[4] {
        whole_region: bool = 27:1,
        placement: u8 = 28:4,
    }

    /// The RDMA extended transport header.
    struct Reth[16] {
        address: u64 = 0:64,
        rkey: u32 = 64:32,
        length: u32 = 96:32,
    }

    /// The atomic extended transport header.
    struct AtomicEth[28] {
        address: u64 = 0:64,
        rkey: u32 = 64:32,
        operand: u64 = 96:64,
        compare: u64 = 160:64,
    }

    /// The ACK extended transport header.
    struct Aeth[4] {
        kind: u8 = 1:2,
        /// An ACK's credits, an RNR NAK's timer, or a NAK's reason.
        value: u8 = 3:5,
        msn: u32 = 8:24,
    }
}
