// SPDX-License-Identifier: GPL-2.0

//! A port: its attributes, tables and management datagrams (MADs).

use core::mem::MaybeUninit;

use kernel::prelude::*;

use super::{bindings, c_enum, device::DeviceObject, unsupported::refused, Driver, Gid};
use crate::os::callback::{callback, pointer_parameters};

/// The size of a MAD.
pub const MAD_SIZE: usize = bindings::IB_MGMT_MAD_SIZE as usize;

/// A management datagram, as it is on the wire.
pub type Mad = [u8; MAD_SIZE];

/// A port's protocol, which decides what management the core runs for it.
///
/// RoCE and iWARP need a network device and more operations, which this layer lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// InfiniBand. The core creates QP0 and QP1, and runs its MAD layer and connection manager.
    InfiniBand,
    /// One that the core does not know. It manages nothing, and consumers connect QPs themselves.
    Unspecified,
}

c_enum! {
    /// A port's logical state.
    #[derive(Default)]
    pub enum PortState {
        /// It has no link.
        #[default]
        Down = IB_PORT_DOWN,
        /// It passes only subnet management traffic.
        Init = IB_PORT_INIT,
        /// The subnet manager has configured it.
        Armed = IB_PORT_ARMED,
        /// It passes all traffic.
        Active = IB_PORT_ACTIVE,
    }
}

c_enum! {
    /// The greatest payload of a packet.
    #[derive(Default)]
    pub enum Mtu {
        /// 256 bytes.
        #[default]
        Bytes256 = IB_MTU_256,
        /// 512 bytes.
        Bytes512 = IB_MTU_512,
        /// 1,024 bytes.
        Bytes1024 = IB_MTU_1024,
        /// 2,048 bytes.
        Bytes2048 = IB_MTU_2048,
        /// 4,096 bytes.
        Bytes4096 = IB_MTU_4096,
    }
}

/// A port's attributes. Codes are those of the PortInfo attribute unless stated otherwise.
#[derive(Clone, Copy, Default)]
pub struct PortAttr {
    /// Its logical state.
    pub state: PortState,
    /// Its physical state.
    pub phys_state: u8,
    /// The greatest MTU that it supports.
    pub max_mtu: Mtu,
    /// Its MTU.
    pub active_mtu: Mtu,
    /// Its capability mask.
    pub capabilities: u32,
    /// Its second capability mask.
    pub capabilities2: u16,
    /// The greatest length of a message.
    pub max_message: u32,
    /// The P_Key violations that it has seen.
    pub pkey_violations: u32,
    /// The Q_Key violations that it has seen.
    pub qkey_violations: u32,
    /// Its base LID.
    pub lid: u16,
    /// The number of path bits in its LIDs, from 0 to 7.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: u16,
    /// The service level towards the subnet manager.
    pub sm_sl: u8,
    /// Its number of virtual lanes, as a code.
    pub max_vl_num: u8,
    /// A packet crosses the subnet in 4.096 µs times 2 to this power.
    pub subnet_timeout: u8,
    /// What the subnet manager did about the port's earlier configuration.
    pub init_type_reply: u8,
    /// Its width.
    pub active_width: u8,
    /// Its speed, as a value of C's `enum ib_port_speed`.
    pub active_speed: u16,
}

/// What Modify Port changes: the capability mask, and the count of Q_Key violations.
#[derive(Clone, Copy)]
pub struct PortChange {
    /// The bits to set in its capability mask.
    pub set_capabilities: u32,
    /// The bits to clear there afterwards.
    pub clear_capabilities: u32,
    /// Reset its count of Q_Key violations.
    pub reset_qkey_violations: bool,
}

/// A MAD that arrived, or that a local client sent to its own port.
pub struct MadRequest<'a> {
    /// Its contents.
    pub mad: &'a Mad,
    /// The M_Key is not to be checked.
    pub ignore_mkey: bool,
}

/// What the core is to do with a MAD that the port has processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadReply {
    /// It is not for the driver's agents: the core passes it to its clients.
    Pass,
    /// It was handled or dropped, and has no answer.
    Consumed,
    /// The core is to send the answer.
    Answer,
}

/// A port of a device, with its management agents if it has any.
///
/// # Examples
///
/// ```
/// struct MyPort {
///     guid: u64,
/// }
///
/// impl Port for MyPort {
///     const PROTOCOL: Protocol = Protocol::Unspecified;
///     const PKEYS: u16 = 1;
///     const GIDS: u16 = 1;
///
///     fn query(&self) -> Result<PortAttr> {
///         Ok(PortAttr { state: PortState::Active, ..PortAttr::default() })
///     }
///
///     fn gid(&self, _: usize) -> Result<Gid> {
///         Ok((0xfe80 << 112 | u128::from(self.guid)).to_be_bytes())
///     }
///
///     fn pkey(&self, _: usize) -> Result<u16> {
///         Ok(0xffff)
///     }
/// }
/// ```
pub trait Port: Send + Sync {
    /// What it speaks.
    const PROTOCOL: Protocol;
    /// The size of its P_Key table, which is at least 1.
    const PKEYS: u16;
    /// The size of its GID table, which is at least 1.
    const GIDS: u16;

    /// Returns its attributes.
    fn query(&self) -> Result<PortAttr>;

    /// Returns an entry of its GID table, below [`Self::GIDS`].
    fn gid(&self, index: usize) -> Result<Gid>;

    /// Returns an entry of its P_Key table, below [`Self::PKEYS`].
    fn pkey(&self, index: usize) -> Result<u16>;

    /// Changes the port's capability mask, or resets its count of Q_Key violations.
    fn modify(&self, _change: PortChange) -> Result {
        refused()
    }

    /// Lets the port's agents answer or consume a MAD before the core's clients get it. `answer`
    /// starts as zeros.
    fn process_mad(&self, _request: MadRequest<'_>, _answer: &mut Mad) -> MadReply {
        MadReply::Pass
    }
}

/// Adds the operations on ports to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.get_port_immutable = callback(get_port_immutable::<D>);
    ops.query_port = callback(query_port::<D>);
    ops.modify_port = callback(modify_port::<D>);
    ops.query_gid = callback(query_gid::<D>);
    ops.query_pkey = callback(query_pkey::<D>);
    ops.process_mad = callback(process_mad::<D>);
}

/// Returns what never changes of a port: its protocol and the sizes of its tables.
fn get_port_immutable<D: Driver>(
    _: &DeviceObject<D>,
    _number: u32,
    result: &mut MaybeUninit<bindings::ib_port_immutable>,
) -> Result {
    let (core_cap_flags, max_mad_size) = match D::Port::PROTOCOL {
        Protocol::InfiniBand => (bindings::RDMA_CORE_PORT_IBA_IB, bindings::IB_MGMT_MAD_SIZE),
        Protocol::Unspecified => (0, 0),
    };
    result.write(bindings::ib_port_immutable {
        pkey_tbl_len: D::Port::PKEYS.into(),
        gid_tbl_len: D::Port::GIDS.into(),
        core_cap_flags,
        max_mad_size,
    });
    Ok(())
}

/// Returns a port's attributes.
fn query_port<D: Driver>(
    device: &DeviceObject<D>,
    number: u32,
    result: &mut MaybeUninit<bindings::ib_port_attr>,
) -> Result {
    let port = device.port(number)?;
    let attr = port.query()?;
    result.write(bindings::ib_port_attr {
        // Left at 0, the core would take it from the last GID, which may be empty.
        subnet_prefix: (u128::from_be_bytes(port.gid(0)?) >> u64::BITS) as u64,
        state: attr.state as u32,
        phys_state: attr.phys_state,
        max_mtu: attr.max_mtu as u32,
        active_mtu: attr.active_mtu as u32,
        gid_tbl_len: D::Port::GIDS.into(),
        pkey_tbl_len: D::Port::PKEYS,
        port_cap_flags: attr.capabilities,
        port_cap_flags2: attr.capabilities2,
        max_msg_sz: attr.max_message,
        bad_pkey_cntr: attr.pkey_violations,
        qkey_viol_cntr: attr.qkey_violations,
        lid: attr.lid.into(),
        // The core shifts by it.
        lmc: attr.lmc & 7,
        sm_lid: attr.sm_lid.into(),
        sm_sl: attr.sm_sl,
        max_vl_num: attr.max_vl_num,
        subnet_timeout: attr.subnet_timeout,
        init_type_reply: attr.init_type_reply,
        active_width: attr.active_width,
        active_speed: attr.active_speed,
        ..Default::default()
    });
    Ok(())
}

/// Changes a port's capability mask, or resets its count of Q_Key violations.
fn modify_port<D: Driver>(
    device: &DeviceObject<D>,
    number: u32,
    mask: c_int,
    change: &bindings::ib_port_modify,
) -> Result {
    if mask as u32 & !bindings::IB_PORT_RESET_QKEY_CNTR != 0 {
        return Err(EOPNOTSUPP);
    }
    device.port(number)?.modify(PortChange {
        set_capabilities: change.set_port_cap_mask,
        clear_capabilities: change.clr_port_cap_mask,
        reset_qkey_violations: mask != 0,
    })
}

/// Returns an entry of a port's GID table.
fn query_gid<D: Driver>(
    device: &DeviceObject<D>,
    number: u32,
    index: c_int,
    result: &mut MaybeUninit<bindings::ib_gid>,
) -> Result {
    if !(0..D::Port::GIDS.into()).contains(&index) {
        return Err(EINVAL);
    }
    let raw = device.port(number)?.gid(index as usize)?;
    result.write(bindings::ib_gid { raw });
    Ok(())
}

/// Returns an entry of a port's P_Key table.
fn query_pkey<D: Driver>(
    device: &DeviceObject<D>,
    number: u32,
    index: u16,
    result: &mut MaybeUninit<u16>,
) -> Result {
    if index >= D::Port::PKEYS {
        return Err(EINVAL);
    }
    result.write(device.port(number)?.pkey(index.into())?);
    Ok(())
}

// The request and the answer are separate buffers of the port's MAD size.
static_assert!(size_of::<bindings::ib_mad>() == MAD_SIZE);
pointer_parameters! {
    [] *const bindings::ib_mad => &Mad;
    [] *mut bindings::ib_mad => &mut MaybeUninit<Mad>;
}

/// Lets the port's agents process a MAD, and returns the outcome as `IB_MAD_RESULT_*` flags.
#[expect(
    clippy::too_many_arguments,
    reason = "they are those of the C operation"
)]
fn process_mad<D: Driver>(
    device: &DeviceObject<D>,
    flags: c_int,
    number: u32,
    _wc: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    mad: &Mad,
    answer: &mut MaybeUninit<Mad>,
    _answer_size: *mut usize,
    _answer_pkey_index: *mut u16,
) -> c_int {
    let Ok(port) = device.port(number) else {
        return bindings::IB_MAD_RESULT_FAILURE as c_int;
    };
    let request = MadRequest {
        mad,
        ignore_mkey: flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0,
    };
    let outcome = match port.process_mad(request, answer.write([0; MAD_SIZE])) {
        MadReply::Pass => 0,
        MadReply::Consumed => bindings::IB_MAD_RESULT_CONSUMED,
        MadReply::Answer => bindings::IB_MAD_RESULT_REPLY,
    };
    (bindings::IB_MAD_RESULT_SUCCESS | outcome) as c_int
}
