// SPDX-License-Identifier: GPL-2.0

//! The health check, and the news that concerns the whole device.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Mutex,
    },
};

use super::Nic;
use crate::os::periodic::Task;
use crate::proto::{notify::NotificationKind, regs::VECTORS};

/// Told of what happens to a device, in process context. It may submit commands.
pub(crate) trait Watcher: Send + Sync {
    /// The port's state has changed other than at the driver's request.
    fn port_changed(&self) {}

    /// The device has died. This is called once.
    fn died(&self) {}
}

#[pin_data]
pub(super) struct Watchers {
    /// Held while they are called.
    #[pin]
    list: Mutex<RBTree<u32, Arc<dyn Watcher>>>,
    corrupt: Atomic<bool>,
    death_reported: Atomic<bool>,
    rung_in_vain: Atomic<bool>,
}

impl Watchers {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            list <- new_mutex!(RBTree::new()),
            corrupt: Atomic::new(false),
            death_reported: Atomic::new(false),
            rung_in_vain: Atomic::new(false),
        })
    }
}

/// Keeps a [`Watcher`] informed. Once this is dropped, the watcher is not called.
pub(crate) struct Watch {
    nic: Arc<Nic>,
    id: u32,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _watcher = self.nic.watchers.list.lock().remove(&self.id);
    }
}

impl Nic {
    /// Informs `watcher` for as long as the result is kept.
    pub(crate) fn watch(nic: &Arc<Self>, watcher: Arc<dyn Watcher>) -> Result<Watch> {
        let id = nic.notifications.new_cookie();
        let mut list = nic.watchers.list.lock();
        list.try_create_and_insert(id, watcher, GFP_KERNEL)?;
        let nic = nic.clone();
        Ok(Watch { nic, id })
    }

    /// Whether the device is dead and everybody has been told.
    pub(crate) fn is_mourned(&self) -> bool {
        self.watchers.death_reported.load(Acquire)
    }

    /// Has the next health check stop a device that wrote nonsense. Works in any context.
    pub(crate) fn report_corruption(&self) {
        self.watchers.corrupt.store(true, Release);
    }

    /// Has the next health check answer a doorbell of a dead device. Works in any context.
    pub(super) fn report_vain_ring(&self) {
        self.watchers.rung_in_vain.store(true, Release);
    }

    pub(super) fn report_port_change(&self) {
        for watcher in self.watchers.list.lock().values() {
            watcher.port_changed();
        }
    }
}

/// Finds a dead device, and makes up for interrupts that were lost or that it cannot raise.
pub(super) struct Health(pub(super) Arc<Nic>);

impl Task for Health {
    fn period_ms(&self) -> u32 {
        // A dead device is about to be removed, and its consumers wait for their queues to drain.
        match self.0.is_dead() {
            true => 10,
            false => 500,
        }
    }

    fn run(&self) {
        let nic = &self.0;
        if nic.watchers.corrupt.load(Acquire) {
            nic.kill(format_args!("a queue is corrupt"));
        }
        if !nic.is_dead() && !nic.function.is_running() {
            let why = match nic.function.is_present() {
                true => "it reports a fatal error",
                false => "it does not answer",
            };
            nic.kill(format_args!("{why}"));
        }
        if !nic.is_dead() {
            for vector in 0..VECTORS {
                nic.take_notifications(vector);
            }
        }
        if nic.is_dead() && !nic.is_mourned() {
            for watcher in nic.watchers.list.lock().values() {
                watcher.died();
            }
            nic.notifications
                .each_event_queue(|listener| listener.notify(NotificationKind::Completion));
            nic.watchers.death_reported.store(true, Release);
        }
        if nic.watchers.rung_in_vain.xchg(false, Full) {
            nic.notifications
                .each_event_queue(|listener| listener.rung_in_vain());
        }
    }
}
