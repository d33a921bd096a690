// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC's PCI configuration space.

use crate::proto::portals::BAR4_SIZE;
use crate::proto::regs::{
    BAR0_SIZE, BAR2_SIZE, MSIX_PBA, MSIX_TABLE, PCI_DEVICE, PCI_VENDOR, VECTORS, VERSION_MAJOR,
};

/// The size of the space.
pub const SIZE: usize = 256;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const INTX_DISABLE: u32 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;
const CLASS_INFINIBAND: u32 = 0x0207;
const BAR_64_BIT: u32 = 0b100;
const MSIX: usize = 0x40;
const MSIX_ID: u32 = 0x11;
const MSIX_MASK_AND_ENABLE: u32 = 0b11 << 30;
const EXPRESS: usize = 0x50;
/// The start of a PCI Express capability, of version 2, for an endpoint with no link to report.
const INTEGRATED_ENDPOINT: u32 = 0x0092_0010;
const IDS: u32 = ((PCI_DEVICE as u32) << 16) | PCI_VENDOR as u32;

/// Each register's offset, its value after a reset, and its writable bits. The rest is zero.
const REGISTERS: [(usize, u32, u32); 15] = [
    (0x00, IDS, 0),
    (
        COMMAND,
        HAS_CAPABILITIES,
        MEMORY_SPACE | BUS_MASTER | INTX_DISABLE,
    ),
    (0x08, (CLASS_INFINIBAND << 16) | VERSION_MAJOR as u32, 0),
    (0x10, BAR_64_BIT, !(BAR0_SIZE as u32 - 1)),
    (0x14, 0, u32::MAX),
    (0x18, BAR_64_BIT, !(BAR2_SIZE as u32 - 1)),
    (0x1c, 0, u32::MAX),
    (0x20, BAR_64_BIT, !(BAR4_SIZE as u32 - 1)),
    (0x24, 0, u32::MAX),
    (0x2c, IDS, 0),
    (0x34, MSIX as u32, 0),
    (
        MSIX,
        ((VECTORS as u32 - 1) << 16) | ((EXPRESS as u32) << 8) | MSIX_ID,
        MSIX_MASK_AND_ENABLE,
    ),
    (MSIX + 4, MSIX_TABLE as u32, 0),
    (MSIX + 8, MSIX_PBA as u32, 0),
    (EXPRESS, INTEGRATED_ENDPOINT, 0),
];

/// A NIC's PCI configuration space: its bytes, and which of their bits the guest can write.
pub struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
}

impl Default for ConfigSpace {
    fn default() -> Self {
        let (mut bytes, mut writable) = ([0; SIZE], [0; SIZE]);
        for (offset, value, mask) in REGISTERS {
            bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            writable[offset..][..4].copy_from_slice(&mask.to_le_bytes());
        }
        Self { bytes, writable }
    }
}

impl ConfigSpace {
    /// Reads configuration space at `offset`. Bytes beyond its end are zero.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        data.fill(0);
        data.iter_mut()
            .zip(self.bytes.iter().skip(offset))
            .for_each(|(to, from)| *to = *from);
    }

    /// Writes configuration space at `offset`. Read-only bits keep their values.
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        for ((byte, mask), new) in self
            .bytes
            .iter_mut()
            .zip(self.writable)
            .skip(offset)
            .zip(data)
        {
            *byte = (*byte & !mask) | (new & mask);
        }
    }

    /// Whether the guest has enabled bus mastering, which allows DMA.
    pub fn bus_master(&self) -> bool {
        u32::from(self.bytes[COMMAND]) & BUS_MASTER != 0
    }
}
