// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin commands of the InfiniBand port.

use super::layout::{codes, layout};

/// The number of entries in the P_Key table.
pub const PKEYS: usize = 32;
/// The number of entries in the GUID table.
pub const GUIDS: usize = 8;

codes! {
    /// The port's logical state.
    enum PortState {
        /// No link.
        Down = 1,
        /// Only subnet management passes.
        Init = 2,
        /// Ready to become active.
        Armed = 3,
        /// All traffic passes.
        Active = 4,
    }

    /// The port's physical state.
    enum PhysState {
        /// Looking for a link.
        Polling = 2,
        /// Turned off.
        Disabled = 3,
        /// The link is up.
        LinkUp = 5,
    }
}

layout! {
    /// Reads the port's state.
    struct PortQuery[0] {}

    /// The reply to `PortQuery`: the port's subnet prefix, LID, and logical and physical state.
    struct PortInfo[16] {
        /// The subnet prefix of its GIDs.
        gid_prefix: u64 = 0:64,
        /// Its LID, or 0.
        lid: u16 = 64:16,
        /// Its logical state.
        state: PortState = 80:8,
        /// Its physical state.
        phys_state: PhysState = 88:8,
        /// Its LMC: how many low bits of its LIDs are path bits. Since version 1.3.
        lmc: u8 = 96:3,
    }

    /// Changes the parts of the port's state whose flags are set.
    struct PortSet[24] {
        /// The new values. `Down` takes both ends of the link back to `Init`.
        info: PortInfo = 0:128,
        /// Set the subnet prefix.
        set_gid_prefix: bool = 128:1,
        /// Set the LID.
        set_lid: bool = 129:1,
        /// Set the logical state.
        set_state: bool = 130:1,
        /// Set the physical state, to `Polling` or `Disabled`.
        set_phys_state: bool = 131:1,
    }

    /// Replaces the P_Key table. After a reset it holds only 0xffff.
    struct PkeySet[64] {
        /// The table.
        pkeys: [u16; 32] = 0:512,
    }

    /// Replaces the GUID table, but for entry 0, which is the port's own.
    struct GuidSet[64] {
        /// The table.
        guids: [u64; 8] = 0:512,
    }

    /// Reads the port's counters.
    struct PortCountersQuery[0] {}

    /// The port's counters since the device was reset.
    struct PortCounters[104] {
        /// Bytes sent, with headers.
        xmit_bytes: u64 = 0:64,
        /// Bytes received, with headers.
        rcv_bytes: u64 = 64:64,
        /// Unicast packets sent.
        unicast_xmit_packets: u64 = 128:64,
        /// Unicast packets received.
        unicast_rcv_packets: u64 = 192:64,
        /// Multicast packets sent.
        multicast_xmit_packets: u64 = 256:64,
        /// Multicast packets received.
        multicast_rcv_packets: u64 = 320:64,
        /// Packets that had no route, found the port not active, or were lost on the link.
        xmit_discards: u64 = 384:64,
        /// Times that the link went down.
        link_downed: u64 = 448:64,
        /// Packets refused for their P_Key.
        pkey_violations: u64 = 512:64,
        /// Datagrams refused for their Q_Key.
        qkey_violations: u64 = 576:64,
        /// Subnet management packets dropped.
        vl15_dropped: u64 = 640:64,
        /// Packets received with a wrong checksum.
        rcv_errors: u64 = 704:64,
        /// Microseconds in which a packet waited for credits.
        xmit_wait: u64 = 768:64,
    }
}
