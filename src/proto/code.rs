// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The codes that commands and events share.

use super::layout::codes;

codes! {
    /// The first byte of a command: its type, size and opcode.
    enum Command {
        /// Fills a slot and does nothing.
        Padding = 0x00,
        /// Does nothing.
        Noop = 0x07,
        /// Holds later commands back until all earlier ones have completed.
        Fence = 0x17,
        /// SEND or WRITE.
        Put = 0x15,
        /// READ.
        Get = 0x25,
        /// An atomic with no result. It has two slots.
        Atomic = 0x49,
        /// An atomic that returns the old value. It has two slots.
        FetchingAtomic = 0x59,
        /// Links a list entry.
        Append = 0x87,
        /// Removes a persistent list entry.
        Unlink = 0xb7,
        /// Ext: makes earlier writes to a region visible.
        Flush = 0xe5,
        /// Ext: binds a window.
        Bind = 0x37,
        /// Ext: gives pages to a fast-registration MD.
        Register = 0x47,
        /// Ext: invalidates a type 2 window or a fast-registration MD.
        Invalidate = 0x57,
        /// Ext: links a tagged buffer.
        TagAppend = 0xc7,
        /// Ext: removes a tagged buffer that no message has matched.
        TagUnlink = 0xd7,
        /// Ext: only says how many unexpected messages the owner has dealt with.
        TagSync = 0xe7,
    }

    /// Ext: how a command names its buffer.
    enum BufferMode {
        /// By LAC and device address, as on Cassini.
        Device = 0,
        /// By lkey and virtual address.
        Keyed = 1,
        /// By a list of `Sge` in extension slots.
        List = 2,
        /// The data is in extension slots.
        Inline = 3,
    }

    /// Ext: whether a message's `header_data` holds immediate data or a key to invalidate.
    enum HeaderKind {
        /// Nothing that verbs report.
        Plain = 0,
        /// An immediate in its first four bytes.
        Imm32 = 1,
        /// A 64-bit immediate.
        Imm64 = 2,
        /// A logical key that the target invalidates.
        Invalidate = 3,
    }

    /// The result of a command or a message: those of Cassini's return codes that this device has.
    enum ReturnCode {
        /// Success.
        Ok = 1,
        /// The port is down, there is no route, or the partitions differ.
        Undeliverable = 2,
        /// The PTE's state does not allow it.
        PtDisabled = 3,
        /// The message is longer than the path allows.
        Dropped = 4,
        /// It names a resource, VNI or key that is not the caller's.
        PermViolation = 5,
        /// The operation is not allowed on this queue, entry or memory.
        OpViolation = 6,
        /// A Portals search found no header, or a drop count was wrong.
        NoMatch = 8,
        /// The receive is too short, or the list is full.
        NoSpace = 16,
        /// No list entry matches.
        EntryNotFound = 18,
        /// The PTE has another peer or another transport.
        NoMatchingConn = 23,
        /// The command lacks the address slot that its transport needs.
        InvalidDfaFormat = 24,
        /// The endpoint is not in the sender's VNI.
        VniNotFound = 25,
        /// There is no such endpoint.
        PtlteNotFound = 26,
        /// The Portals PTE is managed by software.
        PtlteSwManaged = 27,
        /// The sender could not read the data of a Portals message.
        SourceError = 28,
        /// The lkey or device address names no MD of this domain.
        InvalidAc = 33,
        /// The MD lacks the right.
        PagePermError = 34,
        /// The page table or the IOMMU has no entry.
        NoTranslation = 36,
        /// The atomic's operation or type is not supported.
        AmoInvalOpError = 40,
        /// The atomic's address is not a multiple of 8.
        AmoAlignError = 41,
        /// The command is unknown.
        IllegalOp = 46,
        /// A Portals command is not aligned to its size.
        CmdAlignError = 49,
        /// A field of the command is out of range.
        CmdInvalidArg = 50,
        /// The range is not inside the MD or the list entry.
        AddrOutOfRange = 52,
        /// The request was flushed.
        Canceled = 54,
        /// The atomic's length is not 8.
        AmoLengthError = 58,
        /// The key is in use.
        ResourceBusy = 60,
    }

    /// Ext: how a request ended, numbered as the completion statuses of verbs.
    enum Status {
        /// Success.
        Success = 0,
        /// The message is too long for the path or the receive.
        LocalLength = 1,
        /// The command is malformed or not allowed.
        LocalOperation = 2,
        /// A local buffer is not accessible.
        LocalProtection = 4,
        /// It was flushed.
        Flushed = 5,
        /// A key command failed.
        Bind = 6,
        /// The target found the request invalid.
        RemoteInvalid = 9,
        /// The target refused access to its memory.
        RemoteAccess = 10,
        /// The target's receive was bad.
        RemoteOperation = 11,
        /// The target could not be reached.
        RetryExceeded = 12,
        /// The target had no receive.
        RnrRetryExceeded = 13,
        /// A command for tagged buffers found no such buffer, or no room.
        TagError = 22,
        /// A rendezvous matched a buffer that is too short for its data.
        RendezvousIncomplete = 23,
    }
}
