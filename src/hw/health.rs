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
pub(crate) trait DeviceListener: Send + Sync {
    /// The port's state has changed other than at the driver's request.
    fn port_changed(&self) {}

    /// The device has died. This is called once.
    fn fatal_error(&self) {}
}

#[pin_data]
pub(super) struct HealthState {
    /// Held while they are called.
    #[pin]
    listeners: Mutex<RBTree<u32, Arc<dyn DeviceListener>>>,
    corrupt: Atomic<bool>,
    fatal_reported: Atomic<bool>,
    flush_requested: Atomic<bool>,
}

impl HealthState {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            listeners <- new_mutex!(RBTree::new()),
            corrupt: Atomic::new(false),
            fatal_reported: Atomic::new(false),
            flush_requested: Atomic::new(false),
        })
    }
}

/// Keeps a [`DeviceListener`] informed. Once this is dropped, the watcher is not called.
pub(crate) struct DeviceSubscription {
    nic: Arc<Nic>,
    id: u32,
}

impl Drop for DeviceSubscription {
    fn drop(&mut self) {
        let _watcher = self.nic.health.listeners.lock().remove(&self.id);
    }
}

impl Nic {
    /// Informs `listener` for as long as the result is kept.
    pub(crate) fn subscribe(
        nic: &Arc<Self>,
        listener: Arc<dyn DeviceListener>,
    ) -> Result<DeviceSubscription> {
        let id = nic.notifications.new_cookie();
        let mut listeners = nic.health.listeners.lock();
        listeners.try_create_and_insert(id, listener, GFP_KERNEL)?;
        let nic = nic.clone();
        Ok(DeviceSubscription { nic, id })
    }

    /// Whether the device is dead and everybody has been told.
    pub(crate) fn is_fatal_reported(&self) -> bool {
        self.health.fatal_reported.load(Acquire)
    }

    /// Has the next health check stop a device that wrote nonsense. Works in any context.
    pub(crate) fn report_corruption(&self) {
        self.health.corrupt.store(true, Release);
    }

    /// Has the next health check answer a doorbell of a dead device. Works in any context.
    pub(super) fn request_flush(&self) {
        self.health.flush_requested.store(true, Release);
    }

    pub(super) fn report_port_change(&self) {
        for listener in self.health.listeners.lock().values() {
            listener.port_changed();
        }
    }
}

/// Finds a dead device, and makes up for interrupts that were lost or that it cannot raise.
pub(super) struct HealthCheck(pub(super) Arc<Nic>);

impl Task for HealthCheck {
    fn period_ms(&self) -> u32 {
        // A dead device is about to be removed, and its consumers wait for their queues to drain.
        match self.0.is_dead() {
            true => 10,
            false => 500,
        }
    }

    fn run(&self) {
        let nic = &self.0;
        if nic.health.corrupt.load(Acquire) {
            nic.fail(format_args!("a queue is corrupt"));
        }
        if !nic.is_dead() && !nic.function.is_running() {
            let why = match nic.function.is_present() {
                true => "it reports a fatal error",
                false => "it does not answer",
            };
            nic.fail(format_args!("{why}"));
        }
        if !nic.is_dead() {
            for vector in 0..VECTORS {
                nic.process_notifications(vector);
            }
        }
        if nic.is_dead() && !nic.is_fatal_reported() {
            for listener in nic.health.listeners.lock().values() {
                listener.fatal_error();
            }
            nic.notifications
                .for_each_eq_listener(|listener| listener.notify(NotificationKind::Completion));
            nic.health.fatal_reported.store(true, Release);
        }
        if nic.health.flush_requested.xchg(false, Full) {
            nic.notifications
                .for_each_eq_listener(|listener| listener.flush_requested());
        }
    }
}
