// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Building a request's packets: their headers, and where their data is.

use super::window::{Outstanding, SendWindow};
use crate::memory::{DmaFault, ScatterList, Span};
use crate::nic::path::route_header;
use crate::nic::pte::Pte;
use crate::nic::request::Message;
use crate::nic::{Buffer, Burst, CompletionError, Initiator, Nic, Scratch};
use crate::packet::{psn, Extension, Header, Kind};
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
    /// Checks a message's buffer, and returns the packets that it has yet to send.
    #[inline(always)]
    pub(super) fn build_request(
        &self,
        initiator: &Initiator,
        port: &Port,
        (pte, window): (&Pte, &SendWindow),
        (request, message): (&Outstanding, &Message),
        scratch: &mut Scratch,
    ) -> Result<Burst, CompletionError> {
        let Message {
            command,
            address,
            atomic,
            ..
        } = message;
        let (kind, len) = (message.kind, command.request_len);
        let offset = request.offset(window.next_psn());
        let mut operand = atomic.operand;
        let mut data = 0..0;
        scratch.inline.clear();
        match kind {
            Kind::Send | Kind::Write => {
                self.resolve_local(initiator, &message.buffer, len, false, &mut scratch.spans)?;
                if let Buffer::Inline(bytes) = &message.buffer {
                    scratch.inline.extend_from_slice(bytes);
                }
                data = offset..len;
            }
            Kind::CompareSwap | Kind::FetchAdd | Kind::AtomicWrite
                if command.mode == BufferMode::Device =>
            {
                operand = self.read_operand(initiator, &message.buffer, &mut scratch.spans)?;
                self.resolve_result(initiator, message, &mut scratch.spans)?;
            }
            _ => self.resolve_result(initiator, message, &mut scratch.spans)?,
        }

        let route = match pte.transport.is_connected() {
            // The PTE may have migrated since the request was fetched.
            true => pte.route(port),
            false => Header {
                mig_req: pte.transport == Transport::Ru,
                ..route_header(port, &address.av, address.pkey_index)
            },
        };
        let no_source = route.grh.is_some_and(|grh| grh.sgid[8..] == [0; 8]);
        if no_source && initiator.transport.is_datagram() {
            return Err(CompletionError {
                status: Status::LocalOperation,
                code: ReturnCode::CmdInvalidArg,
                why: "the source's entry in the GID table is empty",
            });
        }
        // A READ that is tried again asks only for what is missing.
        let skipped = if kind == Kind::ReadRequest { offset } else { 0 };
        let header = Header {
            service: initiator.transport.service(),
            kind,
            first: offset == skipped,
            last: true,
            solicited: command.solicited,
            ack_request: initiator.transport.is_reliable(),
            dest_qp: address.endpoint,
            psn: window.next_psn() as u32 & psn::MAX,
            source_qp: initiator.endpoint,
            qkey: address.qkey,
            srq: address.shared_list,
            address: command.remote_offset.wrapping_add(skipped.into()),
            length: len - skipped,
            operand,
            compare: atomic.compare,
            extension: Extension {
                vni: Some(initiator.profile.vni.get()),
                match_bits: command.match_bits,
                header_kind: command.header_kind,
                header_data: command.header_data,
                mtu: request.mtu,
                unconnected: initiator.transport == Transport::Ru,
                connection: window.connection,
                ack_timeout: initiator.attributes.timeout,
                implicit: initiator.attributes.is_implicit(),
                oldest: window.is_at_oldest() && offset == 0,
                unconditional: atomic.op == AtomicOp::Swap,
                discard_result: command.command == Command::Atomic,
                return_code: ReturnCode::Ok,
            },
            ..route
        };
        Ok(Burst {
            header,
            data,
            class: initiator.profile.class,
        })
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
                let result = Buffer::Device {
                    lac: message.atomic.write_lac,
                    addr: message.atomic.local_write_addr,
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
