// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand port: its attributes, tables, counters and management datagrams (MADs).

use kernel::prelude::*;

use super::{bindings, c_enum, device, object::status, Driver, Gid};

/// The size of a MAD.
pub const MAD_SIZE: usize = bindings::IB_MGMT_MAD_SIZE as usize;

/// A management datagram, as it is on the wire.
pub type Mad = [u8; MAD_SIZE];

c_enum! {
    /// A port's logical state.
    pub enum PortState {
        /// It has no link.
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
    pub enum Mtu {
        /// 256 bytes.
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
#[derive(Clone, Copy)]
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
    /// The number of path bits in its LIDs.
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

/// A change to a port.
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

/// What became of a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadReply {
    /// It is not for the driver's agents: the core passes it to its clients.
    Pass,
    /// It was handled or dropped, and has no answer.
    Consumed,
    /// The core is to send the answer.
    Answer,
}

/// A port of a channel adapter, with its management agents.
pub trait Port: Send + Sync {
    /// The size of its P_Key table.
    const PKEYS: u16;
    /// The size of its GID table.
    const GIDS: u16;

    /// Returns its attributes.
    fn query(&self) -> Result<PortAttr>;

    /// Returns an entry of its GID table, below [`Self::GIDS`].
    fn gid(&self, index: usize) -> Result<Gid>;

    /// Returns an entry of its P_Key table, below [`Self::PKEYS`].
    fn pkey(&self, index: usize) -> Result<u16>;

    /// Changes it.
    fn modify(&self, change: PortChange) -> Result;

    /// Sees every MAD before the core's clients do. `answer` starts as zeros.
    fn process_mad(&self, request: MadRequest<'_>, answer: &mut Mad) -> MadReply;
}

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.get_port_immutable = Some(immutable::<D>);
    ops.query_port = Some(query::<D>);
    ops.modify_port = Some(modify::<D>);
    ops.query_gid = Some(gid::<D>);
    ops.query_pkey = Some(pkey::<D>);
    ops.process_mad = Some(process_mad::<D>);
    ops.alloc_hw_port_stats = Some(allocate_counters::<D>);
    ops.get_hw_stats = Some(read_counters::<D>);
}

pub(super) fn counter_descriptions<D: Driver>() -> Result<KVec<bindings::rdma_stat_desc>> {
    let mut descriptions = KVec::new();
    for name in D::counter_names() {
        let description = bindings::rdma_stat_desc {
            name: name.as_char_ptr(),
            ..Default::default()
        };
        descriptions.push(description, GFP_KERNEL)?;
    }
    Ok(descriptions)
}

/// # Safety
///
/// As for [`device::state`].
unsafe fn port<'a, D: Driver>(raw: *mut bindings::ib_device, number: u32) -> Result<&'a D::Port> {
    // SAFETY: By the caller's promise.
    let ports = unsafe { device::driver::<D>(raw) }.ports();
    ports.get((number as usize).wrapping_sub(1)).ok_or(EINVAL)
}

/// # Safety
///
/// Only for the core, as `get_port_immutable` of a `D`.
unsafe extern "C" fn immutable<D: Driver>(
    _device: *mut bindings::ib_device,
    _number: u32,
    result: *mut bindings::ib_port_immutable,
) -> c_int {
    let immutable = bindings::ib_port_immutable {
        pkey_tbl_len: D::Port::PKEYS.into(),
        gid_tbl_len: D::Port::GIDS.into(),
        core_cap_flags: bindings::RDMA_CORE_PORT_IBA_IB,
        max_mad_size: bindings::IB_MGMT_MAD_SIZE,
    };
    // SAFETY: This is the operation's result.
    unsafe { result.write(immutable) };
    0
}

/// # Safety
///
/// Only for the core, as `query_port` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    device: *mut bindings::ib_device,
    number: u32,
    result: *mut bindings::ib_port_attr,
) -> c_int {
    status(|| {
        // SAFETY: This is the operation's device.
        let port = unsafe { port::<D>(device, number) }?;
        let attr = port.query()?;
        let attr = bindings::ib_port_attr {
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
            lmc: attr.lmc,
            sm_lid: attr.sm_lid.into(),
            sm_sl: attr.sm_sl,
            max_vl_num: attr.max_vl_num,
            subnet_timeout: attr.subnet_timeout,
            init_type_reply: attr.init_type_reply,
            active_width: attr.active_width,
            active_speed: attr.active_speed,
            ..Default::default()
        };
        // SAFETY: This is the operation's result.
        unsafe { result.write(attr) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `modify_port` of a `D`.
unsafe extern "C" fn modify<D: Driver>(
    device: *mut bindings::ib_device,
    number: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    status(|| {
        if mask as u32 & !bindings::IB_PORT_RESET_QKEY_CNTR != 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: These are the operation's arguments.
        let (port, change) = unsafe { (port::<D>(device, number)?, &*change) };
        port.modify(PortChange {
            set_capabilities: change.set_port_cap_mask,
            clear_capabilities: change.clr_port_cap_mask,
            reset_qkey_violations: mask != 0,
        })
    })
}

/// # Safety
///
/// Only for the core, as `query_gid` of a `D`.
unsafe extern "C" fn gid<D: Driver>(
    device: *mut bindings::ib_device,
    number: u32,
    index: c_int,
    result: *mut bindings::ib_gid,
) -> c_int {
    status(|| {
        if !(0..D::Port::GIDS.into()).contains(&index) {
            return Err(EINVAL);
        }
        // SAFETY: This is the operation's device.
        let raw = unsafe { port::<D>(device, number) }?.gid(index as usize)?;
        // SAFETY: This is the operation's result.
        unsafe { result.write(bindings::ib_gid { raw }) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `query_pkey` of a `D`.
unsafe extern "C" fn pkey<D: Driver>(
    device: *mut bindings::ib_device,
    number: u32,
    index: u16,
    result: *mut u16,
) -> c_int {
    status(|| {
        if index >= D::Port::PKEYS {
            return Err(EINVAL);
        }
        // SAFETY: These are the operation's device and result.
        unsafe { result.write(port::<D>(device, number)?.pkey(index.into())?) };
        Ok(())
    })
}

/// # Safety
///
/// Only for the core, as `process_mad` of a `D`.
unsafe extern "C" fn process_mad<D: Driver>(
    device: *mut bindings::ib_device,
    flags: c_int,
    number: u32,
    _wc: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    mad: *const bindings::ib_mad,
    answer: *mut bindings::ib_mad,
    _answer_size: *mut usize,
    _answer_pkey_index: *mut u16,
) -> c_int {
    // SAFETY: This is the operation's device.
    let Ok(port) = (unsafe { port::<D>(device, number) }) else {
        return bindings::IB_MAD_RESULT_FAILURE as c_int;
    };
    // SAFETY: The two MADs are separate buffers of the port's MAD size, which are the operation's
    // alone.
    let (mad, answer) = unsafe {
        answer.write_bytes(0, 1);
        (&*mad.cast(), &mut *answer.cast())
    };
    let request = MadRequest {
        mad,
        ignore_mkey: flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0,
    };
    let outcome = match port.process_mad(request, answer) {
        MadReply::Pass => 0,
        MadReply::Consumed => bindings::IB_MAD_RESULT_CONSUMED,
        MadReply::Answer => bindings::IB_MAD_RESULT_REPLY,
    };
    (bindings::IB_MAD_RESULT_SUCCESS | outcome) as c_int
}

/// # Safety
///
/// Only for the core, as `alloc_hw_port_stats` of a `D`.
unsafe extern "C" fn allocate_counters<D: Driver>(
    device: *mut bindings::ib_device,
    _number: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: This is the operation's device.
    let counters = &unsafe { device::state::<D>(device) }.counters;
    let count = c_int::try_from(counters.len()).unwrap_or(0);
    // SAFETY: There are `count` descriptions, and the core reads them only while the device is
    // registered. With a lifespan of 0, every reading is fresh.
    unsafe { bindings::rdma_alloc_hw_stats_struct(counters.as_ptr(), count, 0) }
}

/// # Safety
///
/// Only for the core, as `get_hw_stats` of a `D`.
unsafe extern "C" fn read_counters<D: Driver>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    number: u32,
    _index: c_int,
) -> c_int {
    kernel::error::from_result(|| {
        // SAFETY: `stats` came from `allocate_counters`, so it ends in `num_counters` values, and
        // the core holds its lock.
        let (count, values) = unsafe {
            let count = (*stats).num_counters;
            let first = (&raw mut (*stats).value).cast();
            (
                count,
                core::slice::from_raw_parts_mut(first, count as usize),
            )
        };
        // SAFETY: This is the operation's device.
        let (driver, port) = unsafe { (device::driver::<D>(device), port::<D>(device, number)?) };
        driver.read_counters(port, values)?;
        Ok(count)
    })
}
