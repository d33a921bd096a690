// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Building a request's packets: their headers, and where their data is.

use super::window::{Outstanding, SendWindow};
use crate::memory::{DmaFault, ScatterList, Span};
use crate::nic::path::set_route;
use crate::nic::pte::Pte;
use crate::nic::request::Message;
use crate::nic::{Buffer, Burst, CompletionError, Initiator, Nic};
use crate::packet::{psn, Header, Kind};
use crate::proto::admin::Transport;
use crate::proto::code::{BufferMode, Command, ReturnCode, Status};
use crate::proto::command::AtomicOp;
use crate::proto::memory::Access;
use crate::subnet::Port;

impl From<DmaFault> for CompletionError {
    /// Returns the error for a DMA fault on the requester's own buffer.
    fn from(_: DmaFault) -> Self {
        Self::protection(ReturnCode::NoTranslation)
    }
}

impl Nic {
    /// Checks a message's buffer, and gives the packets that it has yet to send to `header`, which
    /// is blank, and `burst`.
    #[inline(always)]
    pub(super) fn build_request(
        &self,
        initiator: &Initiator,
        port: &Port,
        (pte, window, request): (&Pte, &SendWindow, &Outstanding),
        header: &mut Header,
        burst: &mut Burst,
    ) -> Result<(), CompletionError> {
        let message = &request.request.message;
        let (kind, command, transport) = (message.kind, &message.command, initiator.transport);
        let (offset, len) = (request.offset(window.next_psn()), command.request_len);
        burst.clear();
        burst.class = initiator.profile.class;
        if let Some(atomic) = &message.atomic {
            (header.operand, header.compare) = (atomic.operand, atomic.compare);
            header.extension.unconditional = atomic.op == AtomicOp::Swap;
            header.extension.discard_result = command.command == Command::Atomic;
            if command.mode == BufferMode::Device {
                header.operand = self.read_operand(initiator, &message.buffer, &mut burst.spans)?;
            }
        }
        if matches!(kind, Kind::Send | Kind::Write) {
            self.resolve_local(initiator, &message.buffer, len, false, &mut burst.spans)?;
            if let Buffer::Inline(bytes) = &message.buffer {
                burst.inline.extend_from_slice(bytes);
            }
            burst.data = offset..len;
        } else {
            self.resolve_result(initiator, message, &mut burst.spans)?;
        }

        header.dest_qp = initiator.attributes.peer;
        if let Some(address) = &message.address {
            (header.dest_qp, header.qkey) = (address.endpoint, address.qkey);
            header.srq = address.shared_list;
        }
        match &message.address {
            Some(address) if !transport.is_connected() => {
                set_route(header, port, &address.av, address.pkey_index);
                header.mig_req = transport == Transport::Ru;
                let no_source = header.grh.is_some_and(|grh| grh.sgid[8..] == [0; 8]);
                if no_source && transport.is_datagram() {
                    return Err(CompletionError {
                        status: Status::LocalOperation,
                        code: ReturnCode::CmdInvalidArg,
                        why: "the source's entry in the GID table is empty",
                    });
                }
            }
            // The PTE may have migrated since the request was fetched.
            _ => pte.set_route(header, port),
        }

        // A READ that is tried again asks only for what is missing.
        let skipped = if kind == Kind::ReadRequest { offset } else { 0 };
        (header.service, header.kind) = (transport.service(), kind);
        (header.first, header.last) = (offset == skipped, true);
        header.solicited = command.solicited;
        header.ack_request = transport.is_reliable();
        header.psn = window.next_psn() as u32 & psn::MAX;
        header.source_qp = initiator.endpoint;
        header.address = command.remote_offset.wrapping_add(skipped.into());
        header.length = len - skipped;

        let extension = &mut header.extension;
        extension.vni = Some(initiator.profile.vni.get());
        extension.match_bits = command.match_bits;
        (extension.header_kind, extension.header_data) = (command.header_kind, command.header_data);
        extension.mtu = request.mtu;
        extension.unconnected = transport == Transport::Ru;
        extension.connection = window.connection;
        extension.ack_timeout = initiator.attributes.timeout;
        extension.implicit = initiator.attributes.is_implicit();
        extension.oldest = window.is_at_oldest() && offset == 0;
        Ok(())
    }

    /// Checks the bounds and rights of the first `len` bytes of a request's local buffer, and sets
    /// `spans` to their memory.
    #[inline(always)]
    fn resolve_local(
        &self,
        initiator: &Initiator,
        buffer: &Buffer,
        len: u32,
        write: bool,
        spans: &mut Vec<Span>,
    ) -> Result<(), CompletionError> {
        let access = if write {
            Access::LOCAL_WRITE
        } else {
            Access::NONE
        };
        self.resolve(initiator.domain, buffer, len.into(), access, spans)
            .map_err(CompletionError::protection)
    }

    /// Reads an atomic's operand from its local buffer, where `BufferMode::Device` has it.
    fn read_operand(
        &self,
        initiator: &Initiator,
        buffer: &Buffer,
        spans: &mut Vec<Span>,
    ) -> Result<u64, CompletionError> {
        let (memory, mut operand) = (&*self.memory, [0; 8]);
        self.resolve_local(initiator, buffer, 8, false, spans)?;
        ScatterList { memory, spans }.read(0, &mut operand)?;
        Ok(u64::from_le_bytes(operand))
    }

    /// Checks the local buffer for a READ's data or an atomic's result, and sets `spans` to it.
    /// Other requests get no spans.
    #[inline(always)]
    pub(super) fn resolve_result(
        &self,
        initiator: &Initiator,
        message: &Message,
        spans: &mut Vec<Span>,
    ) -> Result<(), CompletionError> {
        let (command, buffer) = (&message.command, &message.buffer);
        match command.command {
            Command::FetchingAtomic if command.mode == BufferMode::Device => {
                let atomic = message.atomic.unwrap_or_default();
                let result = Buffer::Device {
                    lac: atomic.write_lac,
                    addr: atomic.local_write_addr,
                    len: 8,
                };
                self.resolve_local(initiator, &result, 8, true, spans)
            }
            Command::FetchingAtomic | Command::Get => {
                self.resolve_local(initiator, buffer, command.request_len, true, spans)
            }
            _ => {
                spans.clear();
                Ok(())
            }
        }
    }
}
