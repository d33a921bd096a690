// SPDX-License-Identifier: GPL-2.0

//! A client: one open file, and the objects that were created through it.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
    uaccess::UserSliceReader,
};
use zerocopy::Immutable;

use super::command::{self, respond};
use super::{cmdq, ct, device::Device, domain, eq, lni, md, profile, pte, table::Table, wait};
use crate::os::{chardev, mmap::Mappings};

/// A client's objects. The fields are in the order of teardown: each holds only later ones.
pub(super) struct Objects {
    pub(super) addresses: Table<pte::Address>,
    pub(super) cmdqs: Table<cmdq::Cmdq>,
    pub(super) profiles: Table<profile::Profile>,
    pub(super) ptes: Table<pte::Pte>,
    pub(super) cts: Table<ct::Ct>,
    pub(super) eqs: Table<eq::Eq>,
    pub(super) mds: Table<md::Md>,
    pub(super) waits: Table<wait::Wait>,
    pub(super) domains: Table<domain::Domain>,
    pub(super) lnis: Table<lni::Lni>,
    pub(super) mappings: Arc<Mappings>,
    pub(super) device: Arc<Device>,
}

/// The state of an open file. It can outlast the device, and then has nothing of it.
#[pin_data]
pub(super) struct Client {
    #[pin]
    objects: Mutex<Option<Objects>>,
}

impl Client {
    /// Creates a client of `device` with no objects.
    fn new(device: &Arc<Device>, mappings: &Arc<Mappings>) -> Result<Arc<Self>> {
        let objects = Objects {
            addresses: Table::new(),
            cmdqs: Table::new(),
            profiles: Table::new(),
            ptes: Table::new(),
            cts: Table::new(),
            eqs: Table::new(),
            mds: Table::new(),
            waits: Table::new(),
            domains: Table::new(),
            lnis: Table::new(),
            mappings: mappings.clone(),
            device: device.clone(),
        };
        let this = pin_init!(Self { objects <- new_mutex!(Some(objects)) });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// Calls `f` with the locked objects, or fails with `EIO` if the device has gone.
    ///
    /// `f` must not touch the process's memory.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut Objects) -> Result<R>) -> Result<R> {
        f(Option::as_mut(&mut self.objects.lock()).ok_or(EIO)?)
    }

    /// Adds the object that `create` returns to a `table`, under the handle that comes with it, and
    /// writes the response to `address`. If that fails, the object is freed again.
    pub(super) fn create<T, R: IntoBytes + Immutable>(
        &self,
        address: u64,
        table: fn(&mut Objects) -> &mut Table<T>,
        create: impl FnOnce(&mut Objects) -> Result<(u32, T, R)>,
    ) -> Result {
        let (handle, response) = self.with(|objects| {
            let (handle, object, response) = create(objects)?;
            table(objects).insert(handle, object)?;
            Ok((handle, response))
        })?;
        respond(address, &response).inspect_err(|_| {
            // Another thread may have guessed the handle and used it. Closing then frees the
            // object.
            let _ = self.with(|objects| table(objects).free(handle));
        })
    }

    /// Returns its key in the list of clients.
    fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// Destroys all its objects. When this returns they are gone, whichever caller came first.
    fn disconnect(&self) {
        *self.objects.lock() = None;
    }
}

/// The clients of one device.
#[pin_data]
pub(super) struct Clients {
    /// `None` while the device is being added or removed.
    #[pin]
    open: Mutex<Option<List>>,
}

/// The open clients, and the device that a new one gets.
struct List {
    /// By their addresses.
    clients: RBTree<usize, Arc<Client>>,
    device: Arc<Device>,
}

impl Clients {
    /// Creates a list that takes no client until [`Self::start`].
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { open <- new_mutex!(None) }), GFP_KERNEL)
    }

    /// Lets processes open `device`, until [`Self::stop`].
    pub(super) fn start(&self, device: Arc<Device>) {
        let clients = RBTree::new();
        *self.open.lock() = Some(List { clients, device });
    }

    /// Takes no more clients, and destroys the objects of those that it has. Their files stay open,
    /// and give `EIO`.
    pub(super) fn stop(&self) {
        let list = self.open.lock().take();
        for client in list.iter().flat_map(|list| list.clients.values()) {
            client.disconnect();
        }
    }
}

impl chardev::Device for Arc<Clients> {
    fn open(&self, mappings: &Arc<Mappings>) -> Result<KBox<dyn chardev::File>> {
        let room = KBox::<File>::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let mut list = self.open.lock();
        let List { clients, device } = Option::as_mut(&mut list).ok_or(ENODEV)?;
        let client = Client::new(device, mappings)?;
        clients.try_create_and_insert(client.key(), client.clone(), GFP_KERNEL_ACCOUNT)?;
        let clients = self.clone();
        Ok(room.write(File { client, clients }))
    }
}

/// An open file. Closing it destroys its client's objects.
struct File {
    client: Arc<Client>,
    clients: Arc<Clients>,
}

impl chardev::File for File {
    fn write(&self, command: UserSliceReader) -> Result {
        command::execute(&self.client, command)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // The client stays listed until then, so that the device's removal waits for its objects.
        self.client.disconnect();
        if let Some(list) = &mut *self.clients.open.lock() {
            list.clients.remove(&self.client.key());
        }
    }
}
