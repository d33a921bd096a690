// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin commands of the InfiniBand port.

use super::layout::{codes, layout};
use super::mad::FIRST_MULTICAST_LID;

/// The number of entries in the P_Key table.
pub const PKEYS: usize = 32;
/// The number of entries in the GUID table.
pub const GUIDS: usize = 8;
/// The number of service levels.
pub const SERVICE_LEVELS: usize = 16;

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
        /// Its LID mask control (LMC): it has 2 to this power of LIDs, from `lid` on.
        lmc: u8 = 96:3,
    }

    /// Changes the parts of the port's state whose flags are set.
    struct PortSet[24] {
        /// The new values. `Down` takes both ends of the link back to `Init`.
        info: PortInfo = 0:128,
        /// Set the subnet prefix.
        set_gid_prefix: bool = 128:1,
        /// Set the LID and the LMC.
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
    struct PortCounters[112] {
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
        /// Symbols that arrived damaged.
        symbol_errors: u64 = 832:64,
    }

    /// Reads the port's counters for one service level.
    struct SlCountersQuery[8] {
        /// The service level.
        sl: u8 = 0:4,
    }

    /// What a port has counted on one service level since the device was reset.
    struct SlCounters[16] {
        /// Bytes sent, with headers.
        xmit_bytes: u64 = 0:64,
        /// Bytes received, with headers.
        rcv_bytes: u64 = 64:64,
    }

    /// Reads the identity of the node that the port is part of.
    struct NodeQuery[0] {}

    /// The reply to `NodeQuery`: what the node tells the subnet manager about itself.
    struct NodeIdentity[80] {
        /// The system image's GUID.
        system_guid: u64 = 0:64,
        /// The vendor.
        vendor_id: u32 = 64:24,
        /// The vendor's id of the device.
        device_id: u16 = 96:16,
        /// The node's ports. The driver's is port 1, and the device answers for any others.
        ports: u8 = 112:8,
        /// Its description until software sets one: 64 bytes, padded with zeros. It may be empty.
        description_words: [u64; 8] = 128:512,
    }

    /// A set of link widths and a set of link speeds.
    struct LinkModes[8] {
        /// 1X, 4X, 8X, 12X and 2X, from bit 0 on.
        widths: u8 = 0:5,
        /// SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR and XDR, from bit 0 on.
        speeds: u16 = 16:9,
    }

    /// Reads the link's widths and speeds.
    struct LinkQuery[0] {}

    /// The reply to `LinkQuery`.
    struct LinkInfo[24] {
        /// What the port can do.
        supported: LinkModes = 0:64,
        /// What the link may have when it next comes up. After a reset, all that is supported.
        enabled: LinkModes = 64:64,
        /// The one width and the one speed that it has, or last had.
        active: LinkModes = 128:64,
    }

    /// Sets the widths and speeds that the link may have when it next comes up.
    struct LinkSet[8] {
        /// Some of those that are supported.
        enabled: LinkModes = 0:64,
    }

    /// Replaces the SL-to-VL table. After a reset, service level n has virtual lane n modulo 8.
    struct SlToVlSet[8] {
        /// The lanes, two to a byte, high half first. A level whose lane is above 7 is dropped.
        lanes: [u8; 8] = 0:64,
    }

    /// Reads the record of a refused P_Key or Q_Key, and clears it.
    struct ViolationQuery[0] {}

    /// The first packet refused for its P_Key or Q_Key since the last `ViolationQuery`.
    struct Violation[48] {
        /// There was one. Otherwise the other fields mean nothing.
        valid: bool = 0:1,
        /// Its Q_Key was wrong, rather than its P_Key.
        is_qkey: bool = 1:1,
        /// Its service level.
        sl: u8 = 4:4,
        /// Its source's QP.
        source_qp: u32 = 8:24,
        /// The wrong key.
        key: u32 = 32:32,
        /// Its source's LID.
        slid: u16 = 64:16,
        /// Its destination's LID.
        dlid: u16 = 80:16,
        /// Its destination's QP.
        dest_qp: u32 = 96:24,
        /// Its source's GID, in network order, or 0 if it had no GRH.
        sgid: [u8; 16] = 128:128,
        /// Its destination's GID, likewise.
        dgid: [u8; 16] = 256:128,
    }
}

impl NodeIdentity {
    /// Returns the bytes of its description.
    pub fn description(&self) -> [u8; 64] {
        let mut bytes = self
            .description_words
            .iter()
            .flat_map(|it| it.to_le_bytes());
        core::array::from_fn(|_| bytes.next().unwrap_or(0))
    }
}

impl PortInfo {
    /// Whether `lid` is one of the port's.
    #[inline]
    pub fn has_lid(&self, lid: u16) -> bool {
        self.lid != 0 && (lid ^ self.lid) >> self.lmc == 0
    }

    /// Whether its LIDs are unicast LIDs, and the first is a multiple of their number.
    pub fn has_valid_lids(&self) -> bool {
        self.lid < FIRST_MULTICAST_LID && self.lid.trailing_zeros() >= self.lmc.into()
    }
}
