// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The attributes of subnet management. Fields that are zero on every port here are left out.

use crate::proto::layout::layout;

/// The attributes' ids.
pub mod id {
    /// [`super::Notice`].
    pub const NOTICE: u16 = 0x02;
    /// 64 bytes of text.
    pub const NODE_DESCRIPTION: u16 = 0x10;
    /// [`super::NodeInfo`].
    pub const NODE_INFO: u16 = 0x11;
    /// [`super::SwitchInfo`].
    pub const SWITCH_INFO: u16 = 0x12;
    /// A block of 8 GUIDs.
    pub const GUID_INFO: u16 = 0x14;
    /// [`super::PortInfo`].
    pub const PORT_INFO: u16 = 0x15;
    /// A block of 32 P_Keys.
    pub const PKEY_TABLE: u16 = 0x16;
    /// The virtual lane (VL) of each of 16 service levels (SLs).
    pub const SL_TO_VL: u16 = 0x17;
    /// A block of VLs and their weights.
    pub const VL_ARBITRATION: u16 = 0x18;
    /// The ports of a block of 64 LIDs.
    pub const LINEAR_FORWARDING: u16 = 0x19;
    /// The masks of 16 ports for a block of 32 multicast LIDs.
    pub const MULTICAST_FORWARDING: u16 = 0x1b;
    /// A subnet manager's state, for which that manager answers.
    pub const SM_INFO: u16 = 0x20;
    /// [`super::MellanoxPortInfo`].
    pub const MELLANOX_PORT_INFO: u16 = 0xff90;
}

/// The bits of [`PortInfo::capabilities`].
pub mod capability {
    /// A subnet manager runs on the port.
    pub const SM: u32 = 1 << 1;
    /// The agent sends traps.
    pub const TRAPS: u32 = 1 << 3;
    /// The port has an SL-to-VL table.
    pub const SL_MAPPING: u32 = 1 << 6;
    /// NodeInfo has a system image GUID.
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    /// A switch sends trap 259 when one of its external ports refuses a P_Key.
    pub const EXTERNAL_PKEY_TRAP: u32 = 1 << 12;
    /// The extended speeds are valid.
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    /// The second mask is valid.
    pub const MASK2: u32 = 1 << 15;
    /// The agent sends trap 144 when the mask changes.
    pub const MASK_NOTICE: u32 = 1 << 22;
    /// The SM can ask the port's clients to register again.
    pub const CLIENT_REREGISTER: u32 = 1 << 25;
    /// The agent sends trap 144 for other changes too, such as a new node description.
    pub const LOCAL_CHANGES_NOTICE: u32 = 1 << 26;
    /// What every port here can do.
    pub const COMMON: u32 = SL_MAPPING | SYSTEM_IMAGE_GUID | EXTENDED_SPEEDS | MASK2;
    /// In the second mask: the port can run on two lanes.
    pub const WIDTH_2X: u16 = 1 << 4;
    /// In the second mask: the port can run at HDR.
    pub const HDR: u16 = 1 << 5;
    /// In the second mask: the port can run at NDR.
    pub const NDR: u16 = 1 << 10;
    /// In the second mask: the second extended speeds are valid, and the port can run at XDR.
    pub const XDR: u16 = (1 << 11) | (1 << 12);
}

layout! {
    order = BigEndian;

    /// The NodeInfo attribute: a node's type, GUIDs and number of ports.
    struct NodeInfo[40] {
        /// The version of MADs.
        base_version: u8 = 0:8,
        /// The version of subnet management.
        class_version: u8 = 8:8,
        /// [`NodeInfo::CA`] or [`NodeInfo::SWITCH`].
        node_type: u8 = 16:8,
        /// The number of external ports.
        ports: u8 = 24:8,
        /// The GUID of the system that it is part of.
        system_image_guid: u64 = 32:64,
        /// The node's GUID.
        node_guid: u64 = 96:64,
        /// The port's GUID.
        port_guid: u64 = 160:64,
        /// The size of the P_Key table.
        partition_cap: u16 = 224:16,
        /// The vendor's id of the device.
        device_id: u16 = 240:16,
        /// The device's revision.
        revision: u32 = 256:32,
        /// The port by which the request came.
        local_port: u8 = 288:8,
        /// The vendor.
        vendor_id: u32 = 296:24,
    }

    /// The PortInfo attribute: a port's address, state and settings.
    struct PortInfo[64] {
        /// The management key.
        m_key: u64 = 0:64,
        /// The subnet prefix.
        gid_prefix: u64 = 64:64,
        /// The port's LID.
        lid: u16 = 128:16,
        /// The master SM's LID.
        sm_lid: u16 = 144:16,
        /// The [`capability`] bits.
        capabilities: u32 = 160:32,
        /// Seconds from a violation of the key to the end of its protection; 0 is for ever.
        m_key_lease: u16 = 208:16,
        /// The port by which the request came.
        local_port: u8 = 224:8,
        /// The widths that the link may have.
        width_enabled: u8 = 232:8,
        /// The widths that the port has.
        width_supported: u8 = 240:8,
        /// The link's width.
        width_active: u8 = 248:8,
        /// The speeds that the port has.
        speed_supported: u8 = 256:4,
        /// The logical state. In a Set, 0 leaves it.
        state: u8 = 260:4,
        /// The physical state. In a Set, 0 leaves it.
        phys_state: u8 = 264:4,
        /// The physical state after a loss of the link.
        link_down_default: u8 = 268:4,
        /// What a Get with the wrong key may do.
        m_key_protection: u8 = 272:2,
        /// The logarithm of the port's number of LIDs.
        lmc: u8 = 277:3,
        /// The link's speed.
        speed_active: u8 = 280:4,
        /// The speeds that the link may have.
        speed_enabled: u8 = 284:4,
        /// The link's MTU.
        neighbor_mtu: u8 = 288:4,
        /// The SL on which to reach the master SM.
        sm_sl: u8 = 292:4,
        /// The data VLs that the port has.
        vl_cap: u8 = 296:4,
        /// How much high-priority data goes before other data has a turn.
        vl_high_limit: u8 = 304:8,
        /// The size of the high-priority arbitration table.
        vl_arbitration_high_cap: u8 = 312:8,
        /// The size of the low-priority arbitration table.
        vl_arbitration_low_cap: u8 = 320:8,
        /// The greatest MTU.
        mtu_cap: u8 = 332:4,
        /// Switches: how many timeouts in a row stall a VL.
        vl_stall_count: u8 = 336:3,
        /// Switches: how long a packet may wait at the head of a queue.
        head_of_queue_life: u8 = 339:5,
        /// The data VLs in use. In a Set, 0 leaves them.
        operational_vls: u8 = 344:4,
        /// Switches: the port checks the P_Keys of the packets that it receives.
        enforce_inbound: bool = 348:1,
        /// Switches: the port checks the P_Keys of the packets that it sends.
        enforce_outbound: bool = 349:1,
        /// SMPs refused for their key.
        m_key_violations: u16 = 352:16,
        /// Packets refused for their P_Key.
        pkey_violations: u16 = 368:16,
        /// Datagrams refused for their Q_Key.
        qkey_violations: u16 = 384:16,
        /// The size of the GUID table.
        guid_cap: u8 = 400:8,
        /// In a Set: the port's clients must register with the administrator again.
        client_reregister: bool = 408:1,
        /// The subnet's longest delay, as 4.096 µs times this power of two.
        subnet_timeout: u8 = 411:5,
        /// The agent's longest delay, likewise.
        response_time: u8 = 419:5,
        /// The threshold of physical errors.
        local_phys_errors: u8 = 424:4,
        /// The threshold of buffer overruns.
        overrun_errors: u8 = 428:4,
        /// The link's second extended speed, which is XDR or none.
        ext_speed2_active: u8 = 449:2,
        /// The second extended speeds that the port has.
        ext_speed2_supported: u8 = 451:2,
        /// The second extended speeds that the link may have.
        ext_speed2_enabled: u8 = 453:3,
        /// The second mask of [`capability`] bits.
        capabilities2: u16 = 480:16,
        /// The link's extended speed.
        ext_speed_active: u8 = 496:4,
        /// The extended speeds that the port has.
        ext_speed_supported: u8 = 500:4,
        /// The extended speeds that the link may have.
        ext_speed_enabled: u8 = 507:5,
    }

    /// Mellanox's ExtendedPortInfo attribute, which is where the tools look for FDR10.
    struct MellanoxPortInfo[16] {
        /// The port has FDR10.
        fdr10_supported: bool = 63:1,
        /// The link may have it.
        fdr10_enabled: bool = 95:1,
        /// The link has it.
        fdr10_active: bool = 127:1,
    }

    /// The SwitchInfo attribute: the sizes of a switch's tables, and its settings.
    struct SwitchInfo[20] {
        /// The size of the linear forwarding table.
        linear_cap: u16 = 0:16,
        /// The size of the multicast forwarding table.
        multicast_cap: u16 = 32:16,
        /// The highest LID that is forwarded.
        linear_top: u16 = 48:16,
        /// How long a packet may stay in the switch.
        life_time: u8 = 88:5,
        /// A link has gone down or come up. A Set of 1 clears it.
        port_state_change: bool = 93:1,
        /// The size of each external port's P_Key table.
        partition_enforcement_cap: u16 = 112:16,
        /// Its ports can check the P_Keys of the packets that they receive.
        inbound_enforcement_cap: bool = 128:1,
        /// Its ports can check the P_Keys of the packets that they send.
        outbound_enforcement_cap: bool = 129:1,
    }

    /// The Notice attribute, which is the body of a trap.
    struct Notice[64] {
        /// The specification defines it, rather than a vendor.
        generic: bool = 0:1,
        /// How grave it is.
        severity: u8 = 1:7,
        /// The sender's node type.
        producer: u32 = 8:24,
        /// The trap's number.
        trap: u16 = 32:16,
        /// The sender's LID.
        issuer_lid: u16 = 48:16,
    }

    /// The details in the [`Notice`] of trap 128.
    struct LinkStateChange[64] {
        /// The switch's LID.
        lid: u16 = 80:16,
    }

    /// The details in the [`Notice`] of trap 144.
    struct LocalChanges[64] {
        /// The port's LID.
        lid: u16 = 96:16,
        /// Something other than the capability mask has changed.
        other_changes: bool = 127:1,
        /// The port's [`capability`] bits, as they are now.
        capabilities: u32 = 128:32,
        /// The node's description has changed.
        description_changed: bool = 175:1,
        /// The second mask of [`capability`] bits.
        capabilities2: u16 = 176:16,
    }

    /// The details in the [`Notice`] of traps 257 and 258: a packet with a wrong P_Key or Q_Key.
    struct BadKey[64] {
        /// Its source's LID.
        slid: u16 = 96:16,
        /// Its destination's LID.
        dlid: u16 = 112:16,
        /// The key.
        key: u32 = 128:32,
        /// Its service level.
        sl: u8 = 160:4,
        /// Its source's QP.
        source_qp: u32 = 168:24,
        /// Its destination's QP.
        dest_qp: u32 = 200:24,
        /// Its source's GID.
        sgid: [u8; 16] = 224:128,
        /// Its destination's GID.
        dgid: [u8; 16] = 352:128,
    }

    /// The details in the [`Notice`] of trap 259: a packet whose P_Key a switch's port refused.
    struct BadKeyAtSwitch[64] {
        /// Which of the fields that follow are valid, the first in the top bit.
        valid: u16 = 80:16,
        /// Its source's LID.
        slid: u16 = 96:16,
        /// Its destination's LID.
        dlid: u16 = 112:16,
        /// The key.
        pkey: u16 = 128:16,
        /// Its service level.
        sl: u8 = 144:4,
        /// Its source's QP.
        source_qp: u32 = 152:24,
        /// Its destination's QP.
        dest_qp: u32 = 184:24,
        /// The switch's LID.
        switch_lid: u16 = 464:16,
        /// The port.
        port: u8 = 480:8,
    }
}

impl NodeInfo {
    /// A channel adapter: a NIC.
    pub const CA: u8 = 1;
    /// A switch.
    pub const SWITCH: u8 = 2;
}
