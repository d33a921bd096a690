// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A link's widths and speeds, as the subnet manager reads and sets them.
//!
//! The device has one mask of speeds. PortInfo spreads them over three fields, one for each
//! generation, and leaves FDR10 to an attribute of Mellanox's.

use super::attribute::{capability, MellanoxPortInfo, PortInfo};
use super::{require, Header, Status};
use crate::proto::layout::Attribute;
use crate::proto::port::{LinkInfo, LinkModes, NodeIdentity};
use crate::proto::regs::PCI_VENDOR;

const WIDTH_4X: u8 = 1 << 1;
const WIDTH_2X: u8 = 1 << 4;
/// The bit of QDR in [`LinkModes::speeds`]. A link at any higher speed reports QDR too.
pub const QDR: u16 = 1 << 2;
const FDR10: u16 = 1 << 3;
const HDR: u16 = 1 << 6;
const NDR: u16 = 1 << 7;
const XDR: u16 = 1 << 8;

/// One of PortInfo's three generations of speeds.
struct Generation {
    /// Its bits in [`LinkModes::speeds`].
    mask: u16,
    /// In a Set, the value that enables all that are supported.
    all: u8,
    /// The value that says that none is enabled, if there is one.
    none: Option<u8>,
}

const BASIC: Generation = Generation {
    mask: 0x007,
    all: 15,
    none: None,
};
const EXTENDED: Generation = Generation {
    mask: 0x0f0,
    all: 31,
    none: Some(30),
};
const EXTENDED2: Generation = Generation {
    mask: XDR,
    all: 7,
    none: Some(6),
};

impl Generation {
    /// Returns its part of `speeds`, as PortInfo has it.
    fn field(&self, speeds: u16) -> u8 {
        ((speeds & self.mask) >> self.mask.trailing_zeros()) as u8
    }

    /// Returns its field of enabled speeds.
    fn enabled(&self, link: &LinkInfo) -> u8 {
        match self.field(link.enabled.speeds) {
            0 if self.field(link.supported.speeds) != 0 => self.none.unwrap_or(0),
            field => field,
        }
    }

    /// Returns its enabled speeds after a Set that has `value` in that field. 0 leaves them.
    fn apply(&self, link: &LinkInfo, value: u8) -> Result<u16, Status> {
        Ok(match value {
            0 => link.enabled.speeds & self.mask,
            _ if value == self.all => link.supported.speeds & self.mask,
            _ if Some(value) == self.none => 0,
            _ => {
                require(value & !self.field(link.supported.speeds) == 0)?;
                u16::from(value) << self.mask.trailing_zeros()
            }
        })
    }
}

impl LinkModes {
    /// Whether it has every width and speed of `other`.
    pub fn includes(&self, other: Self) -> bool {
        other.widths & !self.widths == 0 && other.speeds & !self.speeds == 0
    }

    /// Returns the bits by which a port that supports these says so in its second capability mask.
    pub fn capabilities2(&self) -> u16 {
        [
            (self.widths & WIDTH_2X != 0, capability::WIDTH_2X),
            (self.speeds & HDR != 0, capability::HDR),
            (self.speeds & NDR != 0, capability::NDR),
            (self.speeds & XDR != 0, capability::XDR),
        ]
        .into_iter()
        .fold(0, |mask, (has, bits)| if has { mask | bits } else { mask })
    }
}

impl LinkInfo {
    /// The link of a device that has no `LinkQuery`: always 4X HDR.
    pub const FIXED: Self = {
        let supported = LinkModes {
            widths: WIDTH_4X,
            speeds: QDR | HDR,
        };
        Self {
            supported,
            enabled: supported,
            active: LinkModes {
                speeds: HDR,
                ..supported
            },
        }
    };

    /// Returns `info` with the link's widths and speeds filled in.
    pub fn report(&self, info: PortInfo) -> PortInfo {
        let (supported, active) = (self.supported.speeds, self.active.speeds);
        PortInfo {
            width_supported: self.supported.widths,
            width_enabled: self.enabled.widths,
            width_active: self.active.widths,
            speed_supported: BASIC.field(supported),
            speed_enabled: BASIC.enabled(self),
            speed_active: BASIC.field(active.min(QDR)),
            ext_speed_supported: EXTENDED.field(supported),
            ext_speed_enabled: EXTENDED.enabled(self),
            ext_speed_active: EXTENDED.field(active.min(NDR)),
            ext_speed2_supported: EXTENDED2.field(supported),
            ext_speed2_enabled: EXTENDED2.enabled(self),
            ext_speed2_active: EXTENDED2.field(active),
            ..info
        }
    }

    /// Returns what a Set of PortInfo enables, if the port supports it.
    pub fn enabled_by(&self, new: &PortInfo) -> Result<LinkModes, Status> {
        let enabled = LinkModes {
            widths: match new.width_enabled {
                0 => self.enabled.widths,
                0xff => self.supported.widths,
                widths => widths,
            },
            speeds: BASIC.apply(self, new.speed_enabled)?
                | (self.enabled.speeds & FDR10)
                | EXTENDED.apply(self, new.ext_speed_enabled)?
                | EXTENDED2.apply(self, new.ext_speed2_enabled)?,
        };
        require(self.supported.includes(enabled)).map(|()| enabled)
    }

    /// Answers a Get or Set of Mellanox's ExtendedPortInfo, and returns what is then enabled.
    ///
    /// Only a node that stands for another vendor's has the attribute. The diagnostics ask for it
    /// by the device's id, and fail without it.
    pub fn serve_mellanox(
        &self,
        node: &NodeIdentity,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<LinkModes, Status> {
        if node.vendor_id == u32::from(PCI_VENDOR) {
            return Err(Status::BadAttribute);
        }
        let mut enabled = self.enabled;
        if request.is_set() {
            enabled.speeds &= !FDR10;
            if MellanoxPortInfo::decode(input).fdr10_enabled {
                enabled.speeds |= self.supported.speeds & FDR10;
            }
        }
        MellanoxPortInfo {
            fdr10_supported: self.supported.speeds & FDR10 != 0,
            fdr10_enabled: enabled.speeds & FDR10 != 0,
            fdr10_active: self.active.speeds == FDR10,
        }
        .encode(output);
        Ok(enabled)
    }
}
