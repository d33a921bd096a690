// SPDX-License-Identifier: GPL-2.0

//! Memory descriptors (MDs): the device's objects for memory regions and memory windows.

use kernel::prelude::*;

use super::index::{HwObject, Index};
use super::{Domain, PageTable};
use crate::os;
use crate::proto::admin::{MdCreate, MdDestroy, MdKind};
use crate::proto::key::{self, Key};
use crate::proto::memory::{Access, Table};

/// The attributes with which a memory descriptor is created.
#[derive(Clone, Copy, Default)]
pub(crate) struct MdSpec {
    pub(crate) kind: MdKind,
    pub(crate) access: Access,
    /// The key by which peers name the MD. `None` makes it the same as the lkey.
    pub(crate) key: Option<Key>,
    /// The virtual address of its first byte.
    pub(crate) base: u64,
    pub(crate) length: u64,
    /// Peers can reach the MD only through PTEs that it is attached to, not through every PTE of
    /// its domain.
    pub(crate) detached: bool,
    /// The memory may hold code, so a CPU may execute what the device writes to it.
    pub(crate) executable: bool,
}

impl MdSpec {
    /// Builds the admin command that creates an MD with these attributes.
    fn request(&self, domain: &Domain, lkey: u32, table: Option<&PageTable>) -> Result<MdCreate> {
        let key = self.key.or(Key::new(lkey.into()).ok()).ok_or(EINVAL)?;
        Ok(MdCreate {
            lkey,
            domain: domain.index(),
            access: self.access,
            wire_key: key.bind(domain.vni()),
            base: self.base,
            length: self.length,
            table: Table {
                executable: self.executable,
                ..table.map_or(PageTable::EMPTY, PageTable::descriptor)
            },
            kind: self.kind,
            detached: self.detached,
            replace: false,
        })
    }
}

/// A memory descriptor on the device, with its page table. Dropping it destroys the MD.
pub(crate) struct Md {
    index: Index<u32>,
    lkey: u32,
    /// False once [`Self::destroy`] has succeeded.
    exists: bool,
    table: Option<PageTable>,
}

impl Md {
    /// Creates an MD and chooses its lkey. Fails with `EEXIST` if its rkey is in use in the domain.
    pub(crate) fn create(domain: &Domain, spec: MdSpec, table: Option<PageTable>) -> Result<Self> {
        let index = Index::new(domain.nic(), HwObject::Md)?;
        let lkey = key::lkey(index.value, os::random() as u8);
        let request = spec.request(domain, lkey, table.as_ref())?;
        domain.nic().submit(&request)?;
        Ok(Self {
            index,
            lkey,
            exists: true,
            table,
        })
    }

    /// Returns its index on the device.
    pub(crate) fn index(&self) -> u32 {
        self.index.value
    }

    /// Returns the key by which local work requests name the MD.
    pub(crate) fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Changes the MD's domain, attributes and pages atomically, for re-registration. The lkey
    /// stays.
    ///
    /// Without a `table` the MD keeps its pages, unless its new length is 0.
    pub(crate) fn replace(
        &mut self,
        domain: &Domain,
        spec: MdSpec,
        table: Option<PageTable>,
    ) -> Result {
        let keep = table.is_none() && spec.length != 0;
        let pages = if keep { &self.table } else { &table }.as_ref();
        self.index.nic.submit(&MdCreate {
            replace: true,
            ..spec.request(domain, self.lkey, pages)?
        })?;
        if !keep {
            self.table = table;
        }
        Ok(())
    }

    /// Destroys the MD before it is dropped, or fails with `EBUSY` if a memory window is bound to
    /// it.
    ///
    /// Only the device knows which windows are bound. If it reports one although `window_may_exist`
    /// returns false, it is faulty and is stopped.
    pub(crate) fn destroy(&mut self, window_may_exist: impl FnOnce() -> bool) -> Result {
        if self.exists {
            let nic = &self.index.nic;
            match nic.submit(&MdDestroy { md: self.index() }) {
                Ok(_) => {}
                Err(EBUSY) if window_may_exist() => return Err(EBUSY),
                Err(error) => nic.fail(format_args!("MdDestroy refused: {error:?}")),
            }
            self.exists = false;
        }
        Ok(())
    }
}

impl Drop for Md {
    fn drop(&mut self) {
        if self.exists {
            self.index.nic.destroy(&MdDestroy { md: self.index() });
        }
    }
}
