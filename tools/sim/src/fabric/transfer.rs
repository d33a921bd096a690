// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One piece of a message between two PTEs: both ends checked, then one copy.

use std::sync::atomic::Ordering::SeqCst;

use super::Fabric;
use crate::memory::{Side, Spans, Unmapped};
use crate::nic::{Buffer, Failure, Header, Message, Operation, Sender, Stop, Target};
use crate::proto::code::{BufferMode, HeaderKind, ReturnCode};
use crate::proto::command::{AddressSlot, AtomicOp, AtomicSlot, DmaCommand};
use crate::proto::key::Key;
use crate::proto::memory::Access;

pub(super) fn unmapped(_: Unmapped) -> Failure {
    Failure::protection(ReturnCode::NoTranslation)
}

impl Fabric {
    /// Stamps a message with what its sender cannot choose.
    #[inline]
    pub(super) fn header<'a>(
        &self,
        sender: &Sender,
        command: &'a DmaCommand,
        address: &'a AddressSlot,
    ) -> Header<'a> {
        let port = self.switch.port(sender.nic);
        Header {
            command,
            address,
            transport: sender.transport,
            vni: Some(sender.profile.vni.get()),
            slid: port.info.lid,
            source: sender.endpoint,
            pkey: port
                .pkeys
                .get(usize::from(address.pkey_index))
                .copied()
                .unwrap_or(0),
        }
    }

    /// Checks a sender's buffer, and makes it the local end.
    #[inline]
    pub(super) fn resolve_local(
        &mut self,
        sender: &Sender,
        buffer: &Buffer,
        len: u64,
        access: Access,
    ) -> Result<(), Failure> {
        self.nics[sender.nic]
            .resolve(sender.domain, buffer, len, access, &mut self.local)
            .map_err(Failure::protection)
    }

    fn local_end(&self, nic: usize) -> Spans {
        Spans {
            memory: &self.nics[nic].memory,
            spans: &self.local,
        }
    }

    fn remote_end(&self, nic: usize) -> Spans {
        Spans {
            memory: &self.nics[nic].memory,
            spans: &self.remote,
        }
    }

    /// Moves up to `budget` bytes of a message, and says whether that finished it.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        sender: &Sender,
        message: &mut Message,
        budget: &mut u64,
    ) -> Result<bool, Stop> {
        let Message {
            operation,
            command,
            address,
            buffer,
            moved,
            claim,
            unreachable_since,
            ..
        } = message;
        let (operation, len) = (*operation, u64::from(command.request_len));
        let mut operand = 0;
        match operation {
            Operation::Atomic { slot, fetch } => {
                operand = self.prepare_atomic(sender, command.mode, buffer, &slot, fetch)?
            }
            Operation::Read => self.resolve_local(sender, buffer, len, Access::LOCAL_WRITE)?,
            _ => self.resolve_local(sender, buffer, len, Access::NONE)?,
        }

        let header = self.header(sender, command, address);
        let to = self
            .switch
            .route(sender.nic, address.av.dlid)
            .ok_or(Stop::Unreachable(
                ReturnCode::Undeliverable,
                "there is no route",
            ))?;
        let nic = &mut self.nics[to];
        let target = nic.accept(&header, address.endpoint, self.switch.port_mut(to))?;

        // A long message keeps to the kind of list entry that its first piece matched.
        let immediate = operation == Operation::Write && command.header_kind != HeaderKind::Plain;
        let keyed = Key::from_match_bits(command.match_bits).is_some()
            && command.header_kind == HeaderKind::Plain;
        let receive =
            match claim {
                Some(claim) => Some(nic.claimed_receive(&target, claim).ok_or(
                    Stop::Unreachable(ReturnCode::PtDisabled, "the receive is gone"),
                )?),
                None if *moved == 0 && (immediate || operation == Operation::Send) => {
                    nic.match_receive(&target, &header, &mut self.passed)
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
            Some(position) => nic.open_receive(&target, &header, position, &mut self.remote)?,
            None if immediate || (operation == Operation::Send && !keyed) => {
                return Err(nic.not_ready(&target))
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
                self.switch.account(sender.nic, to, 16);
                if fetch {
                    self.switch.account(to, sender.nic, 8);
                    self.local_end(sender.nic)
                        .write(0, &mut old.to_le_bytes())
                        .map_err(unmapped)?;
                }
            }
            // Every write is visible as soon as it is done.
            Operation::Flush => self.switch.account(sender.nic, to, 0),
            Operation::Send | Operation::Write | Operation::Read => {
                let piece = if matches!(buffer, Buffer::Inline(_)) {
                    len
                } else {
                    (len - *moved).min(*budget)
                };
                match self.copy(
                    sender.nic,
                    to,
                    operation == Operation::Read,
                    buffer,
                    *moved,
                    piece,
                ) {
                    Ok(()) => {}
                    Err(End::Local) => return Err(unmapped(Unmapped).into()),
                    Err(End::Remote) => {
                        return Err(match receive.filter(|_| !immediate) {
                            Some(position) => self.nics[to].fail_receive(
                                &target,
                                &header,
                                position,
                                ReturnCode::NoTranslation,
                            ),
                            None => self.nics[to].refuse_unmapped(&target),
                        });
                    }
                }
                *moved += piece;
                *budget = budget.saturating_sub(piece);
                if *moved < len {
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
            None if len > 0 => nic.report_region(&target, &header, operation),
            None => {}
        }
        nic.count_served(message.payload());
        Ok(true)
    }

    #[inline]
    fn copy(
        &mut self,
        from: usize,
        to: usize,
        read: bool,
        buffer: &mut Buffer,
        offset: u64,
        len: u64,
    ) -> Result<(), End> {
        let (local, remote) = (self.local_end(from), self.remote_end(to));
        if read {
            remote.copy_to(&local, offset, len).map_err(|side| {
                if side == Side::Source {
                    End::Remote
                } else {
                    End::Local
                }
            })?;
            if offset == 0 {
                self.switch.account(from, to, 0);
            }
            self.switch.account(to, from, len);
        } else {
            match buffer {
                Buffer::Inline(bytes) => remote.write(0, bytes).map_err(|Unmapped| End::Remote)?,
                _ => local.copy_to(&remote, offset, len).map_err(|side| {
                    if side == Side::Source {
                        End::Local
                    } else {
                        End::Remote
                    }
                })?,
            }
            self.switch.account(from, to, len);
        }
        Ok(())
    }

    /// Returns an atomic's operand, and makes the place for its result the local end.
    fn prepare_atomic(
        &mut self,
        sender: &Sender,
        mode: BufferMode,
        buffer: &Buffer,
        slot: &AtomicSlot,
        fetch: bool,
    ) -> Result<u64, Failure> {
        let result_len = if fetch { 8 } else { 0 };
        if mode != BufferMode::Device {
            self.resolve_local(sender, buffer, result_len, Access::LOCAL_WRITE)?;
            return Ok(slot.operand);
        }
        let mut operand = [0; 8];
        self.resolve_local(sender, buffer, 8, Access::NONE)?;
        self.local_end(sender.nic)
            .read(&mut operand)
            .map_err(unmapped)?;
        let result = Buffer::Device {
            lac: slot.write_lac,
            addr: slot.local_write_addr,
            len: 8,
        };
        self.resolve_local(sender, &result, result_len, Access::LOCAL_WRITE)?;
        Ok(u64::from_le_bytes(operand))
    }

    fn apply_atomic(
        &mut self,
        to: usize,
        target: &Target,
        addr: u64,
        slot: &AtomicSlot,
        operand: u64,
        fetch: bool,
    ) -> Result<u64, Stop> {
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
        old.map_err(|Unmapped| nic.refuse_unmapped(target))?
            .ok_or_else(|| {
                nic.refuse_invalid(
                    target,
                    ReturnCode::AmoAlignError,
                    "the atomic is not aligned",
                )
            })
    }
}

/// The end of a transfer whose pages are out of reach.
enum End {
    Local,
    Remote,
}
