// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The driver's checks on the device's replies, events and notifications. Each says whether a
//! correct device could have reported it, given what the driver asked for.
//!
//! The driver stops a device that reports anything else. So no rule here may rest on a field that a
//! peer chooses freely, or that peer could stop the device. Times and counters can have any value,
//! and bits that no layout lists are left to later versions.

use super::account::AccountInfo;
use super::admin::{DeviceInfo, Empty, MigrationState, PteInfo, PteState, Transport};
use super::code::{Command, HeaderKind, ReturnCode, Status};
use super::command::{GRH_SIZE, MAX_MESSAGE, MTU};
use super::event::{EventType, InitiatorEvent, TargetEvent, SIZE_32, SIZE_64};
use super::key::{Vni, VNI_MASK};
use super::layout::Layout;
use super::notify::NotificationKind;
use super::paging::FaultInfo;
use super::port::{
    LinkInfo, NodeIdentity, PhysState, PortCounters, PortInfo, PortState, SlCounters, Violation,
    PKEYS,
};
use super::portals::admin::{CommandsInfo, PortalInfo, UnexpectedOffsets};
use super::portals::{LES, TLES};

/// The reply to an admin command, with a check that its fields are consistent.
pub trait Reply: Layout {
    /// Whether a correct device could give this reply, whatever was asked.
    fn is_possible(&self) -> bool {
        true
    }
}

impl Reply for Empty {}

impl Reply for PortCounters {}

impl Reply for SlCounters {}

impl Reply for Violation {}

impl Reply for UnexpectedOffsets {}

impl Reply for CommandsInfo {}

impl Reply for FaultInfo {
    fn is_possible(&self) -> bool {
        self.pages != 0 && self.page.checked_add(self.pages.into()).is_some()
    }
}

impl Reply for AccountInfo {
    fn is_possible(&self) -> bool {
        self.les <= LES && self.tles <= TLES
    }
}

impl Reply for PortalInfo {
    fn is_possible(&self) -> bool {
        self.unexpected <= LES
    }
}

impl Reply for NodeIdentity {
    fn is_possible(&self) -> bool {
        self.ports != 0
    }
}

impl Reply for LinkInfo {
    fn is_possible(&self) -> bool {
        let active = self.active;
        active.widths.is_power_of_two()
            && active.speeds.is_power_of_two()
            && self.supported.includes(active)
            && self.supported.includes(self.enabled)
    }
}

impl Reply for DeviceInfo {
    fn is_possible(&self) -> bool {
        let pools = [
            self.groups,
            self.domains,
            self.mds,
            self.eqs,
            self.ptes,
            self.cmdqs,
            self.les,
        ];
        self.node_guid != 0 && self.port_guid != 0 && !pools.contains(&0)
    }
}

impl Reply for PortInfo {
    fn is_possible(&self) -> bool {
        let linked = self.phys_state == PhysState::LinkUp;
        self.has_valid_lids() && linked == (self.state != PortState::Down)
    }
}

impl Reply for PteInfo {
    fn is_possible(&self) -> bool {
        !self.draining || self.state == PteState::Drained
    }
}

/// What the driver last set on a PTE, against which it checks the reply to `PteQuery`.
#[derive(Clone, Copy, Debug, Default)]
pub struct PteSettings {
    /// Its transport.
    pub transport: Transport,
    /// Its state.
    pub state: PteState,
    /// Its path migration state.
    pub migration: MigrationState,
    /// A shared PTE's limit.
    pub limit: u32,
    /// The receives reserved for it.
    pub receives: u32,
}

impl PteSettings {
    /// Whether `info` is a valid reply for a PTE with these settings. The device changes a PTE's
    /// state on its own only for an error, and its path migration state only towards `Migrated`.
    pub fn admit(&self, info: &PteInfo, device: &DeviceInfo) -> bool {
        use {PteState::*, Transport::*};
        let state = match (self.state, info.state) {
            (ReadyToSend | Drained, SendError) => matches!(self.transport, Uc | Ud | Smi | Gsi),
            (set, now) => now == set || now == Error,
        };
        let migration = self.migration == MigrationState::Rearm
            || [self.migration, MigrationState::Migrated].contains(&info.migration);
        state
            && migration
            && (info.limit == self.limit || info.limit == 0)
            && info.receives <= self.receives
            && info.regions <= device.regions_per_pte
    }
}

impl NotificationKind {
    /// Whether a correct device can send this notification for a PTE of `transport`. `shares` says
    /// that the PTE takes its receives from a shared PTE.
    pub fn can_happen_to(self, transport: Transport, shares: bool) -> bool {
        use Transport::*;
        match self {
            Self::Completion | Self::EqOverrun | Self::Port | Self::PageFault => false,
            Self::PortalsEvent | Self::PortalsStatus => false,
            Self::PteFatal | Self::PteDrained => transport != Shared,
            Self::PteInvalidRequest | Self::PteAccess => matches!(transport, Rc | XrcTarget),
            Self::PteEstablished => matches!(transport, Rc | Uc | XrcTarget),
            Self::PteMigrated | Self::PteMigrationFailed => transport.is_connected(),
            Self::PteLastReceive => shares || transport == XrcTarget,
            Self::SharedLimit | Self::SharedFatal => transport == Shared,
        }
    }
}

/// Whether an event's status and return code agree on whether the work succeeded.
fn status_matches_code(status: Status, code: ReturnCode) -> bool {
    (status == Status::Success) == (code == ReturnCode::Ok)
}

/// What the driver remembers of a kernel consumer's send request, to validate its completion event.
#[derive(Clone, Copy, Debug)]
pub struct PostedSend {
    /// The PTE of its queue.
    pub pte: u16,
    /// That PTE's transport.
    pub transport: Transport,
    /// Its opcode.
    pub command: Command,
    /// The length of its message, or 0.
    pub length: u32,
    /// The driver had put the PTE in error before.
    pub in_error: bool,
}

impl PostedSend {
    /// Whether `event`, which names this command, is a valid completion of it.
    pub fn admits(&self, event: &InitiatorEvent) -> bool {
        use Status::*;
        let keys = matches!(self.command, Command::Register | Command::Invalidate);
        let status = match event.status {
            Flushed => true,
            _ if self.in_error => false,
            Success | LocalOperation => true,
            Bind => keys,
            LocalLength | LocalProtection => !keys,
            RemoteInvalid | RemoteAccess | RemoteOperation | RetryExceeded | RnrRetryExceeded => {
                !keys && self.transport == Transport::Rc
            }
            TagError | RendezvousIncomplete => false,
        };
        let event_type = match self.command {
            Command::Get | Command::FetchingAtomic => EventType::Reply,
            _ => EventType::Ack,
        };
        (event.size, event.event_type, event.pte) == (SIZE_32, event_type, self.pte)
            && (event.filler_size, event.filler_type) == (SIZE_32, EventType::Null)
            && event.filler_code == ReturnCode::Ok
            && status
            && status_matches_code(event.status, event.return_code)
            && (event.mlength == self.length || (event.mlength == 0 && event.status != Success))
    }
}

/// What the driver remembers of a kernel consumer's receive, to validate its completion event.
#[derive(Clone, Copy, Debug)]
pub struct PostedReceive {
    /// The PTE that holds it.
    pub pte: u16,
    /// That PTE's VNI.
    pub vni: Vni,
    /// The transport of the QP that used it.
    pub transport: Transport,
    /// The bytes in its buffers.
    pub size: u64,
}

impl PostedReceive {
    /// Whether `event`, which names this receive, is a valid completion of it.
    pub fn admits(&self, event: &TargetEvent) -> bool {
        use Status::*;
        let outcome = match event.status {
            Success => self.is_valid_message(event),
            Flushed | LocalLength | LocalProtection => event.mlength == 0,
            RemoteInvalid => event.mlength == 0 && self.is_connected(),
            _ => false,
        };
        (event.size, event.event_type, event.pte) == (SIZE_64, EventType::Put, self.pte)
            && event.auto_unlinked
            && event.vni == self.vni.get()
            && status_matches_code(event.status, event.return_code)
            && outcome
    }

    /// Whether the QP is RC or UC.
    fn is_connected(&self) -> bool {
        matches!(self.transport, Transport::Rc | Transport::Uc)
    }

    /// Whether the lengths, header and source in a successful event are possible for this receive.
    fn is_valid_message(&self, event: &TargetEvent) -> bool {
        let connected = self.is_connected();
        let lengths = match connected {
            true => event.rlength <= MAX_MESSAGE && event.mlength == event.rlength,
            false => event.rlength <= MTU && event.mlength == event.rlength + GRH_SIZE,
        };
        let header = match event.header_kind {
            HeaderKind::Plain => !event.rdma,
            HeaderKind::Imm32 | HeaderKind::Imm64 => connected || !event.rdma,
            // The kernel's keys have 32 bits, and the device has just invalidated this one.
            HeaderKind::Invalidate => {
                connected && !event.rdma && (1..=u32::MAX.into()).contains(&event.header_data)
            }
        };
        lengths
            && header
            && (event.rdma || self.holds(event.mlength))
            && !(event.grh && connected)
            && event.match_bits & VNI_MASK == u64::from(self.vni.get())
            && event.initiator <= u16::MAX.into()
            && usize::from(event.pkey_index) < PKEYS
    }

    /// Whether its buffers have room for `length` bytes.
    pub fn holds(&self, length: u32) -> bool {
        u64::from(length) <= self.size
    }

    /// Returns the byte count for the work completion of a valid event.
    ///
    /// A WRITE with immediate does not touch the buffers and may be longer than they are. But most
    /// consumers read as many bytes as they are told without looking at the opcode, so only a
    /// receive with no buffer gets a length that it does not hold.
    pub fn length(&self, event: &TargetEvent) -> u32 {
        match u32::try_from(self.size) {
            Ok(size @ 1..) => size.min(event.mlength),
            _ => event.mlength,
        }
    }
}

#[cfg(test)]
mod tests;
