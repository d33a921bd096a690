// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Transmit commands, decoded and checked against their queue's transport.

use std::fmt;

use super::cmdq::RawCommand;
use super::rendezvous::Generated;
use super::{Buffer, Initiator};
use crate::packet::Kind;
use crate::proto::admin::Transport;
use crate::proto::code::{BufferMode, Command, HeaderKind, ReturnCode, Status};
use crate::proto::command::{
    AddressSlot, AtomicOp, AtomicSlot, CommandHeader, DmaCommand, KeyCommand, ATOMIC_TYPE_U64,
    MAX_MESSAGE, MTU,
};
use crate::proto::layout::Layout;
use crate::proto::port::{GUIDS, PKEYS};
use crate::proto::ring::SLOT_WORDS;

/// Why a request or a receive completes in error: its verbs status, Cassini's return code, and text
/// for the trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompletionError {
    pub(crate) status: Status,
    pub(crate) code: ReturnCode,
    pub(crate) why: &'static str,
}

impl CompletionError {
    /// The error of work that is flushed because its PTE is in error.
    pub(crate) const FLUSHED: Self = Self {
        status: Status::Flushed,
        code: ReturnCode::Canceled,
        why: "the PTE is in error",
    };

    /// Returns a local protection error: the buffer is not accessible.
    pub(crate) fn protection(code: ReturnCode) -> Self {
        let why = match code {
            ReturnCode::InvalidAc => "the buffer is in no MD of the domain",
            ReturnCode::AddrOutOfRange => "the buffer is not inside its MD",
            ReturnCode::PagePermError => "the buffer is not writable",
            _ => "the buffer's pages are not mapped",
        };
        Self {
            status: Status::LocalProtection,
            code,
            why,
        }
    }

    /// Returns a local operation error: the command is invalid or not allowed.
    fn malformed(code: ReturnCode, why: &'static str) -> Self {
        Self {
            status: Status::LocalOperation,
            code,
            why,
        }
    }
}

impl fmt::Display for CompletionError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} ({:?}): {}", self.status, self.code, self.why)
    }
}

/// Fails with a local operation error unless `condition` holds.
fn check(condition: bool, code: ReturnCode, why: &'static str) -> Result<(), CompletionError> {
    if condition {
        Ok(())
    } else {
        Err(CompletionError::malformed(code, why))
    }
}

/// A request that goes to a peer, such as a SEND or a READ.
#[derive(Default)]
pub(super) struct Message {
    /// What its packets do.
    pub(super) kind: Kind,
    pub(super) command: DmaCommand,
    /// An atomic's second slot.
    pub(super) atomic: Option<AtomicSlot>,
    /// The destination, unless the PTE's attributes give all of it.
    pub(super) address: Option<AddressSlot>,
    pub(super) buffer: Buffer,
}

impl Message {
    /// Returns the number of bytes that the message moves, which for an RDMA FLUSH is 0.
    #[inline]
    pub(super) fn payload(&self) -> u64 {
        match self.kind {
            Kind::Flush => 0,
            _ => self.command.request_len.into(),
        }
    }

    /// Returns the bytes that travel as the payloads of its packets, or of their responses.
    #[inline]
    pub(super) fn data_len(&self) -> u32 {
        match self.kind {
            Kind::Send | Kind::Write | Kind::ReadRequest => self.command.request_len,
            _ => 0,
        }
    }
}

/// What a valid transmit command asks for.
pub(super) enum Work {
    Noop,
    /// Nothing further begins until all before it have completed.
    Fence,
    Key(KeyCommand),
    /// The request has a [`Message`].
    Message,
}

/// A decoded transmit command, kept from when it is fetched until it completes.
pub(super) struct WorkRequest {
    pub(super) header: CommandHeader,
    pub(super) work: Result<Work, CompletionError>,
    /// It counts only for [`Work::Message`], and is apart so that it can be decoded in place.
    pub(super) message: Message,
    /// Its part in a rendezvous, if the device has made it itself.
    pub(super) generated: Option<Box<Generated>>,
}

impl WorkRequest {
    /// Returns a NOOP.
    #[inline(always)]
    pub(super) fn noop() -> Self {
        Self {
            header: CommandHeader::default(),
            work: Ok(Work::Noop),
            message: Message::default(),
            generated: None,
        }
    }

    /// Decodes a command in place of a NOOP, since a request is too large to move cheaply. An
    /// invalid one becomes a request that completes in error.
    #[inline(always)]
    pub(super) fn decode(&mut self, raw: &RawCommand, initiator: &Initiator) {
        self.header = CommandHeader::decode(&raw.first).unwrap_or_default();
        if let Err(failure) = decode_work(raw, initiator, self) {
            self.work = Err(failure);
        }
    }

    /// Makes it a NOOP again, and frees what it holds.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.work = Ok(Work::Noop);
        self.message.buffer = Buffer::default();
        self.generated = None;
    }

    /// Returns what it sends to a peer, unless it is a local or an invalid command.
    #[inline(always)]
    pub(super) fn message(&self) -> Option<&Message> {
        matches!(self.work, Ok(Work::Message)).then_some(&self.message)
    }

    /// Returns its line for the trace.
    #[cold]
    pub(super) fn describe(&self, initiator: &Initiator) -> String {
        let Message { kind, command, .. } = &self.message;
        let address = (self.message.address).unwrap_or_else(|| connected_address(initiator));
        match &self.work {
            Ok(Work::Message) => format!(
                "{kind:?} of {} bytes to lid {} endpoint {}, match bits {:#x}, address {:#x}",
                command.request_len,
                address.av.dlid,
                address.endpoint,
                command.match_bits,
                command.remote_offset,
            ),
            Ok(Work::Key(key)) => format!(
                "{:?}, match bits {:#x}, {} bytes at {:#x}",
                key.command, key.match_bits, key.length, key.base
            ),
            Ok(Work::Noop | Work::Fence) | Err(_) => {
                format!("command {:#04x}", self.header.command)
            }
        }
    }
}

/// Decodes a transmit command, and checks that the queue's transport and privilege allow it.
/// Sets the work of `request`, which has its header, if they do.
#[inline(always)]
fn decode_work(
    raw: &RawCommand,
    initiator: &Initiator,
    request: &mut WorkRequest,
) -> Result<(), CompletionError> {
    use Transport::*;
    let (header, work) = (&request.header, &mut request.work);
    let command = Command::from_raw(header.command).ok_or(CompletionError::malformed(
        ReturnCode::IllegalOp,
        "the command is unknown",
    ))?;
    let allowed = match command {
        Command::Padding | Command::Noop => return Ok(()),
        Command::Fence => {
            *work = Ok(Work::Fence);
            return Ok(());
        }
        Command::Append | Command::Unlink => false,
        Command::TagAppend | Command::TagUnlink | Command::TagSync => false,
        Command::Put => true,
        Command::Get | Command::Atomic | Command::FetchingAtomic | Command::Flush => {
            matches!(initiator.transport, Rc | XrcInitiator | Ru)
        }
        Command::Bind | Command::Invalidate => {
            matches!(initiator.transport, Rc | XrcInitiator | Uc)
        }
        Command::Register => {
            initiator.profile.privileged && matches!(initiator.transport, Rc | XrcInitiator | Uc)
        }
    };
    check(
        allowed,
        ReturnCode::OpViolation,
        "this queue does not take the command",
    )?;
    check(
        header.eq == 0 || header.eq == initiator.eq,
        ReturnCode::PermViolation,
        "the EQ is not this queue's",
    )?;
    if matches!(
        command,
        Command::Bind | Command::Register | Command::Invalidate
    ) {
        let key = KeyCommand::decode(&raw.first).ok_or(CompletionError::malformed(
            ReturnCode::CmdInvalidArg,
            "the rights are unknown",
        ))?;
        *work = Ok(Work::Key(key));
        return Ok(());
    }
    decode_message(raw, initiator, &mut request.message)?;
    *work = Ok(Work::Message);
    Ok(())
}

/// Decodes a PUT, GET, FLUSH or atomic with its extension slots into `message`, and checks its
/// fields.
#[inline(always)]
fn decode_message(
    raw: &RawCommand,
    initiator: &Initiator,
    message: &mut Message,
) -> Result<(), CompletionError> {
    let invalid = CompletionError::malformed(
        ReturnCode::CmdInvalidArg,
        "a field is out of range or a slot is missing",
    );
    let Some(command @ DmaCommand { ct: 0, .. }) = DmaCommand::decode(&raw.first) else {
        return Err(invalid);
    };
    (message.command, message.atomic, message.address) = (command, None, None);
    let mut rest = raw.rest;
    let mut next_slot = || {
        let (slot, later) = rest.split_at_checked(SLOT_WORDS).ok_or(invalid)?;
        rest = later;
        Ok::<_, CompletionError>(slot)
    };

    let kind = match command.command {
        Command::Put if command.rdma => Kind::Write,
        Command::Put => Kind::Send,
        Command::Get => Kind::ReadRequest,
        Command::Flush => Kind::Flush,
        _ => {
            let atomic = decode_atomic(&message.command, next_slot()?)?;
            match message.atomic.insert(atomic).op {
                AtomicOp::Sum => Kind::FetchAdd,
                AtomicOp::Swap if command.command == Command::Atomic => Kind::AtomicWrite,
                AtomicOp::Swap | AtomicOp::CompareSwap => Kind::CompareSwap,
            }
        }
    };
    message.kind = kind;
    let given = command.addressed.then(next_slot).transpose()?;
    if !matches!(initiator.transport, Transport::Rc | Transport::Uc) {
        message.address = Some(destination(given, initiator)?);
    }

    let datagram = initiator.transport.is_datagram();
    check(
        !datagram || kind == Kind::Send,
        ReturnCode::OpViolation,
        "a datagram can only be a SEND",
    )?;
    let header_fits = match command.header_kind {
        HeaderKind::Plain => true,
        HeaderKind::Imm32 | HeaderKind::Imm64 => command.command == Command::Put,
        HeaderKind::Invalidate => {
            kind == Kind::Send && !datagram && initiator.transport != Transport::Ru
        }
    };
    check(
        header_fits,
        ReturnCode::OpViolation,
        "the operation cannot carry this header",
    )?;
    let len = u64::from(command.request_len);
    if kind != Kind::Flush && command.request_len > if datagram { MTU } else { MAX_MESSAGE } {
        return Err(CompletionError {
            status: Status::LocalLength,
            code: ReturnCode::Dropped,
            why: "the message is too long",
        });
    }

    if command.mode == BufferMode::Keyed && matches!(command.command, Command::Put | Command::Get) {
        // The commonest buffer is written in place. Moving it there would stall the CPU.
        let (lkey, addr) = (command.lkey, command.local_addr);
        message.buffer = Buffer::Keyed { lkey, addr, len };
        return Ok(());
    }
    message.buffer = match command.command {
        Command::Flush => Buffer::List(Box::default()),
        Command::Atomic if command.mode != BufferMode::Device => Buffer::List(Box::default()),
        _ => {
            let inline_fits = command.mode != BufferMode::Inline || command.command == Command::Put;
            let buffer = Buffer::decode(
                command.mode,
                command.lac,
                command.lkey,
                command.local_addr,
                len,
                rest,
            );
            match buffer {
                Some(buffer) if inline_fits && buffer.len() == len => buffer,
                _ => return Err(invalid),
            }
        }
    };
    Ok(())
}

/// Decodes an atomic's second slot, and checks that the device supports the operation.
fn decode_atomic(command: &DmaCommand, slot: &[u64]) -> Result<AtomicSlot, CompletionError> {
    if command.request_len != 8 {
        return Err(CompletionError {
            status: Status::LocalLength,
            code: ReturnCode::AmoLengthError,
            why: "an atomic has 8 bytes",
        });
    }
    AtomicSlot::decode(slot)
        .filter(|slot| {
            slot.operand_type == ATOMIC_TYPE_U64
                && (slot.op != AtomicOp::CompareSwap || slot.cswap_op == 0)
        })
        .ok_or(CompletionError::malformed(
            ReturnCode::AmoInvalOpError,
            "the device lacks this atomic",
        ))
}

/// Returns the destination that a connected PTE's attributes give.
fn connected_address(initiator: &Initiator) -> AddressSlot {
    let fixed = &initiator.attributes;
    AddressSlot {
        av: fixed.av,
        endpoint: fixed.peer,
        pkey_index: fixed.pkey_index.into(),
        ..Default::default()
    }
}

/// Returns the destination of a message that needs an address slot, from that and the PTE's
/// attributes.
#[inline(never)]
fn destination(
    given: Option<&[u64]>,
    initiator: &Initiator,
) -> Result<AddressSlot, CompletionError> {
    let fixed = &initiator.attributes;
    let pkey_index = fixed.pkey_index.into();
    let address = match (initiator.transport, given.and_then(AddressSlot::decode)) {
        (_, None) => {
            return Err(CompletionError::malformed(
                ReturnCode::InvalidDfaFormat,
                "the command has no address",
            ))
        }
        (Transport::XrcInitiator, Some(given)) => {
            return Ok(AddressSlot {
                shared_list: given.shared_list,
                ..connected_address(initiator)
            })
        }
        (Transport::Gsi, Some(given)) => given,
        (_, Some(given)) => AddressSlot {
            pkey_index,
            ..given
        },
    };
    let in_tables =
        usize::from(address.pkey_index) < PKEYS && usize::from(address.av.sgid_index) < GUIDS;
    check(
        in_tables,
        ReturnCode::CmdInvalidArg,
        "the P_Key or GID index is out of range",
    )?;
    // Only the kernel can give a PTE a Q_Key with the top bit, and only such a PTE can send one.
    Ok(AddressSlot {
        qkey: if address.qkey >> 31 == 0 {
            address.qkey
        } else {
            fixed.qkey
        },
        ..address
    })
}
