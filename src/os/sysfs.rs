// SPDX-License-Identifier: GPL-2.0

//! Directories and read-only files in sysfs, which come and go while their device stays.

use kernel::{
    device::Device, error::to_result, fmt, page::PAGE_SIZE, prelude::*, str::Formatter, sync::Arc,
    types::Opaque,
};

use super::callback::{callback, pointer_parameters};
use super::{bindings, pci::raw_device};

/// What a new [`Directory`] is made in.
enum Parent<'a> {
    Device(&'a Device),
    Directory(&'a Arc<Directory>),
}

/// A directory, which is removed when it and all that is in it have been dropped.
///
/// Its name must be new in its parent, or the kernel logs a warning.
///
/// # Invariants
///
/// `raw` is from `kobject_create_and_add`, and this owns that reference.
pub(crate) struct Directory {
    raw: *mut bindings::kobject,
    _parent: Option<Arc<Self>>,
}

// SAFETY: Any task may remove a kobject.
unsafe impl Send for Directory {}
// SAFETY: sysfs has its own locks for a directory's entries.
unsafe impl Sync for Directory {}

impl Directory {
    /// Creates a directory in that of `device`.
    pub(crate) fn in_device(device: &Device, name: &CStr) -> Result<Arc<Self>> {
        Self::new(Parent::Device(device), name)
    }

    /// Creates a directory in `parent`.
    pub(crate) fn within(parent: &Arc<Self>, name: &CStr) -> Result<Arc<Self>> {
        Self::new(Parent::Directory(parent), name)
    }

    /// Creates a directory in either kind of parent.
    fn new(parent: Parent<'_>, name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: A device's kobject is valid, and by the invariant so is a directory's. The call
        // copies the name, and holds the parent.
        let (raw, _parent) = unsafe {
            let (kobject, parent) = match parent {
                Parent::Device(device) => (&raw mut (*raw_device(device)).kobj, None),
                Parent::Directory(directory) => (directory.raw, Some(directory.clone())),
            };
            (
                bindings::kobject_create_and_add(name.as_char_ptr(), kobject),
                parent,
            )
        };
        if raw.is_null() {
            return Err(ENOMEM);
        }
        Ok(Arc::new(Self { raw, _parent }, GFP_KERNEL_ACCOUNT)?)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: By the invariant, this owns the reference. Deleting first frees the name at once.
        unsafe {
            bindings::kobject_del(self.raw);
            bindings::kobject_put(self.raw);
        }
    }
}

/// Writes the contents of a [`File`].
type Show = dyn Fn(&mut dyn fmt::Write) -> Result + Send + Sync;

/// A `kobj_attribute`, followed by what it shows.
#[repr(C)]
struct Attribute {
    raw: Opaque<bindings::kobj_attribute>,
    show: KBox<Show>,
}

pointer_parameters! {
    [] *mut bindings::kobj_attribute => &Attribute;
    // The zeroed page that sysfs gives to be filled.
    [] *mut c_char => &mut [u8; PAGE_SIZE];
}

impl Attribute {
    /// Fills `page` with the file's contents, and returns their length or an error number.
    fn show(_: *mut bindings::kobject, this: &Self, page: &mut [u8; PAGE_SIZE]) -> isize {
        // sysfs takes a full page for one that has overflowed.
        let [room @ .., _] = page;
        let mut text = Formatter::new(room);
        match (this.show)(&mut text) {
            Ok(()) => text.bytes_written().min(PAGE_SIZE - 1) as isize,
            Err(error) => error.to_errno() as isize,
        }
    }
}

/// A file that anyone can read and poll. Dropping it removes it, waits for reads under way, and
/// wakes those who poll it.
///
/// # Invariants
///
/// `attribute` has been added to `directory`. `node` is null, or a reference to its node there.
pub(crate) struct File {
    node: *mut bindings::kernfs_node,
    attribute: KBox<Attribute>,
    directory: Arc<Directory>,
}

// SAFETY: Any task may remove a file, and what it shows is `Send`.
unsafe impl Send for File {}
// SAFETY: Shared access only notifies, for which kernfs has its own lock.
unsafe impl Sync for File {}

impl File {
    /// Creates a file in `directory`. `show` writes its contents for each reader, and may sleep.
    pub(crate) fn new(
        directory: &Arc<Directory>,
        name: &'static CStr,
        show: impl Fn(&mut dyn fmt::Write) -> Result + Send + Sync + 'static,
    ) -> Result<Self> {
        let attribute = Attribute {
            raw: Opaque::zeroed(),
            show: KBox::new(show, GFP_KERNEL_ACCOUNT)?,
        };
        let attribute = KBox::new(attribute, GFP_KERNEL_ACCOUNT)?;
        let (raw, name) = (attribute.raw.get(), name.as_char_ptr());
        // SAFETY: The directory is valid, and calls a `kobj_attribute`'s function with that
        // attribute. This one starts an `Attribute`, which stays in its box until it is removed.
        let node = unsafe {
            bindings::kobj_attribute_init(raw, name, callback(Attribute::show));
            to_result(bindings::sysfs_create_file(directory.raw, raw))?;
            bindings::sysfs_get_dirent(directory.raw, name)
        };
        Ok(Self {
            node,
            attribute,
            directory: directory.clone(),
        })
    }

    /// Wakes those who poll the file for `POLLPRI`. Works in any context.
    pub(crate) fn notify(&self) {
        if !self.node.is_null() {
            // SAFETY: By the invariant, this has a reference to the node, which is a file's.
            unsafe { bindings::kernfs_notify(self.node) };
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: By the invariants the attribute is in the directory, and this owns the reference.
        unsafe {
            bindings::sysfs_remove_file(self.directory.raw, self.attribute.raw.get());
            // Removal alone leaves those who poll the file asleep.
            self.notify();
            bindings::kernfs_put(self.node);
        }
    }
}
