// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Random corruption of the events and admin replies that a NIC gives its driver.
//!
//! Only the reports are false. The NIC does what it was asked, and touches no other memory.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use crate::proto::admin::{AdminStatus, Body, Opcode};
use crate::proto::code::{HeaderKind, ReturnCode, Status};
use crate::proto::event::{Event, EventType, InitiatorEvent, TargetEvent};
use crate::proto::notify::NotificationKind;
use crate::proto::ring::Slot;

/// Which of a NIC's reports the fuzzer corrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum FuzzTarget {
    /// The events on the kernel's queues, and the notifications about its QPs
    Events,
    /// The replies to admin commands
    Replies,
}

/// A seeded random generator that corrupts events and admin replies, to test the driver's checks.
pub struct Fuzzer {
    seed: u64,
    drawn: u64,
    one_in: u32,
}

impl Fuzzer {
    /// Creates a fuzzer that corrupts one event or admin reply in `one_in`, on average.
    pub fn new(seed: u64, one_in: u32) -> Self {
        Self {
            seed,
            drawn: 0,
            one_in: one_in.max(1),
        }
    }

    /// Returns the next random number.
    fn random(&mut self) -> u64 {
        self.drawn += 1;
        BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, self.drawn))
    }

    /// Returns a random number below `limit`.
    fn random_below(&mut self, limit: u64) -> u64 {
        self.random() % limit
    }

    /// Chooses whether to corrupt the next event or admin reply.
    pub(super) fn should_corrupt(&mut self) -> bool {
        self.random_below(self.one_in.into()) == 0
    }

    /// Returns a random valid code of an enum.
    fn random_code<T>(&mut self, from_raw: fn(u8) -> Option<T>) -> T {
        loop {
            if let Some(code) = from_raw(self.random_below(64) as u8) {
                return code;
            }
        }
    }

    /// Returns a number near `old`, near a limit, or any at all.
    fn mutate_number(&mut self, old: impl Into<u64>) -> u64 {
        let old = old.into();
        match self.random_below(6) {
            0 => old.wrapping_add(1),
            1 => old.wrapping_sub(1),
            2 => self.random_below(64),
            3 => 1 << self.random_below(33),
            4 => u64::MAX,
            _ => self.random(),
        }
    }

    /// Inverts one random bit of `words`.
    fn flip_bit(&mut self, words: &mut [u64]) {
        let bit = self.random_below(64 * words.len() as u64);
        words[bit as usize / 64] ^= 1 << (bit % 64);
    }

    /// Returns an event with up to three of its fields or bits changed. It stays valid, since a
    /// driver cannot tell a slot that is not from a request that is still under way.
    pub fn corrupt_event(&mut self, mut slot: Slot) -> Slot {
        for _ in 0..=self.random_below(3) {
            match Event::decode(&slot).filter(|_| self.random_below(4) != 0) {
                Some(Event::Initiator(event)) => {
                    slot = self.corrupt_initiator_event(event).encode()
                }
                Some(Event::Target(event)) => slot = self.corrupt_target_event(event).encode(),
                _ => self.flip_bit(&mut slot),
            }
        }
        let [.., last] = &mut slot;
        *last |= u64::from(!Event::is_valid(*last)) << 56;
        slot
    }

    /// Changes one field of a transmit command's event.
    fn corrupt_initiator_event(&mut self, mut event: InitiatorEvent) -> Event {
        match self.random_below(7) {
            0 => event.user_ptr = self.mutate_number(event.user_ptr),
            1 => event.mlength = self.mutate_number(event.mlength) as u32,
            2 => event.event_type = self.random_code(EventType::from_raw),
            3 => event.pte = self.mutate_number(event.pte) as u16,
            4 => event.endpoint = self.mutate_number(event.endpoint) as u32,
            5 => event.status = self.random_code(Status::from_raw),
            _ => (event.status, event.return_code) = self.random_result(),
        }
        Event::Initiator(event)
    }

    /// Changes one field of a receive's event, or two that belong together.
    fn corrupt_target_event(&mut self, mut event: TargetEvent) -> Event {
        match self.random_below(13) {
            0 => event.buffer_id = self.mutate_number(event.buffer_id) as u16,
            1 => event.mlength = self.mutate_number(event.mlength) as u32,
            // Both lengths, so that they still agree.
            2 | 3 => {
                let header = event.mlength.wrapping_sub(event.rlength);
                event.mlength = self.mutate_number(event.mlength) as u32;
                event.rlength = event.mlength.wrapping_sub(header);
            }
            4 | 5 => {
                (event.rdma, event.header_kind) = (true, self.random_code(HeaderKind::from_raw))
            }
            6 => event.header_kind = self.random_code(HeaderKind::from_raw),
            7 => event.grh = !event.grh,
            8 => event.pkey_index = self.mutate_number(event.pkey_index) as u8,
            9 => event.initiator = self.mutate_number(event.initiator) as u32,
            10 => event.pte = self.mutate_number(event.pte) as u16,
            11 => event.endpoint = self.mutate_number(event.endpoint) as u32,
            _ => (event.status, event.return_code) = self.random_result(),
        }
        Event::Target(event)
    }

    /// Returns a random status and return code, which need not agree.
    fn random_result(&mut self) -> (Status, ReturnCode) {
        (
            self.random_code(Status::from_raw),
            self.random_code(ReturnCode::from_raw),
        )
    }

    /// Chooses whether to post an event twice instead of changing it.
    pub(super) fn should_repeat(&mut self) -> bool {
        self.random_below(8) == 0
    }

    /// Returns a random kind of notification.
    pub(super) fn random_notification(&mut self) -> NotificationKind {
        self.random_code(NotificationKind::from_raw)
    }

    /// Returns a random admin status other than `Ok`.
    pub(super) fn random_error(&mut self) -> AdminStatus {
        self.random_code(|raw| {
            AdminStatus::from_raw(raw).filter(|&status| status != AdminStatus::Ok)
        })
    }

    /// Changes 32 bits or a byte of a reply, where its fields are.
    pub(super) fn corrupt_reply(&mut self, opcode: Opcode, body: &mut Body) {
        let words = match opcode {
            Opcode::PteQuery | Opcode::PortQuery => 2,
            Opcode::QueryDevice => 7,
            _ => body.len() as u64,
        };
        let word = &mut body[self.random_below(words) as usize];
        let width = [8, 32][self.random_below(2) as usize];
        let (shift, mask) = (width * self.random_below(64 / width), (1 << width) - 1);
        let new = self.mutate_number((*word >> shift) & mask) & mask;
        *word = (*word & !(mask << shift)) | (new << shift);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::admin::Transport;
    use crate::proto::command::GRH_SIZE;
    use crate::proto::key::Vni;
    use crate::proto::port::PKEYS;
    use crate::proto::validate::PostedReceive;

    /// Gives corrupted events to the driver's validation, and checks that those it accepts are
    /// harmless.
    fn fuzz_receives(rounds: u32) {
        const SIZE: u32 = 296;
        let vni = Vni::MIN;
        for (transport, header) in [(Transport::Gsi, GRH_SIZE), (Transport::Rc, 0)] {
            let posted = PostedReceive {
                pte: 5,
                vni,
                transport,
                size: SIZE.into(),
            };
            let slot = Event::Target(TargetEvent {
                pte: 5,
                auto_unlinked: true,
                vni: vni.get(),
                match_bits: vni.get().into(),
                mlength: SIZE,
                rlength: SIZE - header,
                ..TargetEvent::default()
            })
            .encode();
            let (mut fuzzer, mut admitted) = (Fuzzer::new(rounds.into(), 1), 0);
            for _ in 0..rounds {
                let corrupted = fuzzer.corrupt_event(slot);
                assert!(Event::is_valid(corrupted[7]));
                match Event::decode(&corrupted) {
                    Some(Event::Target(event)) if posted.admits(&event) => {
                        admitted += 1;
                        let usable = (header..=SIZE).contains(&posted.length(&event))
                            && usize::from(event.pkey_index) < PKEYS;
                        assert!(usable || event.status != Status::Success, "{event:?}");
                    }
                    _ => {}
                }
            }
            // Both outcomes must be common, or the run has shown nothing.
            assert!((rounds / 10..rounds / 2).contains(&admitted), "{admitted}");
        }
    }

    #[test]
    fn no_corrupted_event_misleads_a_consumer() {
        fuzz_receives(20_000);
    }

    #[test]
    #[ignore = "long"]
    fn no_corrupted_event_misleads_a_consumer_at_length() {
        fuzz_receives(10_000_000);
    }
}
