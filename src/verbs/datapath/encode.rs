// SPDX-License-Identifier: GPL-2.0

//! Encoding work requests as the device's commands. A command takes one or more slots of a ring.

use kernel::{num::casts::u32_as_usize, prelude::*};

use crate::proto::admin::Transport;
use crate::proto::code::{BufferMode, Command, HeaderKind};
use crate::proto::command::{
    self, AddressSlot, AtomicOp, AtomicSlot, DmaCommand, KeyCommand, ATOMIC_TYPE_U64, MAX_INLINE,
    MAX_MESSAGE, MAX_SGE,
};
use crate::proto::key::{self, Vni};
use crate::proto::layout::Layout;
use crate::proto::ring::{Slot, SLOT_SIZE, SLOT_WORDS};
use crate::proto::target::{DeviceBuffer, TargetCommand};
use crate::proto::validate::PostedSend;
use crate::rdma::{RemoteAddr, SendOp, SendWr, Sge, WcOpcode};
use crate::verbs::{device::Device, memory, require};

const SGES_PER_SLOT: usize = SLOT_WORDS / command::Sge::WORDS;
/// The most slots of one command: one for the command itself, one for an address or an atomic's
/// operands, and those of the longest scatter/gather list or inline data.
const MAX_SLOTS: usize = 2 + MAX_SGE / SGES_PER_SLOT;
static_assert!(2 + MAX_INLINE / SLOT_SIZE <= MAX_SLOTS);

/// Returns the slots that a scatter/gather list of `count` entries takes. A single entry takes
/// none, since it goes in the command itself.
fn list_slots(count: usize) -> usize {
    match count {
        0 | 1 => 0,
        _ => count.div_ceil(SGES_PER_SLOT),
    }
}

/// Returns the most slots that a receive of `max_sge` buffers takes.
pub(super) fn receive_slots(max_sge: u32) -> Result<u32> {
    Ok((1 + list_slots(u32_as_usize(max_sge))).try_into()?)
}

/// Returns the most slots that a send request of `max_sge` buffers or `max_inline` bytes takes.
pub(super) fn send_slots(max_sge: u32, max_inline: u32) -> Result<u32> {
    let inline = u32_as_usize(max_inline).div_ceil(SLOT_SIZE);
    Ok((2 + inline.max(list_slots(u32_as_usize(max_sge)))).try_into()?)
}

/// A buffer in which the slots of one command are assembled before they are copied to the ring.
#[derive(Default)]
pub(super) struct EncodedCommand {
    slots: [Slot; MAX_SLOTS],
    len: usize,
}

impl EncodedCommand {
    /// Appends a zeroed slot and returns it.
    fn next(&mut self) -> Result<&mut Slot> {
        let slot = self.slots.get_mut(self.len).ok_or(EINVAL)?;
        self.len += 1;
        Ok(slot)
    }

    /// Appends a slot that holds `part`.
    fn push(&mut self, part: &impl Layout) -> Result {
        part.encode_into(self.next()?);
        Ok(())
    }

    /// Appends the slots of a scatter/gather list, if it is too long for the command itself.
    fn push_list(&mut self, buffers: &SgList<'_>) -> Result {
        for group in buffers.list.chunks(SGES_PER_SLOT) {
            let entries = self.next()?.chunks_mut(command::Sge::WORDS);
            for (&Sge { addr, length, lkey }, entry) in group.iter().zip(entries) {
                command::Sge { addr, length, lkey }.encode_into(entry);
            }
        }
        Ok(())
    }

    /// Appends `slots` slots that hold the request's inline data.
    fn push_inline(&mut self, request: &SendWr<'_, '_, Device>, slots: u8) -> Result {
        let end = self.len + usize::from(slots);
        let data = self.slots.get_mut(self.len..end).ok_or(EINVAL)?;
        self.len = end;
        request.copy_data(data.as_mut_bytes())
    }

    /// Returns the slots that have been appended.
    pub(super) fn slots(&self) -> &[Slot] {
        self.slots.get(..self.len).unwrap_or_default()
    }
}

/// A work request's scatter/gather list, as the fields that transmit and target commands have for
/// it.
struct SgList<'a> {
    mode: BufferMode,
    addr: u64,
    /// The lkey of a single buffer, or the number of entries in `list`.
    lkey: u32,
    /// The total length in bytes.
    length: u64,
    /// The slots that follow the command, for `list` or for inline data.
    slots: u8,
    /// The entries that do not fit in the command itself.
    list: &'a [Sge],
}

impl<'a> SgList<'a> {
    /// Chooses how to encode `buffers`, or fails with `EINVAL` if there are more than `max_sge`.
    fn new(buffers: &'a [Sge], max_sge: u32) -> Result<Self> {
        if buffers.len() > u32_as_usize(max_sge) {
            return Err(EINVAL);
        }
        let (mode, addr, lkey, list) = match buffers {
            [] => (BufferMode::Keyed, 0, 0, buffers),
            [one] => (BufferMode::Keyed, one.addr, one.lkey, &[][..]),
            list => (BufferMode::List, 0, list.len().try_into()?, list),
        };
        Ok(Self {
            mode,
            addr,
            lkey,
            length: buffers.iter().map(|sge| u64::from(sge.length)).sum(),
            slots: list_slots(list.len()).try_into()?,
            list,
        })
    }

    /// Switches to sending the data inline, or fails with `EINVAL` if it has more than `max_inline`
    /// bytes.
    fn inline(self, max_inline: u32) -> Result<Self> {
        require(self.length <= max_inline.into())?;
        Ok(Self {
            mode: BufferMode::Inline,
            addr: 0,
            lkey: 0,
            length: self.length,
            slots: usize::try_from(self.length)?
                .div_ceil(SLOT_SIZE)
                .try_into()?,
            list: &[],
        })
    }
}

/// Encodes the receive work requests of one QP or SRQ as target commands.
#[derive(Clone, Copy)]
pub(super) struct RecvEncoder {
    pub(super) pte: u16,
    pub(super) vni: Vni,
    pub(super) max_sge: u32,
}

impl RecvEncoder {
    /// Encodes a receive whose event will carry `tag`, and returns the total length of its buffers.
    pub(super) fn encode(
        &self,
        buffers: &[Sge],
        tag: u16,
        out: &mut EncodedCommand,
    ) -> Result<u64> {
        let buffers = SgList::new(buffers, self.max_sge)?;
        out.push(&TargetCommand {
            mode: buffers.mode,
            slots: buffers.slots,
            lkey: buffers.lkey,
            start: buffers.addr,
            length: buffers.length,
            buffer_id: tag,
            ..TargetCommand::receive(self.pte, self.vni, DeviceBuffer::default())
        })?;
        out.push_list(&buffers)?;
        Ok(buffers.length)
    }
}

/// Encodes the send work requests of one QP as transmit commands.
#[derive(Clone, Copy)]
pub(super) struct SendEncoder {
    pub(super) pte: u16,
    pub(super) transport: Transport,
    pub(super) eq: u16,
    pub(super) max_sge: u32,
    pub(super) max_inline: u32,
}

impl SendEncoder {
    /// Returns whether the QP's transport supports `operation`.
    fn supports(&self, operation: &SendOp<'_, Device>) -> bool {
        match operation {
            SendOp::Send | SendOp::SendImmediate(_) => true,
            SendOp::Read(_) | SendOp::CompareSwap { .. } | SendOp::FetchAdd { .. } => {
                self.transport == Transport::Rc
            }
            _ => matches!(self.transport, Transport::Rc | Transport::Uc),
        }
    }

    /// Encodes a send request whose event will carry `tag`. Returns the opcode for its work
    /// completion, and the facts to validate its event against.
    ///
    /// A QP that is `in_error` takes any operation, because `ib_drain_sq` posts a WRITE whatever
    /// the QP's type.
    pub(super) fn encode(
        &self,
        request: &SendWr<'_, '_, Device>,
        tag: u16,
        in_error: bool,
        out: &mut EncodedCommand,
    ) -> Result<(WcOpcode, PostedSend)> {
        let operation = request.operation()?;
        require(in_error || self.supports(&operation))?;
        let posted = |command, length| PostedSend {
            pte: self.pte,
            transport: self.transport,
            command,
            length,
            in_error,
        };
        let mut buffers = SgList::new(request.buffers()?, self.max_sge)?;
        if request.is_inline() {
            buffers = buffers.inline(self.max_inline)?;
        }
        let length = u32::try_from(buffers.length)?;
        if length > MAX_MESSAGE {
            return Err(EINVAL);
        }
        let put = DmaCommand {
            command: Command::Put,
            slots: buffers.slots,
            event_success_disable: !request.signaled(),
            mode: buffers.mode,
            local_addr: buffers.addr,
            request_len: length,
            solicited: request.solicited(),
            fence: request.fenced(),
            eq: self.eq,
            lkey: buffers.lkey,
            user_ptr: tag.into(),
            ..DmaCommand::default()
        };
        let rdma = |command, remote: RemoteAddr| DmaCommand {
            command,
            rdma: true,
            remote_offset: remote.addr,
            match_bits: key::match_bits(remote.rkey),
            ..put
        };
        let with = |header_kind, data: u32, base| DmaCommand {
            header_kind,
            header_data: data.into(),
            ..base
        };
        // Immediate data is opaque, so its bytes must reach the ring in the order that they have in
        // memory.
        let immediate = |data: u32, base| with(HeaderKind::Imm32, u32::from_le(data), base);
        let atomic = |op, compare, operand| AtomicSlot {
            op,
            operand_type: ATOMIC_TYPE_U64,
            compare,
            operand,
            ..AtomicSlot::default()
        };
        let keyed = |command, key| KeyCommand {
            command,
            event_success_disable: put.event_success_disable,
            eq: self.eq,
            match_bits: key::match_bits(key),
            user_ptr: put.user_ptr,
            ..KeyCommand::default()
        };

        let (opcode, mut command, operands) = match operation {
            SendOp::Send => (WcOpcode::Send, put, None),
            SendOp::SendImmediate(data) => (WcOpcode::Send, immediate(data, put), None),
            SendOp::SendInvalidate(key) => {
                (WcOpcode::Send, with(HeaderKind::Invalidate, key, put), None)
            }
            SendOp::Write(remote) => (WcOpcode::Write, rdma(Command::Put, remote), None),
            SendOp::WriteImmediate(remote, data) => {
                let write = immediate(data, rdma(Command::Put, remote));
                (WcOpcode::Write, write, None)
            }
            SendOp::Read(remote) => (WcOpcode::Read, rdma(Command::Get, remote), None),
            SendOp::CompareSwap {
                remote,
                compare,
                swap,
            } => (
                WcOpcode::CompareSwap,
                rdma(Command::FetchingAtomic, remote),
                Some(atomic(AtomicOp::CompareSwap, compare, swap)),
            ),
            SendOp::FetchAdd { remote, add } => (
                WcOpcode::FetchAdd,
                rdma(Command::FetchingAtomic, remote),
                Some(atomic(AtomicOp::Sum, 0, add)),
            ),
            SendOp::Invalidate(key) => {
                out.push(&keyed(Command::Invalidate, key))?;
                return Ok((WcOpcode::Invalidate, posted(Command::Invalidate, 0)));
            }
            SendOp::Register {
                mr,
                key,
                access,
                iova,
                length,
                page_size,
                pages,
            } => {
                let offset = first_offset(iova, length, page_size, pages)?;
                out.push(&KeyCommand {
                    access: memory::device_access(access),
                    page_shift: page_size.trailing_zeros().try_into()?,
                    base: iova,
                    addr: mr.page_list()?.address(),
                    offset,
                    length,
                    ..keyed(Command::Register, key)
                })?;
                return Ok((WcOpcode::Register, posted(Command::Register, 0)));
            }
        };

        let address = self.address(request, opcode)?;
        command.addressed = address.is_some();
        command.slots += u8::from(command.addressed);
        out.push(&command)?;
        if let Some(operands) = operands {
            out.push(&operands)?;
        }
        if let Some(address) = address {
            out.push(&address)?;
        }
        if request.is_inline() {
            require(command.command == Command::Put)?;
            out.push_inline(request, buffers.slots)?;
        }
        out.push_list(&buffers)?;
        Ok((opcode, posted(command.command, length)))
    }

    /// Returns the extension slot with the destination of a SEND on a datagram QP, and `None` for
    /// any other request.
    fn address(
        &self,
        request: &SendWr<'_, '_, Device>,
        opcode: WcOpcode,
    ) -> Result<Option<AddressSlot>> {
        if matches!(self.transport, Transport::Rc | Transport::Uc) || opcode != WcOpcode::Send {
            return Ok(None);
        }
        let datagram = request.datagram().ok_or(EINVAL)?;
        Ok(Some(AddressSlot {
            av: datagram.ah.0,
            endpoint: datagram.qpn,
            qkey: datagram.qkey,
            shared_list: 0,
            pkey_index: datagram.pkey_index.unwrap_or(0),
        }))
    }
}

/// Returns the offset of a fast registration in its first page, or `EINVAL` if its `pages` do not
/// cover `length`.
///
/// The check matters because the page list's later entries are stale ones from earlier
/// registrations.
fn first_offset(iova: u64, length: u64, page_size: u32, pages: u32) -> Result<u32> {
    if !page_size.is_power_of_two() {
        return Err(EINVAL);
    }
    let offset = iova & u64::from(page_size - 1);
    match offset.checked_add(length) {
        Some(end) if end <= u64::from(page_size) * u64::from(pages) => Ok(offset.try_into()?),
        _ => Err(EINVAL),
    }
}

#[kunit_tests(cxiverbs_encode)]
#[expect(clippy::indexing_slicing, reason = "a test")]
mod tests {
    use super::*;

    #[test]
    fn a_receive_fits_the_slots_set_aside_for_it() -> Result {
        let sge = Sge {
            addr: 1 << 40,
            length: u32::MAX,
            lkey: 9,
        };
        for (count, slots) in [(0, 1), (1, 1), (2, 2), (4, 2), (5, 3), (16, 5)] {
            let encoder = RecvEncoder {
                pte: 3,
                vni: Vni::MIN,
                max_sge: count,
            };
            let buffers = [sge; MAX_SGE + 1];
            let mut out = EncodedCommand::default();
            let size = encoder.encode(&buffers[..count as usize], 7, &mut out)?;
            assert_eq!(size, u64::from(count) * u64::from(u32::MAX));
            assert_eq!(
                (out.slots().len(), receive_slots(count)?),
                (slots, slots as u32)
            );
            let command = TargetCommand::decode(&out.slots()[0]).ok_or(EINVAL)?;
            assert_eq!(
                (usize::from(command.slots), command.buffer_id),
                (slots - 1, 7)
            );
            let too_many = encoder.encode(&buffers[..=count as usize], 7, &mut out);
            assert_eq!(too_many, Err(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn a_registration_stays_inside_its_pages() {
        assert_eq!(first_offset(0x5010, 0x1ff0, 4096, 2), Ok(0x10));
        assert_eq!(first_offset(0x5010, 0x1ff1, 4096, 2), Err(EINVAL));
        assert_eq!(first_offset(1, u64::MAX, 4096, 2), Err(EINVAL));
        assert_eq!(first_offset(0, 1, 0, 2), Err(EINVAL));
    }
}
