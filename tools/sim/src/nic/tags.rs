// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The tagged buffers of a shared PTE, and the commands that add and remove them.
//!
//! A message that matches none is *unexpected*, and goes to the owner, who matches it in software.
//! A buffer that is added before the owner has seen every such message might be the one for any of
//! them. So it is *held*, and matches nothing, until the owner says that it has caught up.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::cmdq::RawCommand;
use super::list::bits_match;
use super::tgq::{check, Rejection, MALFORMED, PTE_NOT_OWNED, UNKNOWN};
use super::{trace, Buffer, CompletionError, Nic};
use crate::proto::code::{BufferMode, Command, ReturnCode, Status};
use crate::proto::event::{Event, EventType, TargetEvent};
use crate::proto::layout::Layout;
use crate::proto::notify::NotificationKind;
use crate::proto::tag::{TagCommand, TagEvent, TagEventKind};

/// A tagged buffer: a list entry that the first matching message consumes.
pub(super) struct TagEntry {
    pub(super) buffer_id: u16,
    tag: u64,
    ignore_bits: u64,
    pub(super) buffer: Buffer,
}

/// A tagged buffer that a message has matched. Whatever is filling it holds this.
pub(super) type TagClaim = Arc<TagEntry>;

/// The record of a [`TagClaim`], by which the buffer is completed if the claim is dropped.
struct Filling {
    claim: Weak<TagEntry>,
    buffer_id: u16,
    endpoint: u32,
}

/// A shared PTE's tagged buffers, oldest first, and its counts of unexpected messages.
#[derive(Default)]
pub(super) struct TagList {
    /// The most buffers, of all three kinds.
    pub(super) reserved: u32,
    active: VecDeque<TagClaim>,
    held: VecDeque<TagClaim>,
    filling: Vec<Filling>,
    /// The unexpected messages that have completed, and those that the owner has dealt with.
    unexpected: u32,
    handled: u32,
    /// Each unexpected message that is still arriving has a reference to this.
    arriving: Arc<()>,
}

impl TagList {
    /// Creates an empty list with room for `reserved` buffers.
    pub(super) fn new(reserved: u32) -> Self {
        Self {
            reserved,
            ..Self::default()
        }
    }

    /// Lets the held buffers match if the owner has caught up, and returns whether it has.
    fn synchronize(&mut self) -> bool {
        let caught_up = self.unexpected == self.handled && Arc::strong_count(&self.arriving) == 1;
        if caught_up {
            self.active.append(&mut self.held);
        }
        caught_up
    }

    /// Returns the oldest buffer that a tag matches, and how many were compared in vain.
    pub(super) fn find(&mut self, tag: u64) -> (Option<TagClaim>, usize) {
        self.synchronize();
        let matches = |entry: &TagClaim| bits_match(entry.tag, entry.ignore_bits, tag);
        let position = (self.active.iter().position(matches)).unwrap_or(self.active.len());
        (self.active.get(position).cloned(), position)
    }

    /// Takes the buffer that [`Self::find`] has returned off the list, for a message to `endpoint`.
    pub(super) fn take(&mut self, claim: &TagClaim, endpoint: u32) {
        let position = self.active.iter().position(|it| Arc::ptr_eq(it, claim));
        position.and_then(|position| self.active.remove(position));
        self.filling.push(Filling {
            claim: Arc::downgrade(claim),
            buffer_id: claim.buffer_id,
            endpoint,
        });
    }

    /// Frees the room of a buffer that is about to get its last event.
    pub(super) fn finish(&mut self, claim: &TagClaim) {
        (self.filling).retain(|it| it.claim.as_ptr() != Arc::as_ptr(claim));
    }

    /// Returns what an unexpected message holds until it has completed.
    pub(super) fn begin_unexpected(&self) -> Arc<()> {
        self.arriving.clone()
    }

    /// Counts an unexpected message that has completed. Returns whether any buffer is held.
    pub(super) fn end_unexpected(&mut self) -> bool {
        self.unexpected = self.unexpected.wrapping_add(1);
        !self.held.is_empty()
    }

    /// Adds a buffer, unless there is no room.
    fn append(&mut self, entry: TagEntry) -> Result<(), ReturnCode> {
        if self.active.len() + self.held.len() + self.filling.len() >= self.reserved as usize {
            return Err(ReturnCode::NoSpace);
        }
        self.held.push_back(Arc::new(entry));
        Ok(())
    }

    /// Removes a buffer that no message has matched.
    fn unlink(&mut self, buffer_id: u16) -> Result<(), ReturnCode> {
        let remove = |list: &mut VecDeque<TagClaim>| {
            list.remove(list.iter().position(|it| it.buffer_id == buffer_id)?)
        };
        let removed = remove(&mut self.active).or_else(|| remove(&mut self.held));
        removed.map(drop).ok_or(ReturnCode::EntryNotFound)
    }
}

impl Nic {
    /// Returns the tagged buffers of a shared PTE, if it matches tags.
    pub(super) fn tag_list(&mut self, shared: u16) -> Option<&mut TagList> {
        self.ptes.get_mut(shared)?.tags.as_deref_mut()
    }

    /// Executes a `TagCommand` from the TGQ of PTE `index`.
    pub(super) fn run_tag_command(
        &mut self,
        index: u16,
        raw: &RawCommand,
    ) -> Result<(), Rejection> {
        let command = TagCommand::decode(&raw.first).ok_or(MALFORMED)?;
        trace!(self, "pte {index}: {command:?}");
        check(command.pte == index, PTE_NOT_OWNED)?;
        let list = self.tag_list(index).ok_or(UNKNOWN)?;
        let buffer_id = command.buffer_id;
        let (kind, result) = match command.command {
            Command::TagAppend => {
                let (mode, length) = (command.mode, command.length.into());
                check(mode != BufferMode::Inline, MALFORMED)?;
                let buffer = Buffer::decode(mode, 0, command.lkey, command.start, length, raw.rest);
                let entry = TagEntry {
                    buffer_id,
                    tag: command.tag,
                    ignore_bits: command.ignore_bits,
                    buffer: buffer.ok_or(MALFORMED)?,
                };
                // The buffers before this one may have been waiting only for a message to end.
                list.synchronize();
                (TagEventKind::Appended, list.append(entry))
            }
            Command::TagUnlink => (TagEventKind::Unlinked, list.unlink(buffer_id)),
            _ => (TagEventKind::Synchronized, Ok(())),
        };
        list.handled = command.unexpected;
        let sync_required = !list.synchronize();

        // The owner must learn that a `buffer_id` is free, whether it has asked or not.
        let frees = matches!(
            (kind, result),
            (TagEventKind::Unlinked, Ok(())) | (TagEventKind::Appended, Err(_))
        );
        if command.signaled || frees || result.is_err() {
            let event = TargetEvent {
                header_data: command.user_ptr,
                buffer_id,
                auto_unlinked: frees,
                status: result.map_or(Status::TagError, |()| Status::Success),
                return_code: result.err().unwrap_or(ReturnCode::Ok),
                ..self.base_event(0)
            };
            let fields = TagEvent {
                kind,
                sync_required,
                unsignaled: !command.signaled && result.is_ok(),
                ..TagEvent::default()
            };
            self.post_tag_event(index, index, event, fields, false);
        }
        Ok(())
    }

    /// Gives a buffer that had matched its last event: of `length` bytes, or of a failure.
    pub(super) fn post_delivery(
        &mut self,
        shared: u16,
        (buffer_id, endpoint): (u16, u32),
        length: Result<u32, CompletionError>,
    ) -> bool {
        let event = TargetEvent {
            buffer_id,
            auto_unlinked: true,
            mlength: length.unwrap_or(0),
            status: length.map_or_else(|failure| failure.status, |_| Status::Success),
            return_code: length.map_or_else(|failure| failure.code, |_| ReturnCode::Ok),
            ..self.base_event(endpoint)
        };
        let fields = TagEvent {
            kind: TagEventKind::Delivered,
            ..TagEvent::default()
        };
        self.post_tag_event(shared, shared, event, fields, false)
    }

    /// Flushes the buffers of a shared PTE whose messages will not end, since their QPs have stopped.
    pub(super) fn flush_abandoned_tags(&mut self, shared: u16) {
        let Some(list) = self.tag_list(shared) else {
            return;
        };
        let (abandoned, filling) =
            (list.filling.drain(..)).partition::<Vec<_>, _>(|it| it.claim.strong_count() == 0);
        list.filling = filling;
        for it in abandoned {
            self.post_delivery(
                shared,
                (it.buffer_id, it.endpoint),
                Err(CompletionError::FLUSHED),
            );
        }
    }

    /// Posts a `Tag` event to the EQ of a shared PTE, on behalf of PTE `pte`. If the EQ has overrun,
    /// it puts that PTE in error and returns `false`.
    pub(super) fn post_tag_event(
        &mut self,
        pte: u16,
        shared: u16,
        event: TargetEvent,
        fields: TagEvent,
        solicited: bool,
    ) -> bool {
        let Some((eq, vni)) = self
            .ptes
            .get(shared)
            .map(|it| (it.eq, it.profile.vni.get()))
        else {
            return false;
        };
        let (kind, status) = (fields.kind, event.status);
        trace!(
            self,
            "pte {shared}: event {kind:?} of buffer {} on eq {eq}: {status:?}",
            event.buffer_id
        );
        let mut slot = Event::Target(TargetEvent {
            event_type: EventType::Tag,
            pte: shared,
            vni,
            rlength: 0,
            ..event
        })
        .encode();
        fields.encode_into(&mut slot);
        let posted = self.post_pte_event(pte, eq, &slot, solicited || status != Status::Success);
        if !posted {
            self.fail_pte(pte, Some(NotificationKind::PteFatal));
        }
        posted
    }
}
