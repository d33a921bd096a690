// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Decoding and checking the commands of a transmit queue.

use super::cmdq::{Progress, Refusal, Source};
use super::ct::Counting;
use super::initiator::{Data, Pending, Request};
use super::stream::Message;
use crate::nic::{trace, Nic};
use crate::packet::portals::{Atomic, Operation};
use crate::proto::layout::Layout;
use crate::proto::portals::command::{
    CommandStart, Dfa, DmaAtomic, DmaCommand, Family, ImmediateAtomic, ImmediatePut, QueueOpcode,
    Reporting, SmallAtomic, SmallMessage, StateCommand, TransferOpcode,
};

/// The bits of a portal index that are outside the DFA.
const INDEX_LOW_BITS: u32 = 5;

/// What immediate-data commands take from the last `State` command.
#[derive(Clone, Copy, Default)]
pub(super) struct ImmediateState {
    /// How they report their ends.
    reporting: Reporting,
    /// The rest.
    fields: StateCommand,
}

/// Decodes the part of a command from word `first` on, which the command must be long enough for.
fn decode<T: Layout>(words: &[u64], first: usize) -> Result<T, Refusal> {
    let words = words.get(first..first + T::WORDS);
    words.and_then(T::decode).ok_or(Refusal::ARGUMENT)
}

/// Returns the data of an immediate-data command, which follows `header` words.
fn immediate_data(start: CommandStart, words: &[u64], header: usize) -> Result<Data, Refusal> {
    let length = usize::from(start.length);
    if !(8 * header..=8 * words.len()).contains(&length) {
        return Err(Refusal::ARGUMENT);
    }
    let bytes = words[header..].iter().flat_map(|word| word.to_le_bytes());
    Ok(Data::Inline(bytes.take(length - 8 * header).collect()))
}

/// Returns the payload of an atomic with these operands.
fn operands(first: [u64; 2], second: [u64; 2]) -> Box<[u8]> {
    let words = first.into_iter().chain(second);
    words.flat_map(u64::to_le_bytes).collect()
}

impl Request {
    /// Makes it an atomic, whose old value goes to an address if it fetches one.
    fn set_atomic(&mut self, opcode: TransferOpcode, atomic: Atomic, result: u64) {
        self.message.portals.atomic = atomic;
        self.message.length = atomic.operand_type.size();
        self.message.portals.operation = match opcode {
            TransferOpcode::FetchingAtomic => Operation::FetchingAtomic,
            _ => Operation::Atomic,
        };
        self.pending.result = result;
    }
}

impl Nic {
    /// Executes a command of a transmit queue that is not a counting event's.
    pub(super) fn run_transmit_command(
        &mut self,
        source: &Source,
        start: CommandStart,
        words: &[u64],
    ) -> Result<Progress, Refusal> {
        let queue = self.cmdq_mut(source.cmdq).ok_or(Refusal::NOT_OWNER)?;
        let request = match (start.family, TransferOpcode::from_raw(start.opcode)) {
            (Family::Queue, _) => {
                return match QueueOpcode::from_raw(start.opcode) {
                    Some(QueueOpcode::Fence) if queue.outstanding != 0 => Ok(Progress::Waiting),
                    Some(QueueOpcode::Fence) => Ok(Progress::Done),
                    Some(QueueOpcode::Profile) => {
                        queue.lcid = start.lcid;
                        let lcid = start.lcid;
                        let profile = self.profile(&Source { lcid, ..*source });
                        profile.map(|_| Progress::Done)
                    }
                    _ => Err(Refusal::OPCODE),
                }
            }
            (Family::Immediate, Some(TransferOpcode::State)) => {
                let (reporting, fields) = (decode(words, 0)?, decode(words, 0)?);
                queue.state = ImmediateState { reporting, fields };
                return Ok(Progress::Done);
            }
            (Family::Immediate, Some(opcode)) => {
                let state = queue.state;
                self.decode_immediate(source, &state, opcode, start, words)?
            }
            (_, Some(opcode)) => self.decode_dma(source, opcode, start, words)?,
            (_, None) => return Err(Refusal::OPCODE),
        };
        if !self.can_begin(&request) {
            return Ok(Progress::Waiting);
        }
        let cmdq = source.cmdq.index;
        trace!(
            self,
            "portals cmdq {cmdq}: to {}, {:x?}",
            request.nid,
            request.message
        );
        self.begin(request);
        Ok(Progress::Done)
    }

    /// Decodes the DMA command that a triggered one has inside it.
    pub(super) fn decode_triggered_dma(
        &self,
        source: &Source,
        words: &[u64],
    ) -> Result<Request, Refusal> {
        let start: CommandStart = decode(words, 0)?;
        let opcode = TransferOpcode::from_raw(start.opcode).filter(|_| start.family == Family::Dma);
        self.decode_dma(source, opcode.ok_or(Refusal::OPCODE)?, start, words)
    }

    /// Returns a queue's communication profile.
    #[inline]
    fn profile(&self, source: &Source) -> Result<super::lni::Profile, Refusal> {
        let lni = self.portals.lnis.get(source.lni);
        (lni.and_then(|lni| lni.profiles[usize::from(source.lcid)])).ok_or(Refusal::NOT_OWNER)
    }

    /// Returns a put of nothing, with what every kind of command says in the same way.
    #[inline]
    fn new_request(
        &self,
        source: &Source,
        reporting: Reporting,
        dfa: u32,
        index_low: u8,
    ) -> Result<Request, Refusal> {
        if reporting.reduction {
            return Err(Refusal::OPCODE);
        }
        let dfa: Dfa = decode(&[dfa.into()], 0)?;
        let mut message = Message::default();
        message.portals.operation = Operation::Put;
        message.portals.pid = dfa.pid;
        message.portals.index = (dfa.index_high << INDEX_LOW_BITS) | index_low;
        message.portals.restricted = reporting.restricted;
        message.portals.use_offset_for_get = reporting.use_offset_for_get;
        let eq = self.own_eq(source.lni, reporting.eq);
        let ct = self.own_ct(source.lni, reporting.ct);
        let (eq, ct) = eq.zip(ct).ok_or(Refusal::NOT_OWNER)?;
        let bytes = reporting.count_bytes;
        Ok(Request {
            lni: source.lni,
            nid: dfa.nid,
            profile: self.profile(source)?,
            message,
            data: Data::None,
            first_operand: None,
            pending: Pending {
                cmdq: source.cmdq,
                eq,
                counting: Counting { ct, bytes },
                reporting,
                ..Pending::default()
            },
        })
    }

    /// Decodes a DMA command.
    #[inline]
    fn decode_dma(
        &self,
        source: &Source,
        opcode: TransferOpcode,
        start: CommandStart,
        words: &[u64],
    ) -> Result<Request, Refusal> {
        use TransferOpcode::*;
        // What a command without match bits lacks reads as zero.
        let own = words.get(..words.len().min(4 << start.size));
        let command = own.and_then(DmaCommand::decode).ok_or(Refusal::ARGUMENT)?;
        let mut request =
            self.new_request(source, decode(words, 0)?, command.dfa, command.index_low)?;
        let (message, mut lac) = (&mut request.message, command.lac);
        (message.remote_offset, message.length) = (command.remote_offset, command.length);
        (message.match_bits, message.header_data) = (command.match_bits, command.header_data);
        message.portals.initiator = command.initiator;
        request.pending.user_ptr = command.user_ptr;
        match opcode {
            Put | NoMatchPut => request.data = Data::Memory(command.local_addr, command.length),
            RendezvousPut if message.portals.restricted => return Err(Refusal::ARGUMENT),
            RendezvousPut => {
                message.portals.operation = Operation::RendezvousPut;
                message.portals.rendezvous_id = command.rendezvous_id;
                let eager = command.eager_length.min(command.length);
                request.data = Data::Memory(command.local_addr, eager);
            }
            Get | NoMatchGet => {
                message.portals.operation = Operation::Get;
                request.pending.result = command.local_addr;
            }
            Atomic | FetchingAtomic => {
                let fields: DmaAtomic = decode(words, DmaCommand::WORDS)?;
                let atomic = self::Atomic {
                    op: fields.op,
                    operand_type: fields.operand_type,
                    comparison: fields.comparison,
                };
                request.set_atomic(opcode, atomic, fields.result_addr);
                request.data = Data::Inline(operands([0; 2], fields.second));
                request.first_operand = Some(command.local_addr);
                lac |= fields.result_lac;
            }
            Noop | SmallMessage | State => return Err(Refusal::OPCODE),
        }
        (lac == 0).then_some(request).ok_or(Refusal::NOT_OWNER)
    }

    /// Decodes an immediate-data command.
    fn decode_immediate(
        &self,
        source: &Source,
        state: &ImmediateState,
        opcode: TransferOpcode,
        start: CommandStart,
        words: &[u64],
    ) -> Result<Request, Refusal> {
        let (put, fields): (ImmediatePut, _) = (decode(words, 0)?, state.fields);
        let mut request = self.new_request(source, state.reporting, put.dfa, fields.index_low)?;
        let message = &mut request.message;
        (message.remote_offset, message.portals.initiator) = (put.remote_offset, fields.initiator);
        request.pending.user_ptr = fields.user_ptr;
        match opcode {
            TransferOpcode::Put | TransferOpcode::NoMatchPut => {
                request.data = immediate_data(start, words, ImmediatePut::WORDS)?;
                message.length = request.data.len();
            }
            TransferOpcode::SmallMessage => {
                let small: SmallMessage = decode(words, 0)?;
                request.data = immediate_data(start, words, SmallMessage::WORDS)?;
                (message.remote_offset, message.length) = (0, request.data.len());
                (message.match_bits, message.header_data) = (small.match_bits, small.header_data);
                request.pending.user_ptr = small.user_ptr;
            }
            TransferOpcode::Atomic if start.size == 0 => {
                let small: SmallAtomic = decode(words, ImmediatePut::WORDS)?;
                let atomic = Atomic {
                    op: small.op,
                    operand_type: small.operand_type,
                    ..Atomic::default()
                };
                request.set_atomic(opcode, atomic, 0);
                request.data = Data::Inline(operands([small.first, 0], [0; 2]));
            }
            TransferOpcode::FetchingAtomic if fields.result_lac != 0 => {
                return Err(Refusal::NOT_OWNER)
            }
            TransferOpcode::Atomic | TransferOpcode::FetchingAtomic => {
                let whole: ImmediateAtomic = decode(words, ImmediatePut::WORDS)?;
                let atomic = Atomic {
                    op: whole.op,
                    operand_type: whole.operand_type,
                    comparison: whole.comparison,
                };
                request.set_atomic(opcode, atomic, whole.result_addr);
                request.data = Data::Inline(operands(whole.first, whole.second));
            }
            _ => return Err(Refusal::OPCODE),
        }
        Ok(request)
    }
}
