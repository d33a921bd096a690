// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A flow: one QP's requests to another, posted over time, and the check of what became of them.

use cxi_sim::proto::admin::Transport;
use cxi_sim::proto::code::{Command, HeaderKind, Status};
use cxi_sim::proto::command::*;
use cxi_sim::proto::event::{Event, TargetEvent};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::ring::Slot;
use cxi_sim::proto::target::TargetCommand;

use super::requests::{Operation, Request, REGION, SLOT};
use crate::bed::*;
use crate::Random;

const REQUESTS: usize = 24;
/// The most requests that are posted and not complete. Each takes up to three slots.
const POSTED: usize = 16;

/// A requester, its responder, and their memory.
pub struct Flow {
    transport: Transport,
    mtu: usize,
    /// The errors that its links and its retry counts allow.
    allowed: Vec<Status>,
    requester: Qp,
    /// The QP that gets the receives and their events: the responder, or for XRC its SRQ.
    receiver: Qp,
    address: AddressSlot,
    /// The buffer of each request and of each receive, and the region.
    buffers: Vec<Mr>,
    receives: Vec<Mr>,
    region: Mr,

    requests: Vec<Request>,
    /// What each compare-and-swap compares with, what each request returns, and the region before
    /// each and after the last, if all are executed once and in order.
    compares: Vec<u64>,
    results: Vec<Vec<u8>>,
    states: Vec<Vec<u8>>,

    posted: usize,
    receives_posted: usize,
    completions: Vec<Event>,
}

impl Flow {
    /// Connects a random pair of QPs, and draws their requests.
    pub fn new(bed: &mut Bed, random: &mut Random, harsh: bool) -> Self {
        use Transport::*;
        // An RU request that fails leaves it unknown what the later ones must find.
        let transport = random.pick(&[Rc, Rc, XrcInitiator, Uc, Ud, if harsh { Rc } else { Ru }]);
        let nic = random.below(2);
        let (near, far) = (bed.job(nic, 42), bed.job(1 - nic, 42));
        let requester = bed.qp(near, transport);
        let responder = bed.qp(
            far,
            if transport == XrcInitiator {
                XrcTarget
            } else {
                transport
            },
        );
        let receiver = match transport {
            XrcInitiator => bed.qp_with(far, Shared, |create| create.xrc_domain = far.index),
            _ => responder,
        };
        let psn = (0xff_ffff - random.below(200)) as u32;
        let (mtu, depth) = (1 + random.below(5) as u8, 1 + random.below(6) as u8);
        let retries = if harsh { random.below(8) as u8 } else { 7 };
        let rnr_retry = if harsh { random.pick(&[0, 2, 7]) } else { 7 };
        for (qp, peer) in [(&requester, &responder), (&responder, &requester)] {
            bed.configure(qp, peer, |modify| {
                (modify.send_psn, modify.receive_psn) = (psn, psn);
                let attributes = &mut modify.attributes;
                (attributes.initiator_depth, attributes.responder_resources) = (depth, depth);
                (attributes.retry_count, attributes.rnr_retry) = (retries, rnr_retry);
                attributes.mtu = mtu;
            });
        }
        let allowed = [
            (harsh, Status::RetryExceeded),
            (rnr_retry != 7, Status::RnrRetryExceeded),
        ];

        let mut register = |job, first: u64| -> Vec<_> {
            let keys = first..first + REQUESTS as u64;
            keys.map(|key| bed.register(job, key, SLOT as u64))
                .collect()
        };
        let (buffers, receives) = (register(near, 0x100), register(far, 0x200));
        let mut flow = Self {
            transport,
            mtu: 128 << mtu,
            allowed: allowed.iter().filter(|it| it.0).map(|it| it.1).collect(),
            requester,
            receiver,
            address: AddressSlot {
                shared_list: receiver.index.into(),
                ..responder.address()
            },
            buffers,
            receives,
            region: bed.register(far, 0x300, REGION as u64),
            requests: (0..REQUESTS)
                .map(|_| Request::new(random, transport))
                .collect(),
            compares: Vec::new(),
            results: Vec::new(),
            states: vec![vec![0; REGION]],
            posted: 0,
            receives_posted: 0,
            completions: Vec::new(),
        };
        for (index, request) in flow.requests.iter().enumerate() {
            let mut region = flow.states[index].clone();
            let word = u64::from_le_bytes(region[request.offset..][..8].try_into().unwrap());
            flow.compares.push(word ^ random.below(2) as u64);
            flow.results
                .push(request.execute(&mut region, flow.compares[index]));
            flow.states.push(region);
            if request.operation != Operation::Read {
                bed.fill(&flow.buffers[index], &request.data);
            }
        }
        flow
    }

    /// Returns the slots of a request.
    fn encode(&self, index: usize) -> Vec<Slot> {
        use Operation::*;
        let (request, qp) = (&self.requests[index], &self.requester);
        let (buffer, len) = (&self.buffers[index], request.data.len() as u32);
        let mut command = match request.operation {
            Send | SendWithImmediate => qp.send(buffer, len),
            _ => qp.write(buffer, &self.region, len),
        };
        command.remote_offset += request.offset as u64;
        command.user_ptr = index as u64;
        // Without a fence, a READ may see what a later request writes.
        let reads = |it: &Request| it.operation == Read;
        command.fence = !reads(request)
            && self.requests[..index].iter().any(reads)
            && !matches!(request.operation, Send | SendWithImmediate | Flush);
        let mut op = None;
        match request.operation {
            Send | Write => {}
            SendWithImmediate | WriteWithImmediate => {
                (command.header_kind, command.header_data) = (HeaderKind::Imm32, index as u64)
            }
            Read => command.command = Command::Get,
            Flush => (command.command, command.header_data) = (Command::Flush, FLUSH_GLOBAL),
            FetchAdd => op = Some((Command::FetchingAtomic, AtomicOp::Sum)),
            CompareSwap => op = Some((Command::FetchingAtomic, AtomicOp::CompareSwap)),
            AtomicWrite => op = Some((Command::Atomic, AtomicOp::Swap)),
        }
        match request.refusal {
            Some(Status::RemoteAccess) => command.match_bits = 0x999 << 16,
            Some(_) => command.remote_offset += 1,
            None => {}
        }
        command.command = op.map_or(command.command, |op| op.0);
        let mut slots = addressed(command, self.address).to_vec();
        if let Some((_, op)) = op {
            let atomic = AtomicSlot {
                op,
                operand_type: ATOMIC_TYPE_U64,
                operand: request.operand(),
                compare: self.compares[index],
                ..Default::default()
            };
            slots.insert(1, atomic.encode());
        }
        slots
    }

    /// Takes completions, and posts some further requests and receives. Receives are often late.
    pub fn step(&mut self, bed: &mut Bed, random: &mut Random) {
        self.completions.extend(bed.events(&self.requester));
        for _ in 0..random.below(8) {
            if self.posted < REQUESTS.min(self.completions.len() + POSTED) {
                bed.post(&self.requester, &self.encode(self.posted));
                self.posted += 1;
            }
        }
        for _ in 0..random.pick(&[0, 0, 0, 1, 6]) {
            if let Some(mr) = self.receives.get(self.receives_posted) {
                let receive = TargetCommand {
                    buffer_id: self.receives_posted as u16,
                    ..self.receiver.receive(mr, SLOT as u64)
                };
                bed.push(mr.nic, self.receiver.tgq, &[receive.encode()]);
                self.receives_posted += 1;
            }
        }
    }

    /// Whether every request has completed.
    pub fn is_finished(&self) -> bool {
        self.completions.len() >= REQUESTS
    }

    /// Checks the completions, the receives and the region, and returns the events.
    pub fn check(&mut self, bed: &mut Bed) -> Vec<Event> {
        self.completions.extend(bed.events(&self.requester));
        let succeeded = self.check_completions(bed);
        let events = bed.events(&self.receiver);
        let received = self.check_receives(bed, &events);
        let region = bed.contents(&self.region, REGION);
        match self.transport {
            Transport::Ud => {}
            Transport::Uc => self.check_unreliable_writes(&region),
            _ => {
                // The responder may have executed requests whose acknowledgements were lost.
                let fits = |executed| self.is_state_after(executed, &region, &received);
                assert!(
                    (succeeded..=REQUESTS).any(fits),
                    "not a prefix of the requests"
                );
            }
        }
        [&self.completions[..], &events].concat()
    }

    /// Checks the order, status and result of each completion. Returns how many came before the
    /// connection ended.
    fn check_completions(&self, bed: &Bed) -> usize {
        assert_eq!(self.completions.len(), REQUESTS);
        let mut failed = None;
        for (index, (event, request)) in self.completions.iter().zip(&self.requests).enumerate() {
            let Event::Initiator(event) = event else {
                panic!("{event:?}")
            };
            assert_eq!(event.user_ptr, index as u64);
            let expected = match failed {
                Some(_) => Status::Flushed,
                None if self.allowed.contains(&event.status) => event.status,
                None => request.refusal.unwrap_or(Status::Success),
            };
            assert_eq!(
                event.status, expected,
                "request {index}, {:?}",
                self.transport
            );
            if event.status == Status::Success {
                let result = &self.results[index];
                assert!(
                    bed.contents(&self.buffers[index], result.len()) == *result,
                    "{index}"
                );
            } else if self.transport != Transport::Ru {
                failed.get_or_insert(index);
            }
        }
        failed.unwrap_or(REQUESTS)
    }

    /// Checks that receives are used in order, each by a later request than the one before and with
    /// all of its data. Returns those requests.
    fn check_receives(&self, bed: &Bed, events: &[Event]) -> Vec<usize> {
        let start = if self.transport == Transport::Ud {
            40
        } else {
            0
        };
        let mut candidates = (0..REQUESTS).filter(|&index| {
            self.requests[index].takes_receive() && self.requests[index].refusal.is_none()
        });
        let events = events.iter().filter_map(|event| match event {
            Event::Target(event) if event.status == Status::Flushed => None,
            Event::Target(event) if event.status == Status::Success => Some(event),
            _ => panic!("{event:?}"),
        });
        let identify = |(position, event): (usize, &TargetEvent)| {
            assert_eq!(usize::from(event.buffer_id), position);
            let contents = bed.contents(&self.receives[position], event.mlength as usize);
            let is_it = |&index: &usize| {
                let request = &self.requests[index];
                let immediate =
                    (event.header_kind == HeaderKind::Imm32).then_some(event.header_data);
                immediate == (request.operation != Operation::Send).then_some(index as u64)
                    && contents.len() == start + request.data.len()
                    && (request.is_write() || contents[start..] == request.data)
            };
            candidates
                .find(is_it)
                .expect("a receive that no later request explains")
        };
        events.enumerate().map(identify).collect()
    }

    /// Whether the responder is as after exactly the first `executed` requests, and perhaps the
    /// first packets of a WRITE that follows.
    fn is_state_after(&self, executed: usize, region: &[u8], received: &[usize]) -> bool {
        let done = &self.requests[..executed];
        if self.transport != Transport::Ru && done.iter().any(|it| it.refusal.is_some()) {
            return false;
        }
        let takes = |&index: &usize| done[index].takes_receive() && done[index].refusal.is_none();
        let mut state = self.states[executed].clone();
        let next = self.requests.get(executed).filter(|it| it.is_write());
        let packets = next.iter().flat_map(|it| {
            (it.offset..)
                .step_by(self.mtu)
                .zip(it.data.chunks(self.mtu))
        });
        (0..executed).filter(takes).eq(received.iter().copied())
            && (state == region || { packets }.any(|(offset, data)| {
                state[offset..][..data.len()].copy_from_slice(data);
                state == region
            }))
    }

    /// Checks that each byte of the region is zero, or is one that some WRITE had for that place.
    fn check_unreliable_writes(&self, region: &[u8]) {
        for (at, byte) in region.iter().enumerate().filter(|(_, &byte)| byte != 0) {
            let mut writes = self
                .requests
                .iter()
                .filter(|it| it.is_write() && it.offset <= at);
            assert!(
                writes.any(|it| it.data.get(at - it.offset) == Some(byte)),
                "byte {at}"
            );
        }
    }
}
