// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Portals command queues: reading their commands, and reporting those that are refused.

use super::launch::Launch;
use super::search::Search;
use super::transmit::ImmediateState;
use super::Handle;
use crate::memory::{DmaFault, Memory};
use crate::nic::admin::{require, AdminResult};
use crate::nic::{trace, Nic};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::layout::Layout;
use crate::proto::portals::admin::{CommandsCreate, CommandsDestroy, CommandsInfo, CommandsQuery};
use crate::proto::portals::command::{CommandStart, Family};
use crate::proto::portals::event::{EventKind, FailureEvent};
use crate::proto::portals::TXQS;
use crate::proto::ring::cmdq::{FIRST_SLOT, STATUS};
use crate::proto::ring::{CommandStatus, SLOT_WORDS};

/// The words of half a slot, which is the shortest command.
const HALF_WORDS: usize = SLOT_WORDS / 2;
/// The words of the longest command.
const MAX_WORDS: usize = 4 * SLOT_WORDS;
/// The most commands that a queue runs in one poll.
const COMMANDS_PER_POLL: usize = 32;
/// The most queues of an LNI that [`Nic::run_counter_queues`] looks at.
const COUNTER_QUEUES_FIRST: usize = 4;

/// A command queue.
pub(super) struct CommandQueue {
    /// Its owner.
    lni: u16,
    /// Its serial number.
    serial: u64,
    /// The event queue for its refused commands.
    eq: Handle,
    /// Whether it takes the commands of counting events.
    triggered: bool,
    /// Its ring.
    launch: Launch,
    /// Its next command, in halves of a slot.
    read: u32,
    /// What it has last reported in its ring.
    status: CommandStatus,
    /// Its communication profile.
    pub(super) lcid: u8,
    /// What its last `State` command said.
    pub(super) state: ImmediateState,
    /// Its operations that have not completed.
    pub(super) outstanding: u32,
    /// How far its next command has come, if that is going through unexpected headers.
    pub(super) search: Option<Box<Search>>,
}

/// The queue that a command came from.
pub(super) struct Source {
    /// The queue.
    pub(super) cmdq: Handle,
    /// Its owner.
    pub(super) lni: u16,
    /// Its communication profile.
    pub(super) lcid: u8,
}

/// How far a command has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// It is done.
    Done,
    /// It is done, and has cost so much that its queue's turn ends.
    Costly,
    /// It has done some of its work, and goes on in the next poll.
    Partly,
    /// It has done nothing, and must be tried again.
    Waiting,
}

/// Why a command is refused: its return code, the counter, and the reason for the trace.
#[derive(Clone, Copy)]
pub(super) struct Refusal(ReturnCode, Counter, &'static str);

impl Refusal {
    /// The queue has no such command.
    pub(super) const OPCODE: Self = Self(
        ReturnCode::OpViolation,
        Counter::CmdInvalid,
        "the queue has no such command",
    );
    /// A field is out of range.
    pub(super) const ARGUMENT: Self = Self(
        ReturnCode::CmdInvalidArg,
        Counter::CmdInvalid,
        "a field is out of range",
    );
    /// It names what its LNI does not have.
    pub(super) const NOT_OWNER: Self = Self(
        ReturnCode::PermViolation,
        Counter::CmdNotOwner,
        "its LNI has no such object, profile or address context",
    );
    /// Its account has no triggered list entry left.
    pub(super) const NO_TLE: Self = Self(
        ReturnCode::NoSpace,
        Counter::AppendNoSpace,
        "there is no triggered list entry left",
    );
    /// It is not aligned to its size.
    const ALIGNMENT: Self = Self(
        ReturnCode::CmdAlignError,
        Counter::CmdInvalid,
        "it is not aligned to its size",
    );
}

impl CommandQueue {
    /// Copies the next command into `words`, if all of it has been rung, and returns its halves of
    /// a slot. Of one that is not aligned it takes just the first half.
    #[inline]
    fn fetch(
        &self,
        memory: &Memory,
        words: &mut [u64; MAX_WORDS],
    ) -> Result<Option<u32>, DmaFault> {
        let (ring, slot) = (&self.launch.ring, self.read / 2);
        let rung = ring.distance(slot, self.launch.rung);
        if rung == 0 {
            return Ok(None);
        }
        let first = ring.read(memory, slot)?;
        let first = &first[(self.read % 2) as usize * HALF_WORDS..];
        words[..first.len()].copy_from_slice(first);
        let halves = 1 << CommandStart::decode(first).unwrap_or_default().size;
        if self.read % halves != 0 {
            return Ok(Some(1));
        }
        if halves.div_ceil(2) > rung {
            return Ok(None);
        }
        for (slot, words) in (slot..slot + halves / 2)
            .zip(words.chunks_mut(SLOT_WORDS))
            .skip(1)
        {
            words.copy_from_slice(&ring.read(memory, slot)?);
        }
        Ok(Some(halves))
    }

    /// Goes past a command.
    #[inline]
    fn advance(&mut self, memory: &Memory, halves: u32) -> Result<(), DmaFault> {
        let (first, end) = (self.read / 2, self.read + halves);
        (first..end / 2).try_for_each(|slot| self.launch.mark(memory, slot))?;
        self.read = match end % 2 {
            0 => 2 * self.launch.ring.next(end / 2 - 1),
            _ => end,
        };
        Ok(())
    }

    /// Writes the ring's status.
    #[inline]
    fn publish(&mut self, memory: &Memory) -> Result<(), DmaFault> {
        self.status.rd_ptr = (self.read / 2) as u16;
        let [word] = self.status.encode();
        memory.store(self.launch.ring.header(STATUS), word)
    }
}

impl Nic {
    /// Executes `CommandsCreate`.
    pub(super) fn create_commands(&mut self, request: CommandsCreate) -> AdminResult {
        self.portals.lnis.lookup(request.lni)?;
        require(
            self.portals.cmdqs.get(request.cmdq).is_none(),
            AdminStatus::Exists,
        )?;
        let eq = (self.own_eq(request.lni, request.eq)).ok_or(AdminStatus::Denied)?;
        let queue = CommandQueue {
            lni: request.lni,
            serial: self.next_serial(),
            eq,
            triggered: request.triggered,
            launch: Launch::new(&self.memory, request.ring, request.launch)?,
            read: 2 * FIRST_SLOT,
            status: CommandStatus::default(),
            lcid: request.lcid,
            state: ImmediateState::default(),
            outstanding: 0,
            search: None,
        };
        self.portals.cmdqs.insert(request.cmdq, queue)?;
        let lni = self.portals.lnis.lookup_mut(request.lni)?;
        lni.objects += 1;
        (lni.triggered_cmdqs).extend(request.triggered.then_some(request.cmdq));
        self.add_eq_users(eq, 1);
        self.portals.polling.add(request.cmdq, self.now);
        Ok(Empty {})
    }

    /// Executes `CommandsDestroy`.
    pub(super) fn destroy_commands(&mut self, request: CommandsDestroy) -> AdminResult {
        let queue = self.portals.cmdqs.remove(request.cmdq, |_| false)?;
        self.portals.polling.remove(request.cmdq);
        let lni = self.portals.lnis.lookup_mut(queue.lni)?;
        lni.triggered_cmdqs.retain(|&it| it != request.cmdq);
        self.add_eq_users(queue.eq, -1);
        self.disown(queue.lni)
    }

    /// Executes `CommandsQuery`.
    pub(super) fn query_commands(&mut self, request: CommandsQuery) -> AdminResult<CommandsInfo> {
        self.run_commands(request.cmdq, true);
        let outstanding = self.portals.cmdqs.lookup(request.cmdq)?.outstanding;
        Ok(CommandsInfo { outstanding })
    }

    /// Returns a command queue, if it still exists.
    #[inline]
    pub(super) fn cmdq_mut(&mut self, cmdq: Handle) -> Option<&mut CommandQueue> {
        (self.portals.cmdqs.get_mut(cmdq.index)).filter(|it| it.serial == cmdq.serial)
    }

    /// Runs some of a queue's commands, and returns whether it made progress. One whose memory is
    /// out of reach makes none.
    #[inline]
    pub(super) fn run_commands(&mut self, cmdq: u16, thorough: bool) -> bool {
        let Some(queue) = self.portals.cmdqs.get_mut(cmdq) else {
            return false;
        };
        let polled = queue.launch.poll(&self.memory, queue.read / 2, thorough);
        if polled.is_err() || queue.launch.rung == queue.read / 2 {
            return false;
        }
        if !queue.triggered {
            let lni = queue.lni;
            self.run_counter_queues(lni);
        }
        let mut worked = false;
        for _ in 0..COMMANDS_PER_POLL {
            let progress = self.run_next_command(cmdq).unwrap_or(Progress::Waiting);
            worked |= progress != Progress::Waiting;
            if progress != Progress::Done {
                break;
            }
        }
        let queue = self.portals.cmdqs.get_mut(cmdq).filter(|_| worked);
        queue.is_some_and(|queue| queue.publish(&self.memory).is_ok())
    }

    /// Runs what an LNI has rung on its queues for counting events, ahead of what it does next.
    ///
    /// Those queues may not be busy, and would be seen late. But `cxi_send_bw` sets a trigger and
    /// then sends, and needs the trigger's event before those that its peer's answer causes; and
    /// libfabric sets a count by a command and then adds to it by a store.
    #[inline]
    pub(super) fn run_counter_queues(&mut self, lni: u16) {
        for position in 0..COUNTER_QUEUES_FIRST {
            let owner = self.portals.lnis.get(lni);
            let Some(&cmdq) = owner.and_then(|it| it.triggered_cmdqs.get(position)) else {
                return;
            };
            if self.run_commands(cmdq, false) {
                self.run_triggered();
            }
        }
    }

    /// Runs a queue's next command.
    fn run_next_command(&mut self, index: u16) -> Result<Progress, DmaFault> {
        let queue = self.portals.cmdqs.get(index).ok_or(DmaFault)?;
        let mut words = [0; MAX_WORDS];
        let halves = queue.fetch(&self.memory, &mut words)?;
        let Some(halves) = halves.filter(|_| !self.is_stalled()) else {
            return Ok(Progress::Waiting);
        };
        let (serial, lni, lcid) = (queue.serial, queue.lni, queue.lcid);
        let cmdq = Handle { index, serial };
        let (source, words) = (
            Source { cmdq, lni, lcid },
            &words[..halves as usize * HALF_WORDS],
        );
        let start = CommandStart::decode(words).unwrap_or_default();
        let result = match start.family {
            _ if halves != 1 << start.size => Err(Refusal::ALIGNMENT),
            // A command that is under way was read whole when it began.
            _ if queue.search.is_some() => Ok(self.resume_search(cmdq)),
            _ if start.opcode == 0 => Ok(Progress::Done),
            Family::Queue if u32::from(index) >= TXQS => {
                self.run_entry_command(&source, start, words)
            }
            _ if u32::from(index) >= TXQS => Err(Refusal::OPCODE),
            Family::Counter if !queue.triggered => Err(Refusal::OPCODE),
            Family::Counter => self.run_counter_command(&source, start.opcode, words),
            _ => self.run_transmit_command(&source, start, words),
        };
        let progress = result.unwrap_or_else(|refusal| {
            self.refuse_command(&source, words[0] as u8, refusal);
            Progress::Done
        });
        if let (Progress::Done | Progress::Costly, Some(queue)) =
            (progress, self.portals.cmdqs.get_mut(index))
        {
            queue.advance(&self.memory, halves)?;
        }
        Ok(progress)
    }

    /// Reports that a queue's next command, which begins with `command`, is refused.
    #[cold]
    fn refuse_command(&mut self, source: &Source, command: u8, refusal: Refusal) {
        let (Refusal(code, counter, why), index) = (refusal, source.cmdq.index);
        trace!(
            self,
            "portals cmdq {index}: command {command:#04x} refused with {code:?}: {why}"
        );
        self.count_failure(self.account_of(source.lni), counter);
        let Some(queue) = self.cmdq_mut(source.cmdq) else {
            return;
        };
        (queue.status.fail_command, queue.status.return_code) = (command, code);
        queue.status.rejected = queue.status.rejected.wrapping_add(1);
        let event = FailureEvent {
            cmdq: index % TXQS as u16,
            is_target: u32::from(index) >= TXQS,
            slot: (queue.read / 2) as u16,
            command,
        };
        let eq = queue.eq;
        self.post_short(eq, EventKind::CommandFailure, event, code);
    }
}
