// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Moves one piece of an RC, UC, RU or XRC message: checks both ends, then copies once.

use std::sync::atomic::Ordering::SeqCst;

use super::Fabric;
use crate::memory::{CopyFault, DmaFault, ScatterList};
use crate::nic::{
    Buffer, CompletionError, Initiator, Message, MessageHeader, Operation, Target, TransferError,
};
use crate::proto::code::{BufferMode, HeaderKind, ReturnCode};
use crate::proto::command::{AddressSlot, AtomicOp, AtomicSlot, DmaCommand};
use crate::proto::key::Key;
use crate::proto::memory::Access;

/// Returns the completion error for a DMA fault on the initiator's own buffer.
pub(super) fn local_dma_error(_: DmaFault) -> CompletionError {
    CompletionError::protection(ReturnCode::NoTranslation)
}

impl Fabric {
    /// Builds a message's header, with the VNI, LID, endpoint and P_Key that the device fills in.
    #[inline]
    pub(super) fn message_header<'a>(
        &self,
        initiator: &Initiator,
        command: &'a DmaCommand,
        address: &'a AddressSlot,
    ) -> MessageHeader<'a> {
        let port = self.switch.port(initiator.nic);
        MessageHeader {
            command,
            address,
            transport: initiator.transport,
            vni: Some(initiator.profile.vni.get()),
            slid: port.info.lid,
            source: initiator.endpoint,
            pkey: port
                .pkeys
                .get(usize::from(address.pkey_index))
                .copied()
                .unwrap_or(0),
        }
    }

    /// Checks the initiator's buffer, and stores its memory in `self.local`.
    #[inline]
    pub(super) fn resolve_local(
        &mut self,
        initiator: &Initiator,
        buffer: &Buffer,
        len: u64,
        access: Access,
    ) -> Result<(), CompletionError> {
        self.nics[initiator.nic]
            .resolve(initiator.domain, buffer, len, access, &mut self.local)
            .map_err(CompletionError::protection)
    }

    /// Returns the initiator's memory for the current transfer.
    fn local_end(&self, nic: usize) -> ScatterList {
        ScatterList {
            memory: &self.nics[nic].memory,
            spans: &self.local,
        }
    }

    /// Returns the target's memory for the current transfer.
    fn remote_end(&self, nic: usize) -> ScatterList {
        ScatterList {
            memory: &self.nics[nic].memory,
            spans: &self.remote,
        }
    }

    /// Moves up to `budget` bytes of a message, and says whether that finished it.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        initiator: &Initiator,
        message: &mut Message,
        budget: &mut u64,
    ) -> Result<bool, TransferError> {
        let Message {
            operation,
            command,
            address,
            buffer,
            bytes_done,
            claim,
            unreachable_since,
            ..
        } = message;
        let (operation, len) = (*operation, u64::from(command.request_len));
        let mut operand = 0;
        match operation {
            Operation::Atomic { slot, fetch } => {
                operand = self.prepare_atomic(initiator, command.mode, buffer, &slot, fetch)?
            }
            Operation::Read => self.resolve_local(initiator, buffer, len, Access::LOCAL_WRITE)?,
            _ => self.resolve_local(initiator, buffer, len, Access::NONE)?,
        }

        let header = self.message_header(initiator, command, address);
        let to =
            self.switch
                .route(initiator.nic, address.av.dlid)
                .ok_or(TransferError::Unreachable(
                    ReturnCode::Undeliverable,
                    "there is no route",
                ))?;
        let nic = &mut self.nics[to];
        let target = nic.accept(&header, address.endpoint, self.switch.port_mut(to))?;

        // Later pieces use the receive that the first one claimed, or a region if it claimed none.
        let immediate = operation == Operation::Write && command.header_kind != HeaderKind::Plain;
        let keyed = Key::from_match_bits(command.match_bits).is_some()
            && command.header_kind == HeaderKind::Plain;
        let receive = match claim {
            Some(claim) => Some(nic.claimed_receive(&target, claim).ok_or(
                TransferError::Unreachable(ReturnCode::PtDisabled, "the receive is gone"),
            )?),
            None if *bytes_done == 0 && (immediate || operation == Operation::Send) => {
                nic.match_receive(&target, &header, &mut self.receives_searched)
            }
            None => None,
        };
        *unreachable_since = None;
        // Matching a receive may execute an UNLINK, so the region is looked up after it.
        self.remote.clear();
        if len > 0 && immediate {
            self.remote
                .push(nic.find_region(&target, &header, operation)?);
        }
        match receive {
            Some(_) if immediate => {}
            Some(position) => nic.resolve_receive(&target, &header, position, &mut self.remote)?,
            None if immediate || (operation == Operation::Send && !keyed) => {
                return Err(nic.rnr_nak(&target))
            }
            None if len == 0 && operation != Operation::Flush => {}
            None => self
                .remote
                .push(nic.find_region(&target, &header, operation)?),
        }

        match operation {
            Operation::Atomic { slot, fetch } => {
                let addr = command.remote_offset;
                let old = self.apply_atomic(to, &target, addr, &slot, operand, fetch)?;
                self.switch.count_unicast(initiator.nic, to, 16);
                if fetch {
                    self.switch.count_unicast(to, initiator.nic, 8);
                    self.local_end(initiator.nic)
                        .write(0, &mut old.to_le_bytes())
                        .map_err(local_dma_error)?;
                }
            }
            // Every write is visible as soon as it is done.
            Operation::Flush => self.switch.count_unicast(initiator.nic, to, 0),
            Operation::Send | Operation::Write | Operation::Read => {
                let piece = if matches!(buffer, Buffer::Inline(_)) {
                    len
                } else {
                    (len - *bytes_done).min(*budget)
                };
                match self.copy(
                    initiator.nic,
                    to,
                    operation == Operation::Read,
                    buffer,
                    *bytes_done,
                    piece,
                ) {
                    Ok(()) => {}
                    Err(FaultedEnd::Local) => return Err(local_dma_error(DmaFault).into()),
                    Err(FaultedEnd::Remote) => {
                        return Err(match receive.filter(|_| !immediate) {
                            Some(position) => self.nics[to].fail_receive(
                                &target,
                                &header,
                                position,
                                ReturnCode::NoTranslation,
                            ),
                            None => self.nics[to].refuse_dma_fault(&target),
                        });
                    }
                }
                *bytes_done += piece;
                *budget = budget.saturating_sub(piece);
                if *bytes_done < len {
                    if let Some(position) = receive.filter(|_| claim.is_none()) {
                        *claim = self.nics[to].claim_receive(&target, position);
                    }
                    return Ok(false);
                }
            }
        }

        let nic = &mut self.nics[to];
        match receive {
            Some(position) => nic.finish_receive(&target, &header, position)?,
            None if len > 0 => nic.post_region_event(&target, &header, operation),
            None => {}
        }
        nic.count_received(message.payload());
        Ok(true)
    }

    /// Copies `len` bytes at `offset` of a message, from the target if `read` and otherwise to it,
    /// and adds them to the port counters.
    #[inline]
    fn copy(
        &mut self,
        from: usize,
        to: usize,
        read: bool,
        buffer: &mut Buffer,
        offset: u64,
        len: u64,
    ) -> Result<(), FaultedEnd> {
        let (local, remote) = (self.local_end(from), self.remote_end(to));
        if read {
            remote.copy_to(&local, offset, len).map_err(|side| {
                if side == CopyFault::Source {
                    FaultedEnd::Remote
                } else {
                    FaultedEnd::Local
                }
            })?;
            if offset == 0 {
                self.switch.count_unicast(from, to, 0);
            }
            self.switch.count_unicast(to, from, len);
        } else {
            match buffer {
                Buffer::Inline(bytes) => remote
                    .write(0, bytes)
                    .map_err(|DmaFault| FaultedEnd::Remote)?,
                _ => local.copy_to(&remote, offset, len).map_err(|side| {
                    if side == CopyFault::Source {
                        FaultedEnd::Local
                    } else {
                        FaultedEnd::Remote
                    }
                })?,
            }
            self.switch.count_unicast(from, to, len);
        }
        Ok(())
    }

    /// Returns an atomic's operand, and stores the memory for its result in `self.local`.
    fn prepare_atomic(
        &mut self,
        initiator: &Initiator,
        mode: BufferMode,
        buffer: &Buffer,
        slot: &AtomicSlot,
        fetch: bool,
    ) -> Result<u64, CompletionError> {
        let result_len = if fetch { 8 } else { 0 };
        if mode != BufferMode::Device {
            self.resolve_local(initiator, buffer, result_len, Access::LOCAL_WRITE)?;
            return Ok(slot.operand);
        }
        let mut operand = [0; 8];
        self.resolve_local(initiator, buffer, 8, Access::NONE)?;
        self.local_end(initiator.nic)
            .read(&mut operand)
            .map_err(local_dma_error)?;
        let result = Buffer::Device {
            lac: slot.write_lac,
            addr: slot.local_write_addr,
            len: 8,
        };
        self.resolve_local(initiator, &result, result_len, Access::LOCAL_WRITE)?;
        Ok(u64::from_le_bytes(operand))
    }

    /// Executes an atomic operation on the target's memory, and returns the old value.
    fn apply_atomic(
        &mut self,
        to: usize,
        target: &Target,
        addr: u64,
        slot: &AtomicSlot,
        operand: u64,
        fetch: bool,
    ) -> Result<u64, TransferError> {
        let end = self.remote_end(to);
        let old = match addr % 8 {
            // An atomic write has no result. The others cannot go through the VMM and stay atomic.
            0 if slot.op == AtomicOp::Swap && !fetch => {
                end.store(operand).map(|stored| stored.then_some(0))
            }
            0 => end.atomic(|word| match slot.op {
                AtomicOp::Sum => word.fetch_add(operand, SeqCst),
                AtomicOp::Swap => word.swap(operand, SeqCst),
                AtomicOp::CompareSwap => word
                    .compare_exchange(slot.compare, operand, SeqCst, SeqCst)
                    .unwrap_or_else(|old| old),
            }),
            _ => Ok(None),
        };
        let nic = &mut self.nics[to];
        old.map_err(|DmaFault| nic.refuse_dma_fault(target))?
            .ok_or_else(|| {
                nic.refuse_invalid(
                    target,
                    ReturnCode::AmoAlignError,
                    "the atomic is not aligned",
                )
            })
    }
}

/// Which end of a transfer had a DMA fault: the initiator's or the target's.
enum FaultedEnd {
    Local,
    Remote,
}
