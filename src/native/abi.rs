// SPDX-License-Identifier: GPL-2.0

//! The commands that libcxi writes, and their responses, as of its release 14.0.
//!
//! libcxi leaves its padding uninitialised, so the fields that start with an underscore are ignored
//! in a command. They are zero in a response. Pointers have 64 bits.

use kernel::prelude::*;
use zerocopy_derive::Immutable;

use crate::proto::admin::TrafficClass;

/// Declares structures that have no implicit padding, and checks the size of each.
macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident[$size:literal] {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub(super) struct $name {
            $($(#[$field_doc])* pub(super) $field: $type,)*
        }
        static_assert!(size_of::<$name>() == $size);
    )*};
}

/// The size of the longest command.
pub(super) const MAX_COMMAND: usize = 88;

/// The traffic classes, by libcxi's numbers. Higher numbers are Ethernet's.
pub(super) const TRAFFIC_CLASSES: [TrafficClass; 4] = [
    TrafficClass::DedicatedAccess,
    TrafficClass::LowLatency,
    TrafficClass::BulkData,
    TrafficClass::BestEffort,
];

/// The number of resources that a service's descriptor limits.
pub(super) const RESOURCES: usize = 8;

structures! {
    /// The start of most commands.
    Header[16] {
        _opcode: u32,
        _padding: u32,
        /// Where the response goes.
        response: u64,
    }

    /// A command with no argument and no response.
    Bare[4] {
        _opcode: u32,
    }

    /// A command that names an object, and has no response.
    Handle[8] {
        _opcode: u32,
        handle: u32,
    }

    /// A command that gives an object a value, and has no response.
    SetValue[12] {
        _opcode: u32,
        handle: u32,
        value: u32,
    }

    /// A command that names an object after a [`Header`].
    Request[24] {
        header: Header,
        handle: u32,
        /// A second argument for some opcodes, and padding for the others.
        value: u32,
    }

    /// Creates an LNI. The response is its handle.
    LniAlloc[16] {
        _opcode: u32,
        service: u32,
        response: u64,
    }

    /// Reserves PIDs, or creates a domain.
    DomainAlloc[32] {
        header: Header,
        lni: u32,
        vni: u32,
        pid: u32,
        /// The number of PIDs to reserve. For a domain it is padding.
        count: u32,
    }

    /// Creates a communication profile. The response is its handle and its LCID.
    ProfileAlloc[32] {
        header: Header,
        lni: u32,
        vni: u32,
        class: u32,
        class_type: u32,
    }

    /// Creates a communication profile, and says whether it is for triggered operations.
    TriggeredProfileAlloc[40] {
        profile: ProfileAlloc,
        purpose: u32,
        _padding: u32,
    }

    /// Creates a command queue.
    CmdqAlloc[48] {
        header: Header,
        lni: u32,
        eq: u32,
        /// The fewest slots.
        count: u32,
        /// How often the read pointer is to be written.
        policy: u32,
        _counter_pool: u32,
        flags: u32,
        lcid: u32,
        _credit_threshold: u32,
    }

    /// The response to [`CmdqAlloc`].
    CmdqAllocated[40] {
        handle: u32,
        count: u32,
        /// The offset and the length with which to map it.
        ring: [u64; 2],
        launch: [u64; 2],
    }

    /// The response for an object that has one page to map.
    Mappable[24] {
        handle: u32,
        _padding: u32,
        /// The offset and the length with which to map it.
        page: [u64; 2],
    }

    /// Maps memory for the device.
    Map[88] {
        header: Header,
        lni: u32,
        _padding: u32,
        address: u64,
        length: u64,
        flags: u32,
        _more_padding: u32,
        _hints: [u64; 5],
    }

    /// The response to [`Map`]: a memory descriptor (MD).
    Mapped[48] {
        handle: u32,
        _padding: u32,
        iova: u64,
        address: u64,
        length: u64,
        /// The address context (LAC) of `iova`, in the low byte.
        lac: u32,
        page_shift: u32,
        huge_shift: u32,
        id: u32,
    }

    /// Creates an event queue.
    EqAlloc[80] {
        header: Header,
        lni: u32,
        md: u32,
        event_wait: u32,
        status_wait: u32,
        ring: u64,
        length: u64,
        flags: u64,
        threshold_base: u32,
        threshold_delta: u32,
        threshold_count: u32,
        _combining_delay: u32,
        _cpu: u32,
        reserved: u32,
    }

    /// Gives an event queue another ring.
    EqResize[32] {
        _opcode: u32,
        handle: u32,
        ring: u64,
        length: u64,
        md: u32,
        _padding: u32,
    }

    /// Adds to an event queue's reserved slots. The response is their new number.
    EqReserve[24] {
        _opcode: u32,
        handle: u32,
        change: i32,
        _padding: u32,
        response: u64,
    }

    /// Creates a PTE. The response is its handle.
    PteAlloc[32] {
        header: Header,
        lni: u32,
        eq: u32,
        options: u64,
    }

    /// Gives a PTE an address in a domain. The response is the handle of that address.
    PteMap[32] {
        header: Header,
        pte: u32,
        domain: u32,
        index: u32,
        multicast: u8,
        _padding: [u8; 3],
    }

    /// Removes a list entry.
    EntryInvalidate[16] {
        _opcode: u32,
        pte: u32,
        buffer_id: u32,
        list: u32,
    }

    /// A PTE's state. The caller sets the last two fields.
    PteStatus[32] {
        drop_count: u32,
        state: u8,
        _padding: u8,
        les_reserved: u16,
        les_allocated: u16,
        les_max: u16,
        _more_padding: u32,
        /// Where the remote offsets of its unexpected headers go, or 0.
        offsets: u64,
        /// The room there. In the response, the number of those headers.
        unexpected: u16,
        _last_padding: [u16; 3],
    }

    /// Creates a counting event.
    CtAlloc[32] {
        header: Header,
        lni: u32,
        _padding: u32,
        writeback: u64,
    }

    /// Moves a counting event's write-back.
    CtUpdate[16] {
        _opcode: u32,
        handle: u32,
        writeback: u64,
    }

    /// A member of a service.
    Member[8] {
        id: u32,
        kind: u32,
    }

    /// A service's limit on one resource.
    Limit[4] {
        max: u16,
        reserved: u16,
    }

    /// A service's descriptor.
    Descriptor[68] {
        flags: u8,
        vni_count: u8,
        vnis: [u16; 4],
        /// Whether it has each of [`TRAFFIC_CLASSES`].
        classes: [u8; 4],
        ethernet: u8,
        _padding: u8,
        members: [Member; 2],
        limits: [Limit; RESOURCES],
        id: u32,
    }

    /// What a service has in use.
    Usage[24] {
        id: u32,
        tle_pool: u32,
        used: [u16; RESOURCES],
    }

    /// Creates a service.
    ServiceAlloc[88] {
        header: Header,
        descriptor: Descriptor,
        _padding: u32,
    }

    /// The response to [`ServiceAlloc`].
    ServiceAllocated[24] {
        id: u32,
        /// What could not be reserved.
        _shortage: [u16; 10],
    }

    /// Lists the services' descriptors, or their usage. The response is the number of services.
    ServiceList[32] {
        header: Header,
        /// The room at `list`, which is written only if that is enough.
        count: u32,
        _padding: u32,
        list: u64,
    }

    /// Sets or reads a service's range of VNIs.
    VniRange[32] {
        header: Header,
        id: u32,
        first: u32,
        last: u32,
        _padding: u32,
    }

    /// The device's identity, link and limits.
    DeviceInfo[120] {
        nid: u32,
        pid_bits: u32,
        pid_count: u32,
        pid_granule: u32,
        min_free_shift: u32,
        rendezvous_index: u32,
        vendor: u32,
        device: u32,
        revision: u32,
        prototype: u32,
        platform: u32,
        retry_eq: u32,
        /// Which NIC of its board it is.
        board_position: u32,
        _padding: u32,
        mtu: u64,
        /// In Mb/s.
        speed: u64,
        link_up: u8,
        _more_padding: u8,
        ptes: u16,
        txqs: u16,
        tgqs: u16,
        eqs: u16,
        cts: u16,
        acs: u16,
        tles: u16,
        les: u16,
        description: [u8; 16],
        _third_padding: u16,
        cassini_version: u32,
        system_type: u32,
        _last_padding: u32,
    }
}

/// Converts a count to the 16 bits that the ABI has for it. A greater one becomes the greatest.
pub(super) fn saturate(count: u32) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

/// Returns the `bool` that is the first byte of `word`, whose other bytes are padding.
pub(super) fn flag(word: u32) -> bool {
    word as u8 != 0
}
