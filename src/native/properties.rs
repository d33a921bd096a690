// SPDX-License-Identifier: GPL-2.0

//! What a NIC says about itself, in answer to a command and in sysfs.

use kernel::{
    device::{Bound, Device},
    fmt::Write,
    pci,
    prelude::*,
    sync::Arc,
};

use super::abi::{self, saturate, DeviceInfo};
use super::{client::Client, command::respond};
use crate::hw::Nic;
use crate::os::netdev::Link;
use crate::os::sysfs::{Directory, File};
use crate::proto::port::{LinkModes, LinkQuery, PortQuery, PortState};
use crate::proto::{command::MTU, portals, regs};

/// The platform by which HPE's software knows a simulator, and then expects no retry handler.
const PLATFORM_NETSIM: u32 = 1;
const CASSINI_1_1: u32 = 0x12;
/// The type of a system that has only NICs of Cassini's first generation.
const CASSINI_1_ONLY: u32 = 1;
const DESCRIPTION: &[u8; 16] = b"CXI NIC model\0\0\0";

/// The lanes of each width, and the Mb/s of a lane at each speed, by their bits in [`LinkModes`].
const LANES: [u32; 5] = [1, 4, 8, 12, 2];
const LANE_SPEEDS: [u32; 9] = [
    2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000,
];

/// Returns the Mb/s of a link that has one width and one speed.
fn speed(active: LinkModes) -> u32 {
    let at = |table: &[u32], bit: u32| table.get(bit as usize).copied().unwrap_or(0);
    at(&LANES, active.widths.trailing_zeros()) * at(&LANE_SPEEDS, active.speeds.trailing_zeros())
}

/// Returns the information that is the same for every NIC.
pub(super) fn constants() -> DeviceInfo {
    DeviceInfo {
        pid_bits: portals::PID_BITS,
        pid_count: portals::PID_ANY.into(),
        pid_granule: portals::INDICES,
        rendezvous_index: portals::RENDEZVOUS_INDEX.into(),
        vendor: regs::PCI_VENDOR.into(),
        device: regs::PCI_DEVICE.into(),
        platform: PLATFORM_NETSIM,
        mtu: MTU.into(),
        // No object has index 0.
        ptes: saturate(portals::PTES - 1),
        txqs: saturate(portals::TXQS - 1),
        tgqs: saturate(portals::TGQS),
        eqs: saturate(portals::EQS - 1),
        cts: saturate(portals::CTS - 1),
        acs: saturate(portals::LNIS - 1),
        tles: saturate(portals::TLES),
        les: saturate(portals::LES),
        description: *DESCRIPTION,
        cassini_version: CASSINI_1_1,
        system_type: CASSINI_1_ONLY,
        ..DeviceInfo::default()
    }
}

/// What the PCI function's configuration space says about a NIC.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    revision: u8,
    /// The PCI subsystem's vendor and device.
    board: (u16, u16),
}

impl Identity {
    /// Reads the identity of `pdev`.
    pub(super) fn new(pdev: &pci::Device<Bound>) -> Self {
        Self {
            revision: pdev.revision_id(),
            board: (pdev.subsystem_vendor_id(), pdev.subsystem_device_id()),
        }
    }

    /// Returns the NIC's information, with its port as that is now. Its NID is the port's LID.
    fn info(self, nic: &Nic) -> Result<DeviceInfo> {
        let port = nic.submit(&PortQuery {})?;
        Ok(DeviceInfo {
            nid: port.lid.into(),
            revision: self.revision.into(),
            speed: speed(nic.submit(&LinkQuery {})?.active).into(),
            link_up: (port.state == PortState::Active).into(),
            ..constants()
        })
    }

    /// Returns what the NIC's network interface shows. As in a Slingshot fabric, the address is a
    /// locally administered one that ends with the NID.
    pub(super) fn link(self, nic: &Nic) -> Result<Link> {
        let info = self.info(nic)?;
        let [a, b, c, d] = info.nid.to_be_bytes();
        Ok(Link {
            address: [0x02, 0, a, b, c, d],
            speed: info.speed.try_into()?,
            carrier: info.link_up != 0,
        })
    }
}

/// Responds with the device's information.
pub(super) fn get(client: &Client, command: abi::Header) -> Result {
    let info = client.with(|objects| objects.device.identity.info(&objects.device.nic))?;
    respond(command.response, &info)
}

/// Returns once the device has finished the writes to memory that it has begun. It does so before
/// it replies to any admin command.
pub(super) fn inbound_wait(client: &Client, _: abi::Bare) -> Result {
    client.with(|objects| objects.device.nic.submit(&PortQuery {}).map(drop))
}

/// What the contents of a file are made from.
struct Facts<'a> {
    info: DeviceInfo,
    identity: Identity,
    nic: &'a Nic,
}

/// A file's name, and the function that writes its line.
type Entry = (
    &'static CStr,
    fn(&Facts<'_>, &mut dyn Write) -> kernel::fmt::Result,
);

/// Makes the entry of a file that holds one number of [`DeviceInfo`].
macro_rules! number {
    ($name:literal, $field:ident) => {
        ($name, |facts, f| write!(f, "{}", facts.info.$field))
    };
}

/// The directories below the PCI function, and their files.
const DIRECTORIES: [(&CStr, &[Entry]); 4] = [
    (
        c"properties",
        &[
            (c"nid", |facts, f| write!(f, "{:#x}", facts.info.nid)),
            (c"nic_addr", |facts, f| write!(f, "{:#x}", facts.info.nid)),
            number!(c"pid_bits", pid_bits),
            number!(c"pid_count", pid_count),
            number!(c"pid_granule", pid_granule),
            number!(c"min_free_shift", min_free_shift),
            number!(c"rdzv_get_idx", rendezvous_index),
            (c"cassini_version", |_, f| f.write_str("1.1")),
            number!(c"system_type_identifier", system_type),
            number!(c"rev", revision),
            number!(c"proto", prototype),
            number!(c"platform", platform),
            number!(c"uc_nic", board_position),
            number!(c"pct_eq", retry_eq),
            number!(c"hpc_mtu", mtu),
            number!(c"speed", speed),
            number!(c"link", link_up),
            number!(c"num_ptes", ptes),
            number!(c"num_txqs", txqs),
            number!(c"num_tgqs", tgqs),
            number!(c"num_eqs", eqs),
            number!(c"num_cts", cts),
            number!(c"num_acs", acs),
            number!(c"num_tles", tles),
            number!(c"num_les", les),
            // No atomic operation becomes one of PCIe's, and PCIe has no extended speed mode.
            (c"amo_remap_to_pcie_fadd", |_, f| f.write_str("-1")),
            (c"current_esm_link_speed", |_, f| f.write_str("Absent")),
        ],
    ),
    (
        c"port",
        &[
            (c"link", |facts, f| match facts.info.link_up {
                0 => f.write_str("down"),
                _ => f.write_str("up"),
            }),
            (c"speed", |facts, f| write!(f, "{} Mb/s", facts.info.speed)),
            (c"media", |_, f| f.write_str("simulated")),
            (c"link_layer_retry", |_, f| f.write_str("off")),
            (c"loopback", |_, f| f.write_str("off")),
            (c"pause", |_, f| f.write_str("none")),
        ],
    ),
    (
        c"fru",
        &[
            (c"description", |_, f| {
                let mut text = DESCRIPTION.iter().take_while(|&&byte| byte != 0);
                text.try_for_each(|&byte| f.write_char(byte.into()))
            }),
            (c"part_number", |facts, f| {
                let (vendor, board) = facts.identity.board;
                write!(f, "{vendor:04x}:{board:04x}")
            }),
            (c"serial_number", |facts, f| {
                write!(f, "{:016x}", facts.nic.info().node_guid)
            }),
        ],
    ),
    (
        c"uc",
        // The interface version is reported as the firmware version.
        &[(c"qspi_blob_version", |facts, f| {
            let version = facts.nic.version();
            write!(f, "{}.{}", version >> u16::BITS, version as u16)
        })],
    ),
];

/// A NIC's files in the sysfs directory of its PCI function. Dropping this removes them.
pub(super) struct Properties {
    _files: KVec<File>,
}

impl Properties {
    /// Creates the files of `nic` below `parent`.
    pub(super) fn new(parent: &Device, nic: &Arc<Nic>, identity: Identity) -> Result<Self> {
        let mut files = KVec::new();
        for (name, entries) in DIRECTORIES {
            let directory = Directory::in_device(parent, name)?;
            for &(name, line) in entries {
                let nic = nic.clone();
                let file = File::new(&directory, name, move |f| {
                    let (info, nic) = (identity.info(&nic)?, &*nic);
                    line(
                        &Facts {
                            info,
                            identity,
                            nic,
                        },
                        f,
                    )?;
                    Ok(f.write_char('\n')?)
                })?;
                files.push(file, GFP_KERNEL)?;
            }
        }
        Ok(Self { _files: files })
    }
}
