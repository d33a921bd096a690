// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The thread that polls the fabric, and the way in for all other threads.
//!
//! It spins while there is work and a core to spare, naps between polls while it shares one or work
//! has paused, and sleeps once every doorbell page does. A vCPU that yields is parked, by not
//! answering its write until it has an event to read.

mod crowd;
mod host;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::fabric::Fabric;
use crate::proto::regs;
use crowd::Crowd;

/// How long the thread spins after the last work, with a core to itself and without.
const SPIN: u64 = 300_000;
const SHARED_SPIN: u64 = 2_000;
/// A shorter nap ends before the core has been given up.
const MIN_NAP: u64 = 12_000;
const MAX_NAP: u64 = 200_000;
/// The longest that a vCPU is parked. It may have other things to do than wait for an event.
const MAX_PARK: Duration = Duration::from_micros(500);

/// The thread that serves a parked vCPU.
struct Parked {
    nic: usize,
    group: u32,
    until: u64,
    thread: Thread,
}

struct State {
    fabric: Fabric,
    parked: Vec<Parked>,
}

impl State {
    /// Lets go of the vCPUs that have an event, and forgets those that have gone on by themselves.
    fn release(&mut self, now: u64) {
        self.parked.retain(|parked| {
            if parked.until <= now {
                return false;
            }
            let waiting = self.fabric.is_waiting(parked.nic, parked.group);
            if !waiting {
                parked.thread.unpark();
            }
            waiting
        });
    }
}

struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    /// The threads that want the lock, which the polling thread would otherwise keep.
    waiting: AtomicUsize,
    start: Instant,
}

/// A fabric with its polling thread, which lasts as long as the process.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

impl Engine {
    /// Starts the thread.
    pub fn start(fabric: Fabric) -> Self {
        let engine = Self(Arc::new(Shared {
            state: Mutex::new(State {
                fabric,
                parked: Vec::new(),
            }),
            wake: Condvar::new(),
            waiting: AtomicUsize::new(0),
            start: Instant::now(),
        }));
        let polling = engine.clone();
        thread::spawn(move || polling.run());
        engine
    }

    /// Calls `operation` with the fabric and the time.
    pub fn with<R>(&self, operation: impl FnOnce(&mut Fabric, u64) -> R) -> R {
        self.enter(|state, now| operation(&mut state.fabric, now))
    }

    /// Writes 32 bits of a NIC's BAR0.
    pub fn write_register(&self, nic: usize, offset: usize, value: u32) {
        let park = self.enter(|state, now| {
            state.fabric.write_register(nic, offset, value, now);
            let park = offset == regs::YIELD && state.fabric.is_waiting(nic, value);
            if park {
                let until = now + MAX_PARK.as_nanos() as u64;
                state.parked.push(Parked {
                    nic,
                    group: value,
                    until,
                    thread: thread::current(),
                });
            }
            park
        });
        if park {
            thread::park_timeout(MAX_PARK);
        }
    }

    fn enter<R>(&self, operation: impl FnOnce(&mut State, u64) -> R) -> R {
        self.0.waiting.fetch_add(1, Ordering::Relaxed);
        let mut state = self.lock();
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
        let was_polling = state.fabric.is_polling();
        let now = self.now();
        state.fabric.set_time(now);
        let result = operation(&mut state, now);
        state.release(now);
        // A thread that is polling comes back by itself.
        let wake = !was_polling && (state.fabric.is_polling() || state.fabric.deadline().is_some());
        drop(state);
        if wake {
            self.0.wake.notify_one();
        }
        result
    }

    fn lock(&self) -> MutexGuard<State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> u64 {
        self.0.start.elapsed().as_nanos() as u64
    }

    fn run(&self) {
        host::ask_for_prompt_wakeups();
        let mut crowd = Crowd::new();
        let mut last_work = 0;
        let mut state = self.lock();
        loop {
            let now = self.now();
            if let Some(crowded) = crowd.update(now, state.parked.len()) {
                state.fabric.set_crowded(crowded);
            }
            let worked = state.fabric.poll(now);
            if worked {
                last_work = now;
            }
            state.release(now);
            let (idle, polling) = (now - last_work, state.fabric.is_polling());
            let spin = if crowd.model_shares() {
                SHARED_SPIN
            } else {
                SPIN
            };
            let wanted = self.0.waiting.load(Ordering::Relaxed) > 0;
            if !wanted && (worked || (idle < spin && polling)) {
                continue;
            }

            // The longer the pause has been, the less a late start adds to it.
            let nap = polling.then(|| (idle / 8).clamp(MIN_NAP, MAX_NAP));
            let due = state
                .fabric
                .deadline()
                .map(|due| due.saturating_sub(now).max(MIN_NAP));
            let wake = &self.0.wake;
            state = match nap.into_iter().chain(due).min().map(Duration::from_nanos) {
                Some(time) => {
                    wake.wait_timeout(state, time)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => wake.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
