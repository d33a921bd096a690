// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The admin queue, through which the driver creates and destroys everything else.
//!
//! The driver chooses each object's index, from 1 to below the limit in [`DeviceInfo`].

use super::account::{AccountInfo, AccountQuery, AccountSet};
use super::command::AddressVector;
use super::layout::{codes, layout, Layout};
use super::memory::{Access, Table};
use super::paging::{FaultEnd, FaultInfo, FaultQuery, TableFence};
use super::port::{
    GuidSet, LinkInfo, LinkQuery, LinkSet, NodeIdentity, NodeQuery, PkeySet, PortCounters,
    PortCountersQuery, PortInfo, PortQuery, PortSet, SlCounters, SlCountersQuery, SlToVlSet,
    Violation, ViolationQuery,
};
use super::portals::admin::{
    CommandsCreate, CommandsDestroy, CommandsInfo, CommandsQuery, CounterCreate, CounterDestroy,
    CounterModify, EntryInvalidate, EventsCreate, EventsDestroy, EventsReserve, EventsResize,
    LniCreate, LniDestroy, LniRevoke, PortalCreate, PortalDestroy, PortalInfo, PortalMap,
    PortalQuery, PortalTransition, ProfileSet, TranslationCreate, TranslationDestroy,
    UnexpectedOffsets, UnexpectedQuery,
};
use super::validate::Reply;

/// The words in a request, and in a reply: a header, then the body.
pub const MESSAGE_WORDS: usize = 16;
/// The size of an entry of the queue: a request, then its reply.
pub const ENTRY_SIZE: usize = 2 * MESSAGE_WORDS * 8;
/// The greatest size of the queue.
pub const MAX_ENTRIES: u32 = 256;

/// The most READs and atomics that a PTE can have unanswered, as initiator or as target.
pub const MAX_READ_DEPTH: u8 = 128;

/// The limit on the indices of counter sets.
pub const COUNTER_SETS: u32 = 8192;

/// The body of a request or a reply.
pub type Body = [u64; MESSAGE_WORDS - 1];

/// An admin command: ties a request's structure to its opcode and to the type of its reply.
pub trait Request: Layout {
    /// Its opcode.
    const OPCODE: Opcode;
    /// What it returns.
    type Reply: Reply;
}

/// Declares [`Opcode`], and implements [`Request`] for each request's structure.
macro_rules! requests {
    ($($request:ident = $opcode:literal -> $reply:ident,)*) => {
        codes! {
            /// The admin opcodes, each named as its request.
            enum Opcode {
                $(#[doc = stringify!($request)] $request = $opcode,)*
            }
        }

        $(impl Request for $request {
            const OPCODE: Opcode = Opcode::$request;
            type Reply = $reply;
        })*
    };
}

requests! {
    QueryDevice = 0x01 -> DeviceInfo,
    QueryCounters = 0x02 -> Empty,
    NqCreate = 0x03 -> Empty,
    GroupCreate = 0x10 -> Empty,
    GroupDestroy = 0x11 -> Empty,
    DomainCreate = 0x18 -> Empty,
    DomainDestroy = 0x19 -> Empty,
    DomainRevoke = 0x1a -> Empty,
    MdCreate = 0x20 -> Empty,
    MdDestroy = 0x21 -> Empty,
    FaultQuery = 0x22 -> FaultInfo,
    FaultEnd = 0x23 -> Empty,
    TableFence = 0x24 -> Empty,
    DeviceMemoryClear = 0x25 -> Empty,
    EqCreate = 0x28 -> Empty,
    EqDestroy = 0x29 -> Empty,
    EqResize = 0x2a -> Empty,
    EqModerate = 0x2b -> Empty,
    PteCreate = 0x30 -> Empty,
    PteDestroy = 0x31 -> Empty,
    PteModify = 0x32 -> Empty,
    PteQuery = 0x33 -> PteInfo,
    SharedModify = 0x34 -> Empty,
    Multicast = 0x35 -> Empty,
    CounterSetBind = 0x36 -> Empty,
    CmdqCreate = 0x38 -> Empty,
    CmdqDestroy = 0x39 -> Empty,
    PortQuery = 0x40 -> PortInfo,
    PortSet = 0x41 -> Empty,
    PkeySet = 0x42 -> Empty,
    GuidSet = 0x43 -> Empty,
    PortCountersQuery = 0x44 -> PortCounters,
    SlCountersQuery = 0x45 -> SlCounters,
    NodeQuery = 0x46 -> NodeIdentity,
    LinkQuery = 0x47 -> LinkInfo,
    LinkSet = 0x48 -> Empty,
    SlToVlSet = 0x49 -> Empty,
    ViolationQuery = 0x4a -> Violation,
    AccountSet = 0x50 -> Empty,
    AccountQuery = 0x51 -> AccountInfo,
    CounterSetCreate = 0x52 -> Empty,
    CounterSetDestroy = 0x53 -> Empty,
    LniCreate = 0x60 -> Empty,
    LniDestroy = 0x61 -> Empty,
    LniRevoke = 0x62 -> Empty,
    ProfileSet = 0x63 -> Empty,
    TranslationCreate = 0x64 -> Empty,
    TranslationDestroy = 0x65 -> Empty,
    EventsCreate = 0x66 -> Empty,
    EventsDestroy = 0x67 -> Empty,
    EventsResize = 0x68 -> Empty,
    EventsReserve = 0x69 -> Empty,
    PortalCreate = 0x6a -> Empty,
    PortalDestroy = 0x6b -> Empty,
    PortalMap = 0x6c -> Empty,
    PortalQuery = 0x6d -> PortalInfo,
    UnexpectedQuery = 0x6e -> UnexpectedOffsets,
    PortalTransition = 0x6f -> Empty,
    EntryInvalidate = 0x70 -> Empty,
    CounterCreate = 0x71 -> Empty,
    CounterModify = 0x72 -> Empty,
    CounterDestroy = 0x73 -> Empty,
    CommandsCreate = 0x74 -> Empty,
    CommandsDestroy = 0x75 -> Empty,
    CommandsQuery = 0x76 -> CommandsInfo,
}

codes! {
    /// The status in an admin command's reply. A command that fails changes nothing.
    enum AdminStatus {
        /// Success.
        Ok = 1,
        /// The opcode is unknown.
        Unsupported = 2,
        /// A field is out of range, or memory that it names is not accessible.
        Invalid = 3,
        /// An object that it names does not exist.
        NotFound = 4,
        /// The index, key or endpoint is in use.
        Exists = 5,
        /// Another object still depends on this one.
        Busy = 6,
        /// The device has run out of a resource.
        NoSpace = 7,
        /// It mixes groups or VNIs, needs a privileged group, or names a revoked domain.
        Denied = 8,
        /// The object's state does not allow it.
        BadState = 9,
    }

    /// The kinds of memory descriptor (MD).
    enum MdKind {
        /// Fixed pages.
        Region = 0,
        /// A window that every PTE of its domain serves.
        Window1 = 1,
        /// A window that only the PTE that bound it serves.
        Window2 = 2,
        /// Pages given later by REGISTER. Privileged.
        FastReg = 3,
        /// All memory, by bus address. Privileged.
        Dma = 4,
    }

    /// The transport of a portal table entry (PTE), which is its QP's type.
    enum Transport {
        /// Reliable connected.
        Rc = 0,
        /// Unreliable connected.
        Uc = 1,
        /// Unreliable datagram.
        Ud = 2,
        /// Reliable unconnected.
        Ru = 3,
        /// The sending end of XRC.
        XrcInitiator = 4,
        /// The receiving end of XRC. It has no queue.
        XrcTarget = 5,
        /// Subnet management, at endpoint 0. Privileged.
        Smi = 6,
        /// General services, at endpoint 1. Privileged.
        Gsi = 7,
        /// No endpoint, but a list of receives that other PTEs share.
        Shared = 8,
    }

    /// The state of a portal table entry (PTE), numbered as a QP's.
    enum PteState {
        /// It holds no receive and executes no transmit command.
        Reset = 0,
        /// It takes receives.
        Init = 1,
        /// It also accepts messages.
        ReadyToReceive = 2,
        /// It also transmits.
        ReadyToSend = 3,
        /// SQ Drained: it finishes the requests that it has begun and starts no other.
        Drained = 4,
        /// SQ Error: it accepts messages and flushes transmit commands.
        SendError = 5,
        /// It flushes everything.
        Error = 6,
    }

    /// A connected PTE's path migration state (IBTA volume 1, 17.2.8), numbered as a QP's.
    enum MigrationState {
        /// It stays on its path. Its packets have the MigReq bit set.
        Migrated = 0,
        /// It has an alternate path, and waits for a packet that shows that its peer has one too.
        Rearm = 1,
        /// It moves to its alternate path if its retries run out, or if its peer has moved.
        Armed = 2,
    }

    /// The two kinds of command queue: transmit and target.
    enum CmdqKind {
        /// Transmit commands: a TXQ.
        Transmit = 0,
        /// Target commands: a TGQ.
        Target = 1,
    }

    /// The traffic classes. A queue's class sets how many bytes it may send in one turn.
    enum TrafficClass {
        /// Turns of 32 KiB.
        BestEffort = 0,
        /// Turns of 32 KiB, taken before the queues that are waiting when its doorbell rings.
        LowLatency = 1,
        /// Turns of 64 KiB.
        BulkData = 2,
        /// Turns of 128 KiB.
        DedicatedAccess = 3,
    }
}

impl Transport {
    /// Whether a PTE of this transport has one peer, and a path to it.
    #[inline]
    pub const fn is_connected(self) -> bool {
        matches!(
            self,
            Self::Rc | Self::Uc | Self::XrcInitiator | Self::XrcTarget
        )
    }
}

layout! {
    /// The first word of an admin request.
    struct RequestHeader[8] {
        /// The `Opcode`.
        opcode: u8 = 0:8,
        /// Returned in the reply.
        tag: u32 = 32:32,
    }

    /// The first word of an admin reply. The device writes it last.
    struct ReplyHeader[8] {
        /// From the request.
        opcode: u8 = 0:8,
        /// The result.
        status: AdminStatus = 8:8,
        /// From the request.
        tag: u32 = 32:32,
    }

    /// An admin reply with no body.
    struct Empty[0] {}

    /// Reads the device's identity and limits.
    struct QueryDevice[0] {}

    /// The device's identity and limits. Indices stay below the limit of their kind.
    struct DeviceInfo[56] {
        /// The node's GUID.
        node_guid: u64 = 0:64,
        /// The port's GUID.
        port_guid: u64 = 64:64,
        /// Resource groups.
        groups: u32 = 128:32,
        /// Domains.
        domains: u32 = 160:32,
        /// Memory descriptors.
        mds: u32 = 192:32,
        /// Event queues.
        eqs: u32 = 224:32,
        /// Portal table entries.
        ptes: u32 = 256:32,
        /// Command queues.
        cmdqs: u32 = 288:32,
        /// The list entries that all PTEs together can reserve.
        les: u32 = 320:32,
        /// The regions that one PTE can hold.
        regions_per_pte: u32 = 352:32,
        /// Multicast groups.
        multicast_groups: u16 = 384:16,
        /// PTEs in one multicast group.
        multicast_members: u16 = 400:16,
    }

    /// Writes the first `count` counters to memory, 64 bits each; any the device lacks are 0.
    struct QueryCounters[16] {
        /// The bus address.
        addr: u64 = 0:64,
        /// The number of counters, at most 512.
        count: u16 = 64:16,
        /// The counter set to read, or 0 for the whole NIC. Since version 1.5.
        set: u16 = 80:16,
        /// Of the whole NIC, leave out what was ever counted in a set. Since version 1.5.
        outside_sets: bool = 96:1,
    }

    /// Creates a counter set, which starts at zero. Since version 1.5.
    struct CounterSetCreate[8] {
        /// Its index, below 8,192.
        set: u16 = 0:16,
    }

    /// Destroys a counter set that no PTE is bound to. Since version 1.5.
    struct CounterSetDestroy[8] {
        /// The set.
        set: u16 = 0:16,
    }

    /// Counts a PTE's traffic in a counter set too. Since version 1.5.
    struct CounterSetBind[8] {
        /// The PTE.
        pte: u16 = 0:16,
        /// The set, or 0 for none.
        set: u16 = 16:16,
    }

    /// Starts an MSI-X vector's notification queue, which lasts until reset.
    struct NqCreate[16] {
        /// The bus address of contiguous, zeroed memory, a multiple of 64.
        addr: u64 = 0:64,
        /// The number of entries, a power of two.
        entries: u32 = 64:32,
        /// The MSI-X vector.
        vector: u8 = 96:8,
    }

    /// Creates a resource group and clears its doorbell page.
    struct GroupCreate[8] {
        /// Its index.
        group: u16 = 0:16,
        /// It is the kernel's.
        privileged: bool = 16:1,
    }

    /// Destroys a resource group that owns nothing.
    struct GroupDestroy[8] {
        /// The group.
        group: u16 = 0:16,
    }

    /// Creates a protection domain or an XRC domain, with the communication profile of its PTEs.
    struct DomainCreate[16] {
        /// Its index.
        domain: u16 = 0:16,
        /// Its owner.
        group: u16 = 16:16,
        /// The VNI of its keys and of all its traffic.
        vni: u16 = 32:16,
        /// The class of its traffic.
        traffic_class: TrafficClass = 48:8,
        /// The account of its traffic.
        account: u16 = 64:16,
    }

    /// Destroys a domain that no MD or PTE names.
    struct DomainDestroy[8] {
        /// The domain.
        domain: u16 = 0:16,
    }

    /// Puts a domain's PTEs in error, for good: they can only be reset, and it gets no new one.
    struct DomainRevoke[8] {
        /// The domain.
        domain: u16 = 0:16,
    }

    /// Creates an MD. A window or fast-registration MD starts invalid, and has no rights or pages.
    struct MdCreate[56] {
        /// Its local key: its index, shifted left by 8, and a tag.
        lkey: u32 = 0:32,
        /// Its domain.
        domain: u16 = 32:16,
        /// Its rights.
        access: Access = 48:16,
        /// Its key, shifted left by 16, and the domain's VNI.
        wire_key: u64 = 64:64,
        /// The virtual address of its first byte.
        base: u64 = 128:64,
        /// Its length.
        length: u64 = 192:64,
        /// Its pages.
        table: Table = 256:128,
        /// What it is.
        kind: MdKind = 384:8,
        /// A region stays off its domain's list: only PTEs that append it serve it.
        detached: bool = 392:1,
        /// It replaces, in one step, the region with this index, whose list entries are unlinked.
        replace: bool = 393:1,
    }

    /// Destroys an MD that no window is bound to, and unlinks its list entries.
    struct MdDestroy[8] {
        /// The MD's index.
        md: u32 = 0:24,
    }

    /// Fills pages of the device memory with zeros. Since version 1.5.
    struct DeviceMemoryClear[8] {
        /// The number of the first page of 4 KiB.
        first: u32 = 0:32,
        /// The number of pages.
        pages: u32 = 32:32,
    }

    /// The memory of a command or event ring, which starts as zero.
    struct RingMemory[24] {
        /// Its pages. The first byte's address is a multiple of 64.
        table: Table = 0:128,
        /// Its number of slots, with the header's.
        slots: u32 = 128:32,
    }

    /// Creates an event queue. The device sets the ring's read pointer.
    struct EqCreate[40] {
        /// Its index.
        eq: u16 = 0:16,
        /// Its owner.
        group: u16 = 16:16,
        /// Returned in notifications.
        cookie: u32 = 32:32,
        /// Its ring.
        ring: RingMemory = 64:192,
        /// The vector of its completion notifications.
        vector: u8 = 256:8,
    }

    /// Destroys an event queue that nothing reports to.
    struct EqDestroy[8] {
        /// The queue.
        eq: u16 = 0:16,
    }

    /// Moves an EQ to a new ring, with its arming words and its unread events, which must fit.
    struct EqResize[32] {
        /// The queue, whose owner does not touch it meanwhile.
        eq: u16 = 0:16,
        /// The new ring.
        ring: RingMemory = 64:192,
    }

    /// Holds an EQ's completion notifications back. Since version 1.5.
    struct EqModerate[8] {
        /// The queue.
        eq: u16 = 0:16,
        /// One is sent once this many events have come since it was due; with 0, never for that.
        count: u16 = 16:16,
        /// Or else after this many microseconds. With 0, none is held back.
        period: u16 = 32:16,
    }

    /// Creates a PTE, in `Reset` unless it is shared. It belongs to its domain's group.
    struct PteCreate[32] {
        /// Its index.
        pte: u16 = 0:16,
        /// Its protection domain, or an XRC target's XRC domain.
        domain: u16 = 16:16,
        /// Returned in notifications.
        cookie: u32 = 32:32,
        /// Its QPN: unique on the NIC, and from 2 to 0xfffffe unless it is for management.
        endpoint: u32 = 64:24,
        /// Its transport.
        transport: Transport = 96:8,
        /// It does not receive the multicast datagrams that it sends. Since version 1.5.
        block_loopback: bool = 104:1,
        /// The number of receives to reserve for it, at most 65536.
        receives: u32 = 128:32,
        /// The EQ of its target events, or 0. Of shared PTEs, only those for XRC or tags have one.
        eq: u16 = 160:16,
        /// The shared PTE that supplies its receives, or 0.
        shared: u16 = 176:16,
        /// For a shared PTE, the XRC domain whose targets may use it, or 0.
        xrc_domain: u16 = 192:16,
        /// For a shared PTE that matches tags, the tagged buffers to reserve, from 1 to 32768. Only
        /// RC PTEs of its domain can share it. Since version 1.5.
        tags: u32 = 224:32,
    }

    /// Destroys a PTE that has no command queue and no PTE sharing it. It leaves multicast groups.
    struct PteDestroy[8] {
        /// The PTE.
        pte: u16 = 0:16,
    }

    /// A PTE's path, keys and retry settings: the attributes of Modify QP.
    struct PteAttributes[56] {
        /// Connected transports: the path to the peer.
        av: AddressVector = 0:256,
        /// Connected transports: the peer's endpoint.
        peer: u32 = 256:24,
        /// Datagrams: the Q_Key.
        qkey: u32 = 288:32,
        /// The most that peers may do to memory.
        access: Access = 320:16,
        /// The index of its P_Key.
        pkey_index: u8 = 336:8,
        /// An attempt lasts 4.096 µs times 2 to this power; with 0, for ever.
        timeout: u8 = 344:5,
        /// The attempts after the first.
        retry_count: u8 = 352:3,
        /// The retries when the target has no receive; with 7, no limit.
        rnr_retry: u8 = 360:3,
        /// InfiniBand's code for how long peers wait before those.
        min_rnr_timer: u8 = 368:5,
        /// The path MTU: 128 bytes times 2 to this power, from 1 to 5. A driver for version 1.1
        /// gives 0: then the MTU is 4096, the device agrees PSNs with the peer, the peer may
        /// have 128 READs unanswered, and every request is fenced.
        mtu: u8 = 376:3,
        /// The READs and atomics that it may have unanswered, up to 128. 0 counts as 1.
        initiator_depth: u8 = 384:8,
        /// The READs and atomics that its peer may have unanswered, likewise.
        responder_resources: u8 = 392:8,
        /// The most kilobits of data that its requests carry in a second, or 0 for no limit. Since
        /// version 1.5.
        rate_limit: u32 = 416:32,
    }

    /// What replaces the `PteAttributes` of the same names when a PTE migrates. Since version 1.3.
    struct AlternatePath[40] {
        /// The path to the peer.
        av: AddressVector = 0:256,
        /// The index of the P_Key.
        pkey_index: u8 = 256:8,
        /// The code of the time that an attempt lasts.
        timeout: u8 = 264:5,
    }

    /// Sets a PTE's state and all its attributes. From `Error` it goes only to `Reset` or `Error`.
    struct PteModify[112] {
        /// The PTE, which is not shared.
        pte: u16 = 0:16,
        /// The new state.
        state: PteState = 16:8,
        /// Leave the state as it is.
        keep_state: bool = 24:1,
        /// Notify when the transmit queue has drained.
        notify_drained: bool = 25:1,
        /// Set the PSN of the next packet that it sends. No request may be under way.
        set_send_psn: bool = 26:1,
        /// Set the PSN that it expects next.
        set_receive_psn: bool = 27:1,
        /// Load the alternate path of a connected PTE. Since version 1.3.
        set_alternate: bool = 28:1,
        /// Then set its path migration state. Since version 1.3.
        set_migration: bool = 29:1,
        /// Fail with `BadState` if it is `Migrated`, since `attributes` has the path from before
        /// that. Since version 1.3.
        unless_migrated: bool = 30:1,
        /// The state for `set_migration`: `Rearm`, which needs an alternate path, or `Migrated`,
        /// which makes an `Armed` PTE migrate and cannot follow `Rearm`.
        migration: MigrationState = 32:2,
        /// The new attributes.
        attributes: PteAttributes = 64:448,
        /// The packet sequence number (PSN) for `set_send_psn`.
        send_psn: u32 = 512:24,
        /// The PSN for `set_receive_psn`.
        receive_psn: u32 = 544:24,
        /// The path for `set_alternate`.
        alternate: AlternatePath = 576:320,
    }

    /// Reads a PTE's state.
    struct PteQuery[8] {
        /// The PTE.
        pte: u16 = 0:16,
    }

    /// The reply to `PteQuery`: a PTE's state and how many list entries it holds.
    struct PteInfo[16] {
        /// Its state.
        state: PteState = 0:8,
        /// It is `Drained` but has not finished its last request.
        draining: bool = 8:1,
        /// Its path migration state. Since version 1.3.
        migration: MigrationState = 16:2,
        /// A shared PTE's limit.
        limit: u32 = 32:32,
        /// The receives that it holds.
        receives: u32 = 64:32,
        /// The regions that it holds.
        regions: u32 = 96:32,
    }

    /// Resizes a shared PTE, which is an SRQ, or sets its limit.
    struct SharedModify[40] {
        /// The PTE.
        pte: u16 = 0:16,
        /// Set the limit.
        set_limit: bool = 16:1,
        /// Set the number of receives, and move the TGQ to the start of a new ring.
        resize: bool = 17:1,
        /// Notify once when fewer receives than this remain.
        limit: u32 = 32:32,
        /// The number of receives to reserve, no fewer than it holds.
        receives: u32 = 64:32,
        /// The new ring.
        ring: RingMemory = 128:192,
    }

    /// Adds a datagram PTE to a multicast group, which may have it already, or removes it.
    struct Multicast[24] {
        /// The PTE.
        pte: u16 = 0:16,
        /// Add it.
        attach: bool = 16:1,
        /// The group's GID, in network order.
        mgid: [u8; 16] = 64:128,
    }

    /// Creates a PTE's TXQ or TGQ. The device sets both of the ring's pointers.
    struct CmdqCreate[32] {
        /// Its index. Its bell is this modulo 2048.
        cmdq: u16 = 0:16,
        /// Its PTE.
        pte: u16 = 16:16,
        /// A TXQ's EQ.
        eq: u16 = 32:16,
        /// What it takes.
        kind: CmdqKind = 48:8,
        /// Its ring.
        ring: RingMemory = 64:192,
    }

    /// Destroys a command queue. A transfer under way ends with no event.
    struct CmdqDestroy[8] {
        /// The queue.
        cmdq: u16 = 0:16,
    }
}
