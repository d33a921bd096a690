// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The thread that polls the fabric, and the lock through which other threads use the fabric.
//!
//! The thread spins while there is work and a core to spare. It sleeps briefly between polls when
//! the host is oversubscribed or work has paused, and blocks once every doorbell page is asleep. A
//! vCPU that writes to `YIELD` is parked: its write is not answered until it has an event to read.

mod load;
mod nap;
mod sched;
mod spin;
mod timers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::fabric::Fabric;
use crate::hosts::Transport;
use crate::memory::CopyThread;
use crate::nic::POLL_TIME;
use crate::proto::regs;
use load::LoadMonitor;
use nap::Nap;
use spin::Spin;
use timers::SleepTimers;

/// How long the thread spins after the last work when it has a core to itself, in nanoseconds.
const SPIN: u64 = 300_000;
/// How long it spins when the vCPUs outnumber the cores.
const OVERSUBSCRIBED_SPIN: u64 = 2_000;
/// The longest sleep between polls.
const MAX_SLEEP: u64 = 200_000;
/// The same while only another host can bring work. A transport cannot wake the thread.
const MAX_IDLE_SLEEP: u64 = 8_000_000;
/// The longest that a vCPU is parked. It may have other things to do than wait for an event.
const MAX_PARK: Duration = Duration::from_micros(500);

/// A vCPU that wrote to `YIELD`, and waits until its resource group has an event or time is up.
struct ParkedVcpu {
    nic: usize,
    group: u32,
    until: u64,
    /// The thread that holds back the reply to the vCPU's write.
    thread: Thread,
}

/// What the engine's lock protects.
struct State {
    fabric: Fabric,
    parked: Vec<ParkedVcpu>,
}

impl State {
    /// Unparks the vCPUs that have an event to read, and forgets those that have timed out.
    fn unpark_ready_vcpus(&mut self, now: u64) {
        self.parked.retain(|parked| {
            if parked.until <= now {
                return false;
            }
            let waiting = self.fabric.has_read_all_events(parked.nic, parked.group);
            if !waiting {
                parked.thread.unpark();
            }
            waiting
        });
    }
}

/// What the polling thread shares with the threads that serve sockets.
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    /// The threads that want the lock, which the polling thread would otherwise keep.
    lock_waiters: AtomicUsize,
    start: Instant,
}

/// A fabric, and the lock through which its polling thread and the others use it.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

impl Engine {
    /// Creates the engine of `fabric`. One thread must then call [`Engine::run`].
    pub fn new(fabric: Fabric) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(State {
                fabric,
                parked: Vec::new(),
            }),
            wake: Condvar::new(),
            lock_waiters: AtomicUsize::new(0),
            start: Instant::now(),
        }))
    }

    /// Locks the fabric, and calls `operation` with it and the current time.
    pub fn with<R>(&self, operation: impl FnOnce(&mut Fabric, u64) -> R) -> R {
        self.with_state(|state, now| operation(&mut state.fabric, now))
    }

    /// Locks the fabric, and calls `operation` with it. As that changes nothing, it wakes nobody.
    pub fn read<R>(&self, operation: impl FnOnce(&Fabric) -> R) -> R {
        operation(&self.lock_and_set_time().0.fabric)
    }

    /// Writes 32 bits of a NIC's BAR0. A write to `YIELD` blocks the caller until that resource
    /// group has an unread event, or for `MAX_PARK`.
    pub fn write_register(&self, nic: usize, offset: usize, value: u32) {
        let park = self.with_state(|state, now| {
            state.fabric.write_register(nic, offset, value, now);
            let park = offset == regs::YIELD && state.fabric.has_read_all_events(nic, value);
            if park {
                let until = now + MAX_PARK.as_nanos() as u64;
                state.parked.push(ParkedVcpu {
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

    /// Calls `operation` under the lock, with the clock set. Then wakes the vCPUs that have an
    /// event, and the polling thread if it has new work.
    fn with_state<R>(&self, operation: impl FnOnce(&mut State, u64) -> R) -> R {
        let (mut state, now) = self.lock_and_set_time();
        let was_polling = state.fabric.is_polling();
        let result = operation(&mut state, now);
        state.unpark_ready_vcpus(now);
        // A thread that is polling comes back by itself.
        let wake = !was_polling && (state.fabric.is_polling() || state.fabric.deadline().is_some());
        let wake = wake || state.fabric.exchange_deadline() == Some(0);
        drop(state);
        if wake {
            self.0.wake.notify_one();
        }
        result
    }

    /// Gets the lock from the polling thread, and sets the fabric's clock. Also returns the time.
    fn lock_and_set_time(&self) -> (MutexGuard<State>, u64) {
        self.0.lock_waiters.fetch_add(1, Ordering::Relaxed);
        let mut state = self.lock();
        self.0.lock_waiters.fetch_sub(1, Ordering::Relaxed);
        let now = self.now();
        state.fabric.set_time(now);
        (state, now)
    }

    fn lock(&self) -> MutexGuard<State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the model's time: the nanoseconds since the engine started.
    fn now(&self) -> u64 {
        self.0.start.elapsed().as_nanos() as u64
    }

    /// The polling thread's loop: polls the fabric, then spins, sleeps or blocks. A fabric that has
    /// been distributed needs a `transport`. Returns only if another host is at fault, and says how.
    pub fn run(&self, mut transport: Option<Box<dyn Transport>>) -> String {
        sched::reduce_wakeup_latency();
        let mut monitor = LoadMonitor::new();
        let mut nap = Nap::new();
        // Without them, its sleeps only cost more.
        let mut timers = SleepTimers::new().ok();
        // Without it, this thread does all the copying.
        let copy_thread = CopyThread::start().ok();
        let mut spin = Spin::default();
        let (mut last_work, mut woke) = (0, 0);
        let mut state = self.lock();
        loop {
            let now = self.now();
            // The load matters only to a thread that may spin, and a sample costs more than a poll.
            if monitor.is_due(now) && (now - last_work < POLL_TIME || state.fabric.is_polling()) {
                if let Some(oversubscribed) = monitor.sample(now, state.parked.len()) {
                    state.fabric.set_oversubscribed(oversubscribed);
                }
                nap.sample(sched::cpu_time(), monitor.model_oversubscribed());
                if let Some(copy_thread) = &copy_thread {
                    copy_thread.set_enabled(monitor.has_spare_core());
                }
            }
            let mut worked = state.fabric.poll(now);
            if let Some(transport) = &mut transport {
                match state.fabric.exchange(&mut **transport) {
                    Ok(exchanged) => worked |= exchanged,
                    Err(error) => return error,
                }
            }
            if worked {
                last_work = now;
            }
            state.unpark_ready_vcpus(now);
            let longest = match &transport {
                _ if state.fabric.is_polling() => Some(MAX_SLEEP),
                Some(transport) if transport.is_busy() => Some(MAX_SLEEP),
                Some(_) => Some(MAX_IDLE_SLEEP),
                None => None,
            };
            let (idle, polling) = (now - last_work, longest.is_some());
            let spins = if monitor.guests_oversubscribed() {
                idle < OVERSUBSCRIBED_SPIN
            } else if monitor.model_oversubscribed() {
                spin.goes_on(now, worked)
            } else {
                idle < SPIN
            };
            let lock_wanted = self.0.lock_waiters.load(Ordering::Relaxed) > 0;
            if !lock_wanted && (worked || (spins && polling)) {
                continue;
            }
            spin.stop();

            // Sleep for an eighth of the idle time, which keeps the added latency in proportion.
            let shortest = nap.begin();
            let sleep = longest.map(|longest| (idle / 8).clamp(shortest, longest));
            let due = state
                .fabric
                .deadline()
                .map(|due| due.saturating_sub(now).max(shortest));
            let time = sleep.into_iter().chain(due).min();
            // Nobody needs to wake a thread that polls doorbells, but for another host's sake. Among
            // vCPUs that yield, it would miss half its periods.
            let is_regular = polling && transport.is_none() && !monitor.guests_oversubscribed();
            let period = nap.period().filter(|_| is_regular);
            if let (Some(period), Some(time), Some(timers)) = (period, time, &mut timers) {
                drop(state);
                let now = self.now();
                // A sleep that fails is only a short one.
                let _ = timers.sleep(now, period.max(time), time, now - woke);
                woke = self.now();
                state = self.lock();
                continue;
            }
            let wake = &self.0.wake;
            state = match time.map(Duration::from_nanos) {
                Some(time) => {
                    wake.wait_timeout(state, time)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => wake.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
            woke = self.now();
        }
    }
}
