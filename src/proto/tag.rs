// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tag matching on a shared PTE: its commands and events, and its messages' headers. Since
//! version 1.5.

use super::code::{BufferMode, Command};
use super::layout::{codes, layout};

/// The most tagged buffers that a shared PTE can hold.
pub const MAX_TAGS: u32 = 1 << 15;
/// The bytes of the tag matching header (TMH), with which a message begins.
pub const TMH_SIZE: u32 = 16;
/// The bytes of the rendezvous header (RVH), which follows the TMH of a rendezvous request.
pub const RVH_SIZE: u32 = 16;
/// The longest rendezvous request that the device serves itself.
pub const MAX_RENDEZVOUS_REQUEST: u32 = 64;

codes! {
    /// The first byte of a message to a PTE that matches tags, numbered as in verbs.
    enum TmhOpcode {
        /// The message has no tag.
        NoTag = 0,
        /// It asks the receiver to read the data.
        Rendezvous = 1,
        /// The receiver has read the data.
        Fin = 2,
        /// The data follows the TMH.
        Eager = 3,
    }

    /// What a `Tag` event reports.
    enum TagEventKind {
        /// A receive has taken a message without a tag.
        NoTag = 0,
        /// A receive has taken a message that matched no tagged buffer.
        Unexpected = 1,
        /// A message has matched a tagged buffer.
        Matched = 2,
        /// The data of a message that had matched is in its buffer, or will never be.
        Delivered = 3,
        /// Both at once.
        MatchedAndDelivered = 4,
        /// `TagAppend` was executed.
        Appended = 5,
        /// `TagUnlink` was executed.
        Unlinked = 6,
        /// `TagSync` was executed.
        Synchronized = 7,
    }
}

layout! {
    /// Ext: a target command for the tagged buffers of a shared PTE.
    struct TagCommand[64] {
        /// `TagAppend`, `TagUnlink` or `TagSync`.
        command: Command = 0:8,
        /// The number of extension slots that follow.
        slots: u8 = 10:3,
        /// How the buffer is named. It is not inline.
        mode: BufferMode = 13:2,
        /// The queue's own PTE.
        pte: u16 = 16:16,
        /// The command gives an event even if it succeeds.
        signaled: bool = 32:1,
        /// Returned in events, and names the buffer for `TagUnlink`.
        buffer_id: u16 = 64:16,
        /// The buffer's lkey, or the length of its list.
        lkey: u32 = 96:32,
        /// The buffer's address.
        start: u64 = 128:64,
        /// The buffer's length, unless it is a list.
        length: u32 = 192:32,
        /// How many `Unexpected` events the owner has dealt with, modulo 2^32.
        unexpected: u32 = 256:32,
        /// The tag.
        tag: u64 = 320:64,
        /// The bits of a tag that are not compared.
        ignore_bits: u64 = 384:64,
        /// Returned in the `header_data` of the command's event.
        user_ptr: u64 = 448:64,
    }

    /// Ext: what a `TargetEvent` of type `Tag` has besides. Its `match_bits` are the tag of a
    /// message that has just matched, and its `auto_unlinked` says that `buffer_id` is free again.
    struct TagEvent[64] {
        /// In place of `rlength`: the user data of a message that has just matched.
        context: u32 = 288:32,
        /// What happened.
        kind: TagEventKind = 488:4,
        /// Tagged buffers wait, or would, until the owner has caught up with `Unexpected` events.
        sync_required: bool = 492:1,
        /// It is of a `TagUnlink` that succeeded and was not signaled.
        unsignaled: bool = 493:1,
    }
}
