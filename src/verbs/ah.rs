// SPDX-License-Identifier: GPL-2.0

//! Address vectors: those of connected QPs, and the address handles of kernel consumers.

use kernel::prelude::*;

use super::device::Device;
use super::domain::Pd;
use super::{limits, require};
use crate::proto::{command::AddressVector, port::GUIDS};
use crate::rdma::{self, AhAttr};

const SERVICE_LEVELS: u8 = 16;
const FLOW_LABELS: u32 = 1 << 20;

/// Converts address attributes to the device's format, or fails with `EINVAL` if one is out of
/// range.
pub(super) fn address_vector(attr: &AhAttr) -> Result<AddressVector> {
    let route = attr.route.unwrap_or_default();
    require(attr.sl < SERVICE_LEVELS && route.flow_label < FLOW_LABELS)?;
    require(usize::from(route.sgid_index) < GUIDS)?;
    Ok(AddressVector {
        dgid: route.dgid,
        flow_label: route.flow_label,
        dlid: attr.dlid,
        sl: attr.sl,
        grh: attr.route.is_some(),
        traffic_class: route.traffic_class,
        hop_limit: route.hop_limit,
        sgid_index: route.sgid_index,
        // Bits beyond the port's LMC are ignored, so no value is out of range.
        src_path_bits: attr.src_path_bits,
    })
}

/// An address handle. The device has no object for it: the address is copied into each send
/// command.
#[derive(Clone, Copy)]
pub(crate) struct Ah(pub(super) AddressVector);

impl rdma::Ah<Device> for Ah {
    fn create(_pd: &Pd, attr: &AhAttr) -> Result<Self> {
        require(attr.port == limits::PORT)?;
        address_vector(attr).map(Self)
    }
}
