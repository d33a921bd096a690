// SPDX-License-Identifier: GPL-2.0

//! Portal table entries (PTEs), and their addresses.

use kernel::{prelude::*, sync::Arc};

use super::abi::{self, saturate};
use super::command::{fetch, respond};
use super::{client::Client, require, support, table::Hold};
use crate::hw::portals as hw;
use crate::proto::layout::Layout;
use crate::proto::portals::admin::{List, PortalOptions, PortalState};
use crate::service::{Charge, Quota, Resource};

/// The option that makes a PTE receive Ethernet frames.
const ETHERNET: u64 = 1 << 11;
/// The most addresses of one PTE, so that a service's limit on PTEs bounds its addresses too.
const MAX_ADDRESSES: u32 = 16;
/// The device counts the messages that a PTE refuses modulo this.
const DROP_COUNTS: u32 = 1 << 24;

/// A PTE. Its handle is its index on the device.
pub(super) struct Pte {
    hw: hw::Pte,
    addresses: Arc<Quota>,
    _charge: Charge,
    _eq: Option<Hold>,
    lni: Hold,
}

/// One of a PTE's addresses: a portal index in a domain.
pub(super) struct Address {
    _hw: hw::Address,
    _charge: Charge,
    _pte: Hold,
    _domain: Hold,
}

/// Creates a PTE.
pub(super) fn alloc(client: &Client, command: abi::PteAlloc) -> Result {
    support(command.options & ETHERNET == 0)?;
    let options = PortalOptions::decode(&[command.options]).ok_or(EINVAL)?;
    client.create(
        command.header.response,
        |all| &mut all.ptes,
        |objects| {
            let (lni, lni_hold) = objects.lnis.hold(command.lni)?;
            let (eq, eq_hold) = objects.eqs.hold_optional(command.lni, command.eq)?;
            let pte = Pte {
                _charge: lni.grant.charge(Resource::Ptes, 1)?,
                addresses: Quota::for_device(MAX_ADDRESSES)?,
                hw: hw::Pte::create(&lni.hw, eq.map(|eq| &eq.hw), options)?,
                _eq: eq_hold,
                lni: lni_hold,
            };
            let handle = u32::from(pte.hw.index());
            Ok((handle, pte, handle))
        },
    )
}

/// Gives a PTE an address in a domain of its own LNI, and so in a VNI of its service.
pub(super) fn map(client: &Client, command: abi::PteMap) -> Result {
    support(command.multicast == 0)?;
    let index = command.index.try_into()?;
    client.create(
        command.header.response,
        |all| &mut all.addresses,
        |objects| {
            let handle = objects.addresses.new_handle()?;
            let (pte, pte_hold) = objects.ptes.hold(command.pte)?;
            let (domain, domain_hold) = objects.domains.hold_in(pte.lni.handle, command.domain)?;
            objects.lnis.get(pte.lni.handle)?.grant.check_valid()?;
            let address = Address {
                _charge: Charge::new(None, Some(&pte.addresses), 1)?,
                _hw: hw::Address::create(&pte.hw, domain.vni, domain.pid, index)?,
                _pte: pte_hold,
                _domain: domain_hold,
            };
            Ok((handle, address, handle))
        },
    )
}

/// Ends the transfers that are under way in a list entry.
pub(super) fn invalidate(client: &Client, command: abi::EntryInvalidate) -> Result {
    let list = List::from_raw(command.list.try_into()?).ok_or(EINVAL)?;
    client.with(|objects| {
        let pte = objects.ptes.get(command.pte)?;
        // libfabric passes a region's key here, which may be wider than any entry's id.
        u16::try_from(command.buffer_id).map_or(Ok(()), |id| pte.hw.invalidate(list, id))
    })
}

/// Responds with a PTE's state, its service's list entries, and the remote offsets of as many of
/// its unexpected headers as the caller has room for.
pub(super) fn status(client: &Client, command: abi::Request) -> Result {
    let wanted: abi::PteStatus = fetch(command.header.response)?;
    let room = if wanted.offsets == 0 {
        0
    } else {
        wanted.unexpected
    };
    let (status, offsets) = client.with(|objects| {
        let pte = objects.ptes.get(command.handle)?;
        let service = objects.lnis.get(pte.lni.handle)?.grant.service();
        let info = pte.hw.query()?;
        let limit = saturate(service.limit(Resource::Les));
        let status = abi::PteStatus {
            drop_count: info.drop_count,
            state: info.state as u8,
            les_allocated: saturate(service.usage().of(Resource::Les)),
            les_max: limit,
            offsets: wanted.offsets,
            unexpected: saturate(info.unexpected),
            ..Default::default()
        };
        let offsets = pte
            .hw
            .unexpected_offsets(info.unexpected.min(room.into()))?;
        Ok((status, offsets))
    })?;
    if !offsets.is_empty() {
        respond(wanted.offsets, offsets.as_slice())?;
    }
    respond(command.header.response, &status)
}

/// Makes a disabled PTE managed by software. Fails with `EAGAIN` if it has refused another number
/// of messages than the caller knows of.
pub(super) fn hand_to_software(client: &Client, command: abi::Request) -> Result {
    require(command.value < DROP_COUNTS)?;
    client.with(|objects| {
        let pte = &objects.ptes.get(command.handle)?.hw;
        match pte.hand_to_software(command.value) {
            Err(EINVAL) => match pte.query()?.state {
                PortalState::SoftwareManaged => Ok(()),
                PortalState::Disabled => Err(EAGAIN),
                PortalState::Enabled => Err(EINVAL),
            },
            result => result,
        }
    })
}
