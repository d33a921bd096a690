// SPDX-License-Identifier: GPL-2.0

//! Event queues. The process supplies a queue's ring, and maps the page that has its read position.

use kernel::{num::casts::usize_as_u64, prelude::*, sync::Arc};

use super::client::{Client, Objects};
use super::table::{Hold, Owned};
use super::{abi, command::respond, require, support};
use crate::hw::{portals as hw, Listener};
use crate::os::mmap::{Mappings, Offer, Region};
use crate::os::pages::{PinnedPages, SharedPages};
use crate::os::sysfs::File;
use crate::proto::ring::{MAX_SLOTS, SLOT_SIZE};
use crate::proto::{notify::NotificationKind, portals::admin::EventsCreate};
use crate::service::{Charge, Resource};

/// The ring is in no MD.
const PASSTHROUGH: u64 = 1 << 1;
const LONG_INITIATOR_EVENTS: u64 = 1 << 2;
const NO_DROP_STATUS: u64 = 1 << 4;
/// The flags that ask for what the device always does: that the queue is a process's, that target
/// events are long, and that events are not held back to be written together.
const IGNORED: u64 = (1 << 0) | (1 << 3) | (1 << 6);
/// The slots of a ring that cannot be reserved.
const UNRESERVABLE: u32 = 4;
/// The most fill levels at which a queue reports its status.
const MAX_THRESHOLDS: u32 = 4;

/// The files of the wait objects that a queue wakes.
struct Waiters {
    event: Option<Arc<File>>,
    status: Option<Arc<File>>,
}

impl Listener for Waiters {
    fn notify(&self, kind: NotificationKind) {
        match (kind, &self.event, &self.status) {
            (NotificationKind::PortalsEvent, Some(file), _)
            | (NotificationKind::PortalsStatus, _, Some(file)) => file.notify(),
            _ => {}
        }
    }
}

/// An event queue. Its handle is its index on the device.
pub(super) struct Eq {
    _software_state: Offer,
    pub(super) hw: hw::Eq,
    /// The slots that incoming messages may not take.
    reserved: u32,
    /// The MD of the ring that the process reads, unless its rings are in none.
    md: Option<Hold>,
    /// The same for the next ring, until the process has completed a resize.
    next_md: Option<Option<Hold>>,
    _waits: [Option<Hold>; 2],
    _charge: Charge,
    lni: Hold,
}

impl Owned for Eq {
    fn lni(&self) -> &Hold {
        &self.lni
    }
}

/// Pins a ring of whole pages. It is pinned apart from its MD, which the device does not use for
/// it.
fn pin_ring(address: u64, length: u64) -> Result<PinnedPages> {
    require(length <= u64::from(MAX_SLOTS) * usize_as_u64(SLOT_SIZE))?;
    PinnedPages::new(address, length, true)
}

/// Holds the MD `md` of an LNI, which must contain the ring of `length` bytes at `address`.
fn hold_md(objects: &Objects, lni: u32, md: u32, address: u64, length: u64) -> Result<Hold> {
    let (md, hold) = objects.mds.hold_in(lni, md)?;
    require(md.contains(address, length)).map(|()| hold)
}

/// Validates a new queue's flags and thresholds, and converts them for the device.
fn options(command: &abi::EqAlloc) -> Result<EventsCreate> {
    let known = PASSTHROUGH | LONG_INITIATOR_EVENTS | NO_DROP_STATUS | IGNORED;
    support(command.flags & !known == 0)?;
    let mut options = EventsCreate {
        notify_events: command.event_wait != 0,
        notify_status: command.status_wait != 0,
        long_initiator: command.flags & LONG_INITIATOR_EVENTS != 0,
        drop_status_disable: command.flags & NO_DROP_STATUS != 0,
        reserved: command.reserved,
        ..EventsCreate::default()
    };
    let (base, delta) = (command.threshold_base, command.threshold_delta);
    if let Some(steps) = command.threshold_count.checked_sub(1) {
        // The levels are percentages, which go down from the base.
        require(steps < MAX_THRESHOLDS && base <= 100 && delta <= 100 && steps * delta <= base)?;
        options.threshold_base = base.try_into()?;
        options.threshold_delta = delta.try_into()?;
        options.threshold_count = command.threshold_count.try_into()?;
    }
    Ok(options)
}

/// Creates an event queue.
pub(super) fn alloc(client: &Client, command: abi::EqAlloc) -> Result {
    let options = options(&command)?;
    let ring = pin_ring(command.ring, command.length)?;
    client.create(
        command.header.response,
        |all| &mut all.eqs,
        |objects| {
            let (lni, hold) = objects.lnis.hold(command.lni)?;
            let md = (command.flags & PASSTHROUGH == 0)
                .then(|| {
                    hold_md(
                        objects,
                        command.lni,
                        command.md,
                        command.ring,
                        command.length,
                    )
                })
                .transpose()?;
            let (event, event_hold) = objects
                .waits
                .hold_optional(command.lni, command.event_wait)?;
            let (status, status_hold) = objects
                .waits
                .hold_optional(command.lni, command.status_wait)?;
            let charge = lni.grant.charge(Resource::Eqs, 1)?;

            let waiters = Waiters {
                event: event.map(|wait| wait.file.clone()),
                status: status.map(|wait| wait.file.clone()),
            };
            let waiters = Arc::new(waiters, GFP_KERNEL_ACCOUNT)?;
            let page = SharedPages::new(1)?;
            let hw = hw::Eq::create(&lni.hw, options, ring, &page, waiters)?;
            let offer = Mappings::offer(&objects.mappings, Region::Memory(page))?;
            let response = abi::Mappable {
                handle: hw.index().into(),
                page: offer.range(),
                ..Default::default()
            };
            let eq = Eq {
                _software_state: offer,
                hw,
                reserved: command.reserved,
                md,
                next_md: None,
                _waits: [event_hold, status_hold],
                _charge: charge,
                lni: hold,
            };
            Ok((response.handle, eq, response))
        },
    )
}

/// Moves a queue to a new ring. The process reads the old one to its end, and then completes this.
pub(super) fn resize(client: &Client, command: abi::EqResize) -> Result {
    let ring = pin_ring(command.ring, command.length)?;
    client.with(|objects| {
        let eq = objects.eqs.get(command.handle)?;
        require(eq.next_md.is_none())?;
        let md = (eq.md.as_ref())
            .map(|_| {
                hold_md(
                    objects,
                    eq.lni.handle,
                    command.md,
                    command.ring,
                    command.length,
                )
            })
            .transpose()?;
        let eq = objects.eqs.get_mut(command.handle)?;
        eq.hw.resize(ring)?;
        eq.next_md = Some(md);
        Ok(())
    })
}

/// Lets go of the MD of the ring that a queue had before [`resize`].
pub(super) fn complete_resize(client: &Client, command: abi::Handle) -> Result {
    client.with(|objects| {
        let eq = objects.eqs.get_mut(command.handle)?;
        eq.md = eq.next_md.take().ok_or(EINVAL)?;
        Ok(())
    })
}

/// Changes the number of slots that incoming messages may not take, and responds with the new one.
pub(super) fn reserve(client: &Client, command: abi::EqReserve) -> Result {
    let reserved = client.with(|objects| {
        let eq = objects.eqs.get_mut(command.handle)?;
        let reserved = eq
            .reserved
            .checked_add_signed(command.change)
            .ok_or(EINVAL)?;
        if reserved > eq.hw.slots().saturating_sub(UNRESERVABLE) {
            return Err(ENOSPC);
        }
        eq.hw.reserve(reserved)?;
        eq.reserved = reserved;
        Ok(reserved)
    })?;
    respond(command.response, &reserved)
}
