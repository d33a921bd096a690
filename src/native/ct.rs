// SPDX-License-Identifier: GPL-2.0

//! Counting events. The process maps a counting event's doorbell, and supplies its write-back.

use kernel::prelude::*;

use super::{abi, client::Client, table::Hold};
use crate::hw::portals as hw;
use crate::os::mmap::{Mappings, Offer, Region};
use crate::service::{Charge, Resource};

/// A counting event. Its handle is its index on the device.
pub(super) struct Ct {
    // Withdrawn before the index is freed, so that no old mapping reaches the next owner's.
    _doorbell: Offer,
    hw: hw::Ct,
    _charge: Charge,
    _lni: Hold,
}

/// Pins the write-back at `address`, unless that is 0.
fn pin(address: u64) -> Result<Option<hw::Writeback>> {
    (address != 0)
        .then(|| hw::Writeback::pin(address))
        .transpose()
}

/// Creates a counting event.
pub(super) fn alloc(client: &Client, command: abi::CtAlloc) -> Result {
    let writeback = pin(command.writeback)?;
    client.create(
        command.header.response,
        |all| &mut all.cts,
        |objects| {
            let (lni, hold) = objects.lnis.hold(command.lni)?;
            let charge = lni.grant.charge(Resource::Cts, 1)?;
            let hw = hw::Ct::create(&lni.hw, writeback)?;
            let doorbell = Mappings::offer(&objects.mappings, Region::Bar(hw.doorbell()?))?;
            let response = abi::Mappable {
                handle: hw.index().into(),
                page: doorbell.range(),
                ..Default::default()
            };
            let ct = Ct {
                _doorbell: doorbell,
                hw,
                _charge: charge,
                _lni: hold,
            };
            Ok((response.handle, ct, response))
        },
    )
}

/// Moves a counting event's write-back.
pub(super) fn update(client: &Client, command: abi::CtUpdate) -> Result {
    let writeback = pin(command.writeback)?;
    client.with(|objects| {
        objects
            .cts
            .get_mut(command.handle)?
            .hw
            .set_writeback(writeback)
    })
}
