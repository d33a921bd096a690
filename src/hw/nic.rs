// SPDX-License-Identifier: GPL-2.0

//! One life of the device: starting it, commanding it and stopping it.

use core::fmt;

use kernel::{
    device::{Bound, Device},
    irq::{IrqReturn, ThreadedHandler, ThreadedIrqReturn},
    new_mutex, pci,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc, Mutex, SetOnce,
    },
};

use super::admin::{self, AdminQueue};
use super::health::{Health, Watchers};
use super::index::Pools;
use super::notify::{Notifications, EVENT_VECTOR};
use super::Function;
use crate::os::{irq::Vectors, periodic::Periodic, DmaMemory};
use crate::proto::admin::{Body, DeviceInfo, Opcode, QueryCounters, QueryDevice, Request};
use crate::proto::{counter::Counter, layout::Layout, regs::VECTORS, validate::Reply};

/// What the device says of itself.
struct Identity {
    info: DeviceInfo,
    completion_vectors: u8,
}

/// The device, from a reset to its death.
#[pin_data]
pub(crate) struct Nic {
    pub(super) function: Arc<Function>,
    version: u32,
    identity: SetOnce<Identity>,
    /// Set, under the admin queue's lock, once the device can no longer reach memory.
    dead: Atomic<bool>,
    #[pin]
    admin: Mutex<AdminQueue>,
    #[pin]
    counters: Mutex<DmaMemory>,
    #[pin]
    pub(super) pools: Mutex<Pools>,
    #[pin]
    pub(super) notifications: Notifications,
    #[pin]
    pub(super) watchers: Watchers,
}

impl Nic {
    fn new(function: &Arc<Function>, version: u32) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            admin <- new_mutex!(AdminQueue::new(function)?),
            counters <- new_mutex!(function.allocate(Counter::COUNT * size_of::<u64>())?),
            pools <- new_mutex!(Pools::default()),
            notifications <- Notifications::new(function),
            watchers <- Watchers::new(),
            function: function.clone(),
            version,
            identity: SetOnce::new(),
            dead: Atomic::new(false),
        })
    }

    /// Returns the device, for messages.
    pub(crate) fn device(&self) -> &Device {
        self.function.device()
    }

    /// Returns the interface version, `major << 16 | minor`.
    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    /// Returns the device's identity and limits.
    pub(crate) fn info(&self) -> DeviceInfo {
        self.identity.as_ref().map(|id| id.info).unwrap_or_default()
    }

    /// Returns the number of vectors that event queues can choose from.
    pub(crate) fn completion_vectors(&self) -> u8 {
        self.identity.as_ref().map_or(0, |id| id.completion_vectors)
    }

    /// Whether the device has been stopped for good, and so touches no memory.
    pub(crate) fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Executes an admin command. A device that does not answer it properly dies, giving `EIO`.
    pub(crate) fn submit<R: Request>(&self, request: &R) -> Result<R::Reply> {
        self.submit_expecting(request, |_| true)
    }

    /// As [`Self::submit`], where only a reply that is `expected` is a proper one.
    pub(super) fn submit_expecting<R: Request>(
        &self,
        request: &R,
        expected: impl FnOnce(&R::Reply) -> bool,
    ) -> Result<R::Reply> {
        let reply = R::Reply::decode(&self.execute(R::OPCODE, &request.encode())?);
        let proper = reply.filter(|reply| reply.is_possible() && expected(reply));
        proper.ok_or_else(|| {
            self.kill(format_args!("malformed reply to {:?}", R::OPCODE));
            EIO
        })
    }

    fn execute(&self, opcode: Opcode, body: &Body) -> Result<Body> {
        let mut queue = self.admin.lock();
        if self.is_dead() {
            return Err(EIO);
        }
        match queue.execute(&self.function, opcode, body) {
            Ok((status, reply)) => admin::check(status).map(|()| reply),
            Err(error) => {
                let what = match error {
                    ETIMEDOUT => "no reply in time",
                    EPROTO => "a wrong reply",
                    _ => "it stopped before replying",
                };
                self.stop(&mut queue, Some(format_args!("{what} to {opcode:?}")));
                Err(EIO)
            }
        }
    }

    /// Executes a command that destroys an object. One way or another, the object is then gone.
    pub(super) fn destroy<R: Request>(&self, request: &R) {
        if let Err(error) = self.submit(request) {
            self.kill(format_args!("{:?} refused: {error:?}", R::OPCODE));
        }
    }

    /// Stops a device that has failed.
    pub(super) fn kill(&self, why: fmt::Arguments<'_>) {
        self.stop(&mut self.admin.lock(), Some(why));
    }

    fn stop(&self, _locked: &mut AdminQueue, failure: Option<fmt::Arguments<'_>>) {
        if self.is_dead() {
            return;
        }
        if let Some(why) = failure {
            dev_err!(self.device(), "the device has failed ({})\n", why);
        }
        // A device that is not there to be reset has lost bus mastering all the same.
        let _ = self.function.stop();
        self.dead.store(true, Release);
    }

    /// Reads the device's counters, in the order of [`Counter::ALL`].
    pub(crate) fn counters(&self) -> Result<[u64; Counter::COUNT]> {
        let memory = self.counters.lock();
        self.submit(&QueryCounters {
            addr: memory.address(),
            count: Counter::COUNT.try_into()?,
        })?;
        memory.read_words(0)
    }
}

/// The handler of one vector.
struct Interrupt {
    nic: Arc<Nic>,
    vector: usize,
}

impl ThreadedHandler for Interrupt {
    fn handle(&self) -> ThreadedIrqReturn {
        if self.vector == EVENT_VECTOR {
            return ThreadedIrqReturn::WakeThread;
        }
        self.nic.take_notifications(self.vector);
        ThreadedIrqReturn::Handled
    }

    fn handle_threaded(&self) -> IrqReturn {
        self.nic.take_notifications(self.vector);
        IrqReturn::Handled
    }
}

/// Stops the device when it is dropped.
struct Power(Arc<Nic>);

impl Power {
    fn off(&self) {
        self.0.stop(&mut self.0.admin.lock(), None);
    }
}

impl Drop for Power {
    fn drop(&mut self) {
        self.off();
    }
}

/// Keeps a [`Nic`] running. Dropping it ends the health check, the device and then its interrupts.
pub(crate) struct Started<'bound> {
    _health: Pin<KBox<Periodic<Health>>>,
    power: Power,
    _vectors: Vectors<'bound, Interrupt>,
}

impl<'bound> Started<'bound> {
    /// Resets the device and brings it up.
    pub(crate) fn new(pdev: &'bound pci::Device<Bound>, function: &Arc<Function>) -> Result<Self> {
        let version = function.check_version()?;
        function.stop()?;
        let nic = Arc::pin_init(Nic::new(function, version), GFP_KERNEL)?;
        // One vector is for asynchronous events, the others for completions.
        let vectors = Vectors::new(pdev, (2, VECTORS.try_into()?), c"cxiverbs", |vector| {
            let nic = nic.clone();
            Interrupt { nic, vector }
        })?;

        let power = Power(nic.clone());
        nic.admin.lock().start(function)?;
        let mut info = nic.submit(&QueryDevice {})?;
        *nic.pools.lock() = Pools::new(&mut info)?;
        nic.identity.populate(Identity {
            info,
            completion_vectors: (vectors.count() - 1).try_into()?,
        });
        for request in nic.notifications.requests().take(vectors.count()) {
            nic.submit(&request)?;
        }

        let health = Periodic::new(Ok(Health(nic)), static_lock_class!());
        Ok(Self {
            _health: KBox::pin_init(health, GFP_KERNEL)?,
            power,
            _vectors: vectors,
        })
    }

    pub(crate) fn nic(&self) -> &Arc<Nic> {
        &self.power.0
    }

    /// Stops the device now, as when the system goes down.
    pub(crate) fn stop(&self) {
        self.power.off();
    }
}
