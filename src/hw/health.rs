// SPDX-License-Identifier: GPL-2.0

//! The periodic health check, and the events that concern the whole device.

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

/// Callbacks for events of the whole device. They run in process context, and may submit admin
/// commands.
pub(crate) trait DeviceListener: Send + Sync {
    /// Called when the port's state has changed other than at the driver's request.
    fn port_changed(&self) {}

    /// Called once, after the device has failed and been stopped.
    fn fatal_error(&self) {}
}

/// What a [`Nic`] keeps for its [`HealthCheck`]: whom to notify, and what is left to do.
#[pin_data]
pub(super) struct HealthState {
    /// The lock is held while they are called.
    #[pin]
    listeners: Mutex<RBTree<u32, Arc<dyn DeviceListener>>>,
    /// The device has written invalid data to a queue, and must be stopped.
    corrupt: Atomic<bool>,
    /// Every listener has been told that the device is dead.
    fatal_reported: Atomic<bool>,
    /// A request has been posted to the dead device, and must be completed with a flush error.
    flush_requested: Atomic<bool>,
    /// The port's state may have changed since [`Nic::take_port_change`].
    pub(super) port_changed: Atomic<bool>,
}

impl HealthState {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            listeners <- new_mutex!(RBTree::new()),
            corrupt: Atomic::new(false),
            fatal_reported: Atomic::new(false),
            flush_requested: Atomic::new(false),
            port_changed: Atomic::new(false),
        })
    }
}

/// Keeps a [`DeviceListener`] subscribed. Once this is dropped, the listener is not called again.
pub(crate) struct DeviceSubscription {
    nic: Arc<Nic>,
    id: u32,
}

impl Drop for DeviceSubscription {
    fn drop(&mut self) {
        let _listener = self.nic.health.listeners.lock().remove(&self.id);
    }
}

impl Nic {
    /// Sends the device's events to `listener` until the result is dropped.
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

    /// Returns whether the device is dead and every listener has been told, so that recovery can
    /// begin.
    pub(crate) fn is_fatal_reported(&self) -> bool {
        self.health.fatal_reported.load(Acquire)
    }

    /// Asks the next health check to stop the device, which has written invalid data to a queue.
    /// Works in any context.
    pub(crate) fn report_corruption(&self) {
        self.health.corrupt.store(true, Release);
    }

    /// Asks the next health check to wake the readers of all event queues, so that they flush what
    /// was posted after the device died. Works in any context.
    pub(super) fn request_flush(&self) {
        self.health.flush_requested.store(true, Release);
    }

    /// Returns whether the port's state may have changed since the last call, also at the driver's
    /// own request.
    pub(crate) fn take_port_change(&self) -> bool {
        self.health.port_changed.xchg(false, Full)
    }

    /// Tells every [`DeviceListener`] that the port's state has changed.
    pub(super) fn report_port_change(&self) {
        self.health.port_changed.store(true, Release);
        for listener in self.health.listeners.lock().values() {
            listener.port_changed();
        }
    }
}

/// The periodic task that detects a failed device, stops it and tells the listeners.
///
/// It also processes the notification queues, in case an interrupt was lost.
pub(super) struct HealthCheck(pub(super) Arc<Nic>);

impl Task for HealthCheck {
    fn period_ms(&self) -> u32 {
        // Run often once the device is dead: its removal waits for consumers to drain their queues,
        // and they wait for this task to wake them.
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
