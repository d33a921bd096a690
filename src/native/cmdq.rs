// SPDX-License-Identifier: GPL-2.0

//! Command queues. The driver allocates a queue's ring and its launch page, and the process maps
//! them.

use kernel::{num::casts::u32_as_usize, page::PAGE_SIZE, prelude::*};

use super::{abi, client::Client, command::respond, require, support, table::Hold};
use crate::hw::portals as hw;
use crate::os::mmap::{Mappings, Offer, Region};
use crate::os::pages::SharedPages;
use crate::proto::{admin::CmdqKind, portals::MAX_COMMAND_SLOTS, ring::SLOT_SIZE};
use crate::service::Charge;

/// Says that the queue is a process's, as all are.
const USER: u32 = 1 << 0;
const TRANSMIT: u32 = 1 << 1;
const TRIGGERED: u32 = 1 << 3;
/// The number of policies for when the device writes its read pointer. It has only its own.
const POLICIES: u32 = 4;
const SLOTS_PER_PAGE: u32 = (PAGE_SIZE / SLOT_SIZE) as u32;

/// A command queue. Its handle is its index on the device.
pub(super) struct Cmdq {
    _offers: [Offer; 2],
    hw: hw::Cmdq,
    _charges: [Charge; 3],
    _eq: Option<Hold>,
    _lni: Hold,
}

/// Creates a command queue, whose ring has a power of two of pages.
pub(super) fn alloc(client: &Client, command: abi::CmdqAlloc) -> Result {
    support(command.flags & !(USER | TRANSMIT | TRIGGERED) == 0)?;
    require(command.policy < POLICIES)?;
    if command.count > MAX_COMMAND_SLOTS {
        return Err(E2BIG);
    }
    let count = command.count.max(SLOTS_PER_PAGE).next_power_of_two();
    let transmit = command.flags & TRANSMIT != 0;
    let (kind, lcid) = match transmit {
        true => (CmdqKind::Transmit, command.lcid.try_into()?),
        false => (CmdqKind::Target, 0),
    };

    client.create(
        command.header.response,
        |all| &mut all.cmdqs,
        |objects| {
            let (lni, lni_hold) = objects.lnis.hold(command.lni)?;
            let (eq, eq_hold) = objects.eqs.hold_optional(command.lni, command.eq)?;
            require(!transmit || lni.hw.has_profile(lcid))?;
            let charges = lni
                .grant
                .charge_cmdqs(transmit.into(), (!transmit).into())?;

            let ring = SharedPages::new(u32_as_usize(count / SLOTS_PER_PAGE))?;
            let launch = SharedPages::new(1)?;
            let spec = hw::CmdqSpec {
                kind,
                eq: eq.map(|eq| &eq.hw),
                lcid,
                triggered: transmit && command.flags & TRIGGERED != 0,
                ring: &ring,
                launch: &launch,
            };
            let hw = hw::Cmdq::create(&lni.hw, spec)?;
            let ring = Mappings::offer(&objects.mappings, Region::Memory(ring))?;
            let launch = Mappings::offer(&objects.mappings, Region::Memory(launch))?;
            let response = abi::CmdqAllocated {
                handle: hw.index().into(),
                count,
                ring: ring.range(),
                launch: launch.range(),
            };
            let cmdq = Cmdq {
                _offers: [ring, launch],
                hw,
                _charges: charges,
                _eq: eq_hold,
                _lni: lni_hold,
            };
            Ok((response.handle, cmdq, response))
        },
    )
}

/// Responds with the number of a queue's operations that have not been acknowledged.
pub(super) fn outstanding(client: &Client, command: abi::Request) -> Result {
    let count = client.with(|objects| objects.cmdqs.get(command.handle)?.hw.outstanding())?;
    respond(command.header.response, &count)
}
