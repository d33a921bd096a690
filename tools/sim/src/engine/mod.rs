// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The thread that polls the fabric, and the way in for all other threads.
//!
//! It spins while there is work and a core to spare, naps between polls while it shares one or work
//! has paused, and sleeps once every doorbell page does.

mod crowd;
mod host;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::fabric::Fabric;
use crowd::Crowd;

/// How long the thread spins after the last work, with a core to itself and without.
const SPIN: u64 = 300_000;
const CROWDED_SPIN: u64 = 2_000;
/// A shorter nap ends before the core has been given up.
const MIN_NAP: u64 = 12_000;
const MAX_NAP: u64 = 200_000;

struct Shared {
    fabric: Mutex<Fabric>,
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
        let shared = Shared {
            fabric: Mutex::new(fabric),
            wake: Condvar::new(),
            waiting: AtomicUsize::new(0),
            start: Instant::now(),
        };
        let engine = Self(Arc::new(shared));
        let polling = engine.clone();
        thread::spawn(move || polling.run());
        engine
    }

    /// Calls `operation` with the fabric and the time.
    pub fn with<R>(&self, operation: impl FnOnce(&mut Fabric, u64) -> R) -> R {
        self.0.waiting.fetch_add(1, Ordering::Relaxed);
        let mut fabric = self.lock();
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
        let result = operation(&mut fabric, self.now());
        let has_work = fabric.is_polling() || fabric.deadline().is_some();
        drop(fabric);
        if has_work {
            self.0.wake.notify_one();
        }
        result
    }

    /// Writes 32 bits of a NIC's BAR0.
    pub fn write_register(&self, nic: usize, offset: usize, value: u32) {
        self.with(|fabric, now| fabric.write_register(nic, offset, value, now));
    }

    fn lock(&self) -> MutexGuard<Fabric> {
        self.0.fabric.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> u64 {
        self.0.start.elapsed().as_nanos() as u64
    }

    fn run(&self) {
        host::ask_for_prompt_wakeups();
        let mut crowd = Crowd::new();
        let mut last_work = 0;
        let mut fabric = self.lock();
        loop {
            let now = self.now();
            if let Some(crowded) = crowd.update(now) {
                fabric.set_crowded(crowded);
            }
            let worked = fabric.poll(now);
            if worked {
                last_work = now;
            }
            let idle = now - last_work;
            let spin = if crowd.is_crowded() {
                CROWDED_SPIN
            } else {
                SPIN
            };
            let wanted = self.0.waiting.load(Ordering::Relaxed) > 0;
            if !wanted && (worked || (idle < spin && fabric.is_polling())) {
                continue;
            }

            // The longer the pause has been, the less a late start adds to it.
            let nap = fabric
                .is_polling()
                .then(|| (idle / 8).clamp(MIN_NAP, MAX_NAP));
            let due = fabric
                .deadline()
                .map(|due| due.saturating_sub(now).max(MIN_NAP));
            fabric = match nap.into_iter().chain(due).min().map(Duration::from_nanos) {
                Some(time) => {
                    self.0
                        .wake
                        .wait_timeout(fabric, time)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => self
                    .0
                    .wake
                    .wait(fabric)
                    .unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
