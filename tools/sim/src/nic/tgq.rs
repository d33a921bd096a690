// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The target command queue (TGQ): APPEND and UNLINK of list entries.
//!
//! User space writes these commands, so this is where keys and VNIs are enforced.

use std::sync::Weak;

use super::cmdq::RawCommand;
use super::list::{ListEntry, ReceiveEntry, RegionEntry};
use super::md::MappedRange;
use super::pte::Pte;
use super::ring::RingError;
use super::{trace, Buffer, Nic, LIMITS};
use crate::proto::admin::{MdKind, PteState};
use crate::proto::code::{BufferMode, Command, ReturnCode};
use crate::proto::counter::Counter;
use crate::proto::key::{Key, VNI_MASK};
use crate::proto::layout::Layout;
use crate::proto::memory::{device_address, Access};
use crate::proto::notify::NotificationKind;
use crate::proto::ring::Slot;
use crate::proto::target::TargetCommand;

/// The most regions that a group's PTEs hold together.
const REGIONS_PER_GROUP: u32 = 1 << 16;

/// Why a target command is rejected: its return code, the counter to raise, and text for the trace.
pub(super) struct Rejection(ReturnCode, Counter, &'static str);

pub(super) const MALFORMED: Rejection = Rejection(
    ReturnCode::CmdInvalidArg,
    Counter::CmdInvalid,
    "a field is out of range",
);
pub(super) const UNKNOWN: Rejection = Rejection(
    ReturnCode::IllegalOp,
    Counter::CmdInvalid,
    "it is not a target command",
);
pub(super) const PTE_NOT_OWNED: Rejection = Rejection(
    ReturnCode::PermViolation,
    Counter::CmdNotOwner,
    "the PTE is not this queue's",
);
const MD_NOT_OWNED: Rejection = Rejection(
    ReturnCode::PermViolation,
    Counter::CmdNotOwner,
    "the memory is not a region of the PTE's domain",
);
const WRONG_VNI: Rejection = Rejection(
    ReturnCode::PermViolation,
    Counter::AppendWrongVni,
    "the match bits hold another VNI",
);
const IGNORE_BITS: Rejection = Rejection(
    ReturnCode::PermViolation,
    Counter::AppendIgnoreBits,
    "it ignores bits of the VNI or the key",
);
const WRONG_KEY: Rejection = Rejection(
    ReturnCode::PermViolation,
    Counter::AppendWrongKey,
    "the key was not issued for this memory",
);
const OUT_OF_RANGE: Rejection = Rejection(
    ReturnCode::AddrOutOfRange,
    Counter::AppendOutOfRange,
    "the range is not inside the MD",
);
const DUPLICATE: Rejection = Rejection(
    ReturnCode::ResourceBusy,
    Counter::CmdInvalid,
    "the PTE holds this key already",
);
const FULL: Rejection = Rejection(
    ReturnCode::NoSpace,
    Counter::AppendNoSpace,
    "the list is full",
);
const DISABLED: Rejection = Rejection(
    ReturnCode::PtDisabled,
    Counter::CmdInvalid,
    "the PTE is in reset",
);
const NOT_LINKED: Rejection = Rejection(
    ReturnCode::EntryNotFound,
    Counter::CmdInvalid,
    "no region has this name",
);

/// Fails with `rejection` unless `condition` holds.
pub(super) fn check(condition: bool, rejection: Rejection) -> Result<(), Rejection> {
    if condition {
        Ok(())
    } else {
        Err(rejection)
    }
}

/// Returns the number of ring slots that a target command occupies, given its first.
fn slot_count(first: &Slot) -> u32 {
    TargetCommand::decode(first).map_or(1, |command| 1 + u32::from(command.slots))
}

impl Nic {
    /// Executes all the commands that are waiting in a PTE's TGQ.
    pub(super) fn drain_tgq(&mut self, pte: u16) {
        if let Some(tgq) = self.ptes.get(pte).and_then(|pte| pte.tgq.as_ref()) {
            self.process_tgq(pte, tgq.capacity());
        }
    }

    /// Executes up to `limit` commands from a PTE's TGQ, and says whether there may be more. A
    /// broken ring puts the PTE in error.
    pub(super) fn process_tgq(&mut self, pte: u16, limit: u32) -> bool {
        self.try_process_tgq(pte, limit).unwrap_or_else(|_| {
            trace!(
                self,
                "pte {pte}: the TGQ is unmapped or has a bad write pointer"
            );
            self.fail_pte(pte, Some(NotificationKind::PteFatal));
            false
        })
    }

    /// As [`Self::process_tgq`], but returns a ring error to the caller.
    fn try_process_tgq(&mut self, pte: u16, limit: u32) -> Result<bool, RingError> {
        let mut rest = Vec::new();
        for _ in 0..limit {
            let Some(tgq) = self.ptes.get_mut(pte).and_then(|pte| pte.tgq.as_mut()) else {
                return Ok(false);
            };
            let Some(raw) = tgq.fetch(&self.memory, &mut rest, slot_count)? else {
                return Ok(false);
            };
            // A flushed receive's event frees its slots, so the read pointer goes first.
            let result = self.run_target_command(pte, &raw);
            if let Err(Rejection(_, counter, _)) = result {
                let account = self.ptes.get(pte).map_or(0, |pte| pte.profile.account);
                self.count_failure(account, counter);
            }
            let Some(tgq) = self.ptes.get_mut(pte).and_then(|pte| pte.tgq.as_mut()) else {
                return Ok(false);
            };
            if let Err(Rejection(code, _, why)) = result {
                tgq.reject(raw.first[0] as u8, code);
                trace!(
                    self,
                    "pte {pte}: target command refused with {code:?}: {why}"
                );
            }
            tgq.publish(&self.memory)?;
            if let Ok(Some(receive)) = result {
                self.flush_receive(pte, &receive);
            }
        }
        Ok(true)
    }

    /// Checks and executes one target command. Returns the receive that it appends if the PTE is in
    /// error, for the caller to flush.
    #[inline]
    fn run_target_command(
        &mut self,
        index: u16,
        raw: &RawCommand,
    ) -> Result<Option<ReceiveEntry>, Rejection> {
        let command = TargetCommand::decode(&raw.first).ok_or(UNKNOWN)?;
        match command.command {
            Command::Padding | Command::Noop | Command::Fence => return Ok(None),
            Command::Append | Command::Unlink => {}
            Command::TagAppend | Command::TagUnlink | Command::TagSync => {
                return self.run_tag_command(index, raw).map(|()| None)
            }
            _ => return Err(UNKNOWN),
        }
        trace!(
            self,
            "pte {index}: {:?} {} {} on pte {}, match bits {:#x}, ignore bits {:#x}, {} bytes at {:#x}",
            command.command,
            if command.use_once { "receive" } else { "region" },
            command.buffer_id, command.pte, command.match_bits, command.ignore_bits, command.length, command.start,
        );
        check(command.pte == index, PTE_NOT_OWNED)?;
        check(
            command.list == 0 && command.ct == 0 && !command.manage_local,
            MALFORMED,
        )?;
        let pte = self.ptes.get_mut(index).ok_or(PTE_NOT_OWNED)?;
        if command.command == Command::Unlink {
            let key = find_unlink_key(pte, &command).ok_or(NOT_LINKED)?;
            self.unlink_region(index, key);
            return Ok(None);
        }

        check(
            command.match_bits & VNI_MASK == u64::from(pte.profile.vni.get()),
            WRONG_VNI,
        )?;
        check(
            command.ignore_bits & if command.use_once { VNI_MASK } else { u64::MAX } == 0,
            IGNORE_BITS,
        )?;
        check(command.mode != BufferMode::Inline, MALFORMED)?;
        let buffer = Buffer::decode(
            command.mode,
            command.lac,
            command.lkey,
            command.start,
            command.length,
            raw.rest,
        )
        .ok_or(MALFORMED)?;
        let entry = ListEntry {
            buffer_id: command.buffer_id,
            match_id: command.match_id,
            success_event: !command.event_success_disable && !command.event_comm_disable,
        };
        if !command.use_once {
            return self
                .append_region(index, &command, entry, &buffer)
                .map(|()| None);
        }

        check(command.op_put && !command.op_get, MALFORMED)?;
        let receive = ReceiveEntry {
            entry,
            match_bits: command.match_bits,
            ignore_bits: command.ignore_bits,
            buffer,
            claimant: Weak::new(),
        };
        check(pte.state != PteState::Reset, DISABLED)?;
        check(pte.lists.receives.len() < pte.lists.reserved as usize, FULL)?;
        if pte.state == PteState::Error {
            return Ok(Some(receive));
        }
        pte.lists.receives.push_back(receive);
        Ok(None)
    }

    /// Executes an APPEND of a region: checks its memory and key, and links it to the PTE.
    fn append_region(
        &mut self,
        index: u16,
        command: &TargetCommand,
        entry: ListEntry,
        buffer: &Buffer,
    ) -> Result<(), Rejection> {
        check(command.mode != BufferMode::List, MALFORMED)?;
        let serial = self.next_serial();
        let pte = self.ptes.get(index).ok_or(PTE_NOT_OWNED)?;
        let profile = pte.profile;
        let (md_index, whole, offset) = self
            .resolve_contiguous(pte.domain, buffer, command.length, Access::NONE)
            .map_err(|code| match code {
                ReturnCode::AddrOutOfRange => OUT_OF_RANGE,
                _ => MD_NOT_OWNED,
            })?;
        let span = whole.part(offset, command.length);
        let md = self
            .mds
            .get(md_index)
            .filter(|md| md.kind == MdKind::Region)
            .ok_or(MD_NOT_OWNED)?;
        let key = md.key;
        check(command.match_bits == key.bind(profile.vni), WRONG_KEY)?;
        check(pte.lists.region(key).is_none(), DUPLICATE)?;
        check(
            pte.lists.regions().len() < LIMITS.regions_per_pte as usize,
            FULL,
        )?;
        check(
            self.groups
                .get(profile.group)
                .is_some_and(|group| group.regions < REGIONS_PER_GROUP),
            FULL,
        )?;

        let allowed = match (command.op_put, command.op_get) {
            (true, true) => Access::ALL,
            (true, false) => Access::REMOTE_WRITE | Access::FLUSH_GLOBAL,
            (false, true) => Access::REMOTE_READ,
            (false, false) => Access::NONE,
        };
        let access = allowed & md.range.map_or(Access::NONE, |range| range.access);
        let range = MappedRange {
            span,
            base: command.base,
            access,
        };
        let region = RegionEntry {
            entry,
            serial,
            md: md_index,
            range,
            start: device_address(md_index) + span.start,
        };
        self.ptes.update(index, |pte| pte.lists.link(key, region));
        self.mds
            .update(md_index, |md| _ = md.attached.insert(index));
        self.groups
            .update(profile.group, |group| group.regions += 1);
        Ok(())
    }

    /// Removes the region entry with remote key `key` from a PTE's list, if it is there.
    pub(super) fn unlink_region(&mut self, index: u16, key: Key) {
        let Some(pte) = self.ptes.get_mut(index) else {
            return;
        };
        let group = pte.profile.group;
        if let Some(region) = pte.lists.unlink(key) {
            self.release_region(index, group, region.md);
        }
    }

    /// Removes a PTE's former region entry from its MD's record and its resource group's count.
    pub(super) fn release_region(&mut self, pte: u16, group: u16, md: u32) {
        self.mds.update(md, |md| _ = md.attached.remove(&pte));
        self.groups.update(group, |group| group.regions -= 1);
    }
}

/// Returns the remote key of the region entry that an UNLINK names, if the PTE has it.
fn find_unlink_key(pte: &Pte, command: &TargetCommand) -> Option<Key> {
    if command.match_bits == 0 {
        return pte.lists.oldest_with_id(command.buffer_id);
    }
    let key = Key::from_match_bits(command.match_bits)?;
    let named = pte.lists.region(key)?.entry.buffer_id == command.buffer_id
        && key.bind(pte.profile.vni) == command.match_bits;
    named.then_some(key)
}
