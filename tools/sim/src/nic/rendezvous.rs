// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A rendezvous that has matched a tagged buffer: the receiver's QP reads the data, and sends FIN.

use super::request::{Message, Work, WorkRequest};
use super::tags::TagClaim;
use super::{Buffer, CompletionError, Nic};
use crate::packet::Kind;
use crate::proto::code::{BufferMode, Command, Status};
use crate::proto::command::{CommandHeader, DmaCommand};
use crate::proto::key::VNI_BITS;
use crate::proto::notify::NotificationKind;
use crate::proto::tag::{TmhOpcode, RVH_SIZE, TMH_SIZE};

/// The headers with which a message to a PTE that matches tags begins, as far as it has them.
#[derive(Clone, Copy, Default)]
pub(super) struct TagHeaders(pub(super) [u8; (TMH_SIZE + RVH_SIZE) as usize]);

impl TagHeaders {
    /// Returns the big-endian number in a range of the bytes.
    fn number(&self, range: std::ops::Range<usize>) -> u64 {
        (self.0[range].iter()).fold(0, |number, &byte| (number << 8) | u64::from(byte))
    }

    /// Returns the TMH's operation, if it is a known one.
    pub(super) fn opcode(&self) -> Option<TmhOpcode> {
        TmhOpcode::from_raw(self.0[0])
    }

    /// Returns the TMH's user data.
    pub(super) fn context(&self) -> u32 {
        self.number(4..8) as u32
    }

    /// Returns the TMH's tag.
    pub(super) fn tag(&self) -> u64 {
        self.number(8..16)
    }

    /// Returns the length of the data that the RVH offers.
    pub(super) fn length(&self) -> u32 {
        self.number(28..32) as u32
    }
}

/// What a request that the device has made itself is for.
pub(super) enum Generated {
    /// It reads a rendezvous's data into this buffer.
    Read(TagClaim, TagHeaders),
    /// It tells the sender that its data has been read.
    Fin,
}

impl Nic {
    /// Has a PTE read the data that a rendezvous request offers.
    pub(super) fn begin_rendezvous(&mut self, pte: u16, claim: TagClaim, headers: TagHeaders) {
        let command = DmaCommand {
            command: Command::Get,
            rdma: true,
            request_len: headers.length(),
            remote_offset: headers.number(16..24),
            match_bits: headers.number(24..28) << VNI_BITS,
            ..DmaCommand::default()
        };
        let buffer = claim.buffer.clone();
        self.generate(
            pte,
            (Kind::ReadRequest, command, buffer),
            Generated::Read(claim, headers),
        );
    }

    /// Adds a request to those that a PTE's TXQ sends ahead of its ring.
    fn generate(&mut self, index: u16, request: (Kind, DmaCommand, Buffer), generated: Generated) {
        let (kind, mut command, buffer) = request;
        let Some(pte) = self.ptes.get_mut(index) else {
            return;
        };
        command.match_bits |= u64::from(pte.profile.vni.get());
        command.mode = BufferMode::Keyed;
        let message = Message {
            kind,
            command,
            buffer,
            ..Message::default()
        };
        if let Some(txq) = &mut pte.txq {
            txq.generated.push_back(WorkRequest {
                header: CommandHeader::default(),
                work: Ok(Work::Message),
                message,
                generated: Some(Box::new(generated)),
            });
            let cmdq = txq.ring.index;
            self.wake(cmdq);
        }
    }

    /// Completes a request of a rendezvous. The READ gives its buffer's last event, and is followed
    /// by the FIN.
    pub(super) fn complete_generated(
        &mut self,
        index: u16,
        generated: &Generated,
        result: Result<(), CompletionError>,
    ) {
        let Some((shared, endpoint)) = self.ptes.get(index).map(|it| (it.shared, it.endpoint))
        else {
            return;
        };
        // No completion tells of a FIN that has failed.
        let mut notification = Some(NotificationKind::PteFatal);
        if let Generated::Read(claim, headers) = generated {
            if let Some(list) = self.tag_list(shared) {
                list.finish(claim);
            }
            let length = result.map(|()| headers.length());
            if self.post_delivery(shared, (claim.buffer_id, endpoint), length) && result.is_ok() {
                self.send_fin(index, *headers);
            }
            notification = None;
        }
        if result.is_err_and(|failure| failure.status != Status::Flushed) {
            self.fail_pte(index, notification);
        }
    }

    /// Has a PTE send a rendezvous request's headers back, as a FIN.
    fn send_fin(&mut self, pte: u16, mut headers: TagHeaders) {
        headers.0[0] = TmhOpcode::Fin as u8;
        let command = DmaCommand {
            command: Command::Put,
            request_len: TMH_SIZE + RVH_SIZE,
            ..DmaCommand::default()
        };
        let buffer = Buffer::Inline(headers.0.into());
        self.generate(pte, (Kind::Send, command, buffer), Generated::Fin);
    }
}
