// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! List entries and unexpected headers, and what a message takes of an entry.

use super::ct::Counting;
use super::stream::Message;
use crate::nic::list::bits_match;
use crate::packet::portals::Operation;
use crate::proto::code::ReturnCode;
use crate::proto::portals::admin::PortalOptions;
use crate::proto::portals::command::EntryCommand;
use crate::proto::portals::event::{EventKind, PortalEvent};
use crate::proto::portals::PID_BITS;

/// The part of a match id that is a NID or a rank.
const NID_MASK: u32 = u32::MAX >> PID_BITS;
/// What locally managed offsets are rounded up to, on a PTE that asks for that.
const LOCAL_ALIGNMENT: u64 = 64;
/// The limit on I/O virtual addresses.
const ADDRESSES: u64 = 1 << 57;

/// A list entry.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// What it was appended with.
    pub(super) command: EntryCommand,
    /// How its messages are counted.
    pub(super) counting: Counting,
    /// If it is managed locally, where the next message goes.
    pub(super) offset: u64,
}

/// The part of an entry that a message takes.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// Its address.
    pub(super) start: u64,
    /// Its bytes.
    pub(super) length: u32,
    /// Whether it uses the entry up.
    pub(super) unlinks: bool,
}

impl Entry {
    /// Whether it selects a message with these match bits, from this initiator.
    #[inline]
    pub(super) fn selects(&self, match_bits: u64, initiator: u32) -> bool {
        let command = &self.command;
        let accepts =
            |mask| command.match_id & mask == mask || (command.match_id ^ initiator) & mask == 0;
        bits_match(command.match_bits, command.ignore_bits, match_bits)
            && accepts(NID_MASK)
            && accepts(!NID_MASK)
    }

    /// Whether it allows an operation.
    #[inline]
    pub(super) fn allows(&self, operation: Operation) -> bool {
        (self.command.op_put || !operation.writes())
            && (self.command.op_get || !operation.fetches())
    }

    /// Returns the part that a message of `length` bytes would take, if it may.
    #[inline]
    pub(super) fn claim(&self, remote_offset: u64, length: u32) -> Result<Claim, ReturnCode> {
        let command = &self.command;
        let offset = if command.manage_local {
            self.offset
        } else {
            remote_offset
        };
        let left = command.length.saturating_sub(offset);
        // Only a receive is used once or managed locally. Access past a memory region must fail.
        let truncates = !command.no_truncate && (command.use_once || command.manage_local);
        if !truncates && u64::from(length) > left {
            return Err(ReturnCode::NoSpace);
        }
        let length = left.min(length.into());
        let is_full = command.manage_local && left - length < command.min_free.into();
        Ok(Claim {
            start: (command.start + offset.min(command.length)).min(ADDRESSES - 1),
            length: length as u32,
            unlinks: command.use_once || is_full,
        })
    }

    /// Moves its locally managed offset past a message, and returns whether that uses it up.
    #[inline]
    pub(super) fn consume(&mut self, claim: &Claim, options: &PortalOptions) -> bool {
        if self.command.manage_local {
            self.offset += u64::from(claim.length);
            if options.align_local_offsets {
                self.offset = self.offset.next_multiple_of(LOCAL_ALIGNMENT);
            }
        }
        claim.unlinks
    }
}

/// The header of a message that went to an overflow entry.
#[derive(Clone, Copy)]
pub(super) struct Unexpected {
    /// Its serial number, by which the list is ordered.
    pub(super) serial: u64,
    /// What the message said.
    pub(super) message: Message,
    /// Where it came from.
    pub(super) origin: Origin,
    /// The address of its data in the overflow entry.
    pub(super) start: u64,
    /// The bytes there.
    pub(super) mlength: u32,
}

/// Where a message came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The initiator's NIC.
    pub(super) nid: u16,
    /// This NIC, as that one named it.
    pub(super) own_nid: u16,
    /// The VNI.
    pub(super) vni: u16,
}

impl Message {
    /// Whether it is the put of a rendezvous.
    #[inline]
    pub(super) fn is_rendezvous(&self) -> bool {
        self.portals.operation == Operation::RendezvousPut
    }

    /// Returns the kinds of event for its arrival, and for the taking of its unexpected header.
    #[inline]
    pub(super) fn event_kinds(&self) -> (EventKind, EventKind) {
        match self.portals.operation {
            Operation::Get => (EventKind::Get, EventKind::GetOverflow),
            Operation::Atomic => (EventKind::Atomic, EventKind::AtomicOverflow),
            Operation::FetchingAtomic => (EventKind::FetchAtomic, EventKind::FetchAtomicOverflow),
            _ => (EventKind::Put, EventKind::PutOverflow),
        }
    }

    /// Returns the event of its arrival at a PTE, without what depends on an entry.
    #[inline]
    pub(super) fn event(&self, pte: u16, vni: u16) -> PortalEvent {
        let portals = &self.portals;
        PortalEvent {
            header_data: self.header_data,
            initiator: portals.initiator,
            pte,
            kind: self.event_kinds().0,
            rendezvous: self.is_rendezvous(),
            match_bits: self.match_bits,
            vni,
            rlength: self.length,
            remote_offset: self.remote_offset,
            operand_type: portals.atomic.operand_type,
            op: portals.atomic.op,
            comparison: portals.atomic.comparison,
            rendezvous_id: portals.rendezvous_id,
            ..PortalEvent::default()
        }
    }
}
