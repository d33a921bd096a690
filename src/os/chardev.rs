// SPDX-License-Identifier: GPL-2.0

//! Character devices that take commands by `write`, and serve only the process that opened them.
//!
//! A command may hold pointers. If anyone could write it, a process could make a setuid program
//! overwrite its own memory, by giving it the file as its standard error (CVE-2016-4565). So
//! `write` and `mmap` fail with `EACCES` unless the caller has the opener's credentials and address
//! space.

use core::marker::PhantomData;

use kernel::{
    device,
    error::to_result,
    mm::{virt::VmaNew, Mm},
    module::this_module,
    prelude::*,
    rbtree::RBTree,
    str::CString,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Full, Release},
        Arc,
    },
    types::Opaque,
    uaccess::{UserSlice, UserSliceReader},
};

use super::callback::{callback, pointer_parameters};
use super::class::{Class, ClassDevice};
use super::{bindings, mmap::Mappings};

/// The most devices.
const MINORS: u32 = 256;

/// What is behind a [`Node`].
pub(crate) trait Device: Send + Sync {
    /// Returns the state of a new open file, whose opener can map what `mappings` offers.
    fn open(&self, mappings: &Arc<Mappings>) -> Result<KBox<dyn File>>;
}

/// The state of an open file, which is dropped when the file is closed. It can outlast its node.
pub(crate) trait File: Send + Sync {
    /// Executes the command that the opener has written. Its threads may call this concurrently.
    fn write(&self, command: UserSliceReader) -> Result;
}

/// The module's major number, its classes, and its devices.
struct Registry {
    major: u32,
    name: &'static CStr,
    /// The first is that of the nodes.
    classes: KVec<Arc<Class>>,
    /// By their minor numbers.
    devices: RBTree<u32, KBox<dyn Device>>,
}

kernel::sync::global_lock! {
    /// The registry, while there is a [`Registration`].
    // SAFETY: `Registration::new` initialises it, and only `with_place` locks it, after that.
    unsafe(uninit) static REGISTRY: Mutex<Option<Registry>> = None;
}
/// Set by the one call that initialises [`static@REGISTRY`], before and after it does so.
static CLAIMED: Atomic<bool> = Atomic::new(false);
static INITIALISED: Atomic<bool> = Atomic::new(false);

/// Calls `f` with the locked place of the registry.
fn with_place<R>(f: impl FnOnce(&mut Option<Registry>) -> Result<R>) -> Result<R> {
    match INITIALISED.load(Acquire) {
        true => f(&mut REGISTRY.lock()),
        false => Err(ENODEV),
    }
}

/// Calls `f` with the locked registry, or fails with `ENODEV` if there is none.
fn with_registry<R>(f: impl FnOnce(&mut Registry) -> Result<R>) -> Result<R> {
    with_place(|place| f(place.as_mut().ok_or(ENODEV)?))
}

/// Returns the class of the [`Registration`] that has this name.
pub(crate) fn class(name: &CStr) -> Result<Arc<Class>> {
    with_registry(|registry| {
        let class = registry.classes.iter().find(|class| class.name == name);
        class.cloned().ok_or(ENOENT)
    })
}

/// The module's major number and device classes. A module can make one, once.
pub(crate) struct Registration(());

impl Registration {
    /// Registers `classes`, and a major number for nodes that are in the first of them and are
    /// called `name` and a number.
    pub(crate) fn new(name: &'static CStr, classes: &[&'static CStr]) -> Result<Self> {
        if CLAIMED.xchg(true, Full) {
            return Err(EBUSY);
        }
        // SAFETY: Only the first call gets here.
        unsafe { REGISTRY.init() };
        INITIALISED.store(true, Release);

        let mut created = KVec::new();
        for class in classes {
            created.push(Class::new(class)?, GFP_KERNEL)?;
        }
        with_place(|place| {
            // SAFETY: The name and the operations are static, and those name this module as their
            // owner. Each operation is called with the arguments that its parameters describe.
            let major = unsafe {
                bindings::__register_chrdev(0, 0, MINORS, name.as_char_ptr(), OpenFile::OPERATIONS)
            };
            to_result(major)?;
            *place = Some(Registry {
                major: major.unsigned_abs(),
                name,
                classes: created,
                devices: RBTree::new(),
            });
            Ok(Self(()))
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Ok(Some(Registry { major, name, .. })) = with_place(|place| Ok(place.take())) {
            // SAFETY: `new` registered this range.
            unsafe { bindings::__unregister_chrdev(major, 0, MINORS, name.as_char_ptr()) };
        }
    }
}

/// A minor number through which a [`Device`] can be opened, until this is dropped.
struct Minor(u32);

impl Drop for Minor {
    fn drop(&mut self) {
        // The device is dropped after the lock.
        let _device = with_registry(|registry| Ok(registry.devices.remove(&self.0)));
    }
}

/// A node in `/dev`, with its device in sysfs. Once this is dropped, no `open` is under way and
/// none can begin.
pub(crate) struct Node {
    device: ClassDevice,
    _minor: Minor,
}

impl Node {
    /// Creates a node with the lowest free number, below `parent`.
    pub(crate) fn new(parent: &device::Device, device: KBox<dyn Device>) -> Result<Self> {
        let (minor, major, name, class) = with_registry(|registry| {
            let class = registry.classes.first().ok_or(ENODEV)?.clone();
            let devices = &mut registry.devices;
            let minor = (0..MINORS).find(|minor| devices.get(minor).is_none());
            let minor = minor.ok_or(ENOSPC)?;
            devices.try_create_and_insert(minor, device, GFP_KERNEL)?;
            Ok((Minor(minor), registry.major, registry.name, class))
        })?;
        let name = CString::try_from_fmt(fmt!("{name}{}", minor.0))?;
        let number = (major << bindings::MINORBITS) | minor.0;
        let device = ClassDevice::with_node(&class, parent, &name, number)?;
        Ok(Self {
            device,
            _minor: minor,
        })
    }
}

impl AsRef<device::Device> for Node {
    fn as_ref(&self) -> &device::Device {
        self.device.as_ref()
    }
}

/// The private data of an open file.
struct OpenFile {
    file: KBox<dyn File>,
    mappings: Arc<Mappings>,
    opener: ARef<Mm>,
}

/// A `struct file` in one of its operations.
///
/// # Invariants
///
/// [`OpenFile::open`] has succeeded for it, and it is not released during `'a`.
#[repr(transparent)]
struct Opened<'a>(*mut bindings::file, PhantomData<&'a OpenFile>);

pointer_parameters! {
    [] *mut bindings::file => Opened<'_>;
    [] *mut bindings::vm_area_struct => &VmaNew;
}

impl<'a> Opened<'a> {
    /// Returns the file's state if the current task is its opener, and `EACCES` otherwise.
    fn for_opener(&self) -> Result<&'a OpenFile> {
        // SAFETY: By the invariant the file is valid, and its private data is an `OpenFile`.
        let (open, same_credentials) = unsafe {
            let open = &*(*self.0).private_data.cast::<OpenFile>();
            (open, bindings::caller_has_file_credentials(self.0))
        };
        let space = current!().mm().map(|mm| mm.as_raw());
        match same_credentials && space == Some(open.opener.as_raw()) {
            true => Ok(open),
            false => Err(EACCES),
        }
    }
}

impl OpenFile {
    const OPERATIONS: &'static bindings::file_operations = &bindings::file_operations {
        owner: this_module::<crate::LocalModule>().as_ptr(),
        open: callback(Self::open),
        write: callback(Self::write),
        mmap: callback(Self::mmap),
        release: callback(Self::release),
        ..pin_init::zeroed()
    };

    /// Opens the device that has the node's minor number.
    fn open(node: &Opaque<bindings::inode>, file: &Opaque<bindings::file>) -> Result {
        let (node, file) = (node.get(), file.get());
        let opener = ARef::from(&**current!().mm().ok_or(EACCES)?);
        // SAFETY: Both are valid, and nothing else has the file yet. It holds its `f_mapping` until
        // after `release`, which closes the mappings, as a failure below does.
        let (number, mappings) = unsafe {
            bindings::stream_open(node, file);
            ((*node).i_rdev, Mappings::new((*file).f_mapping)?)
        };
        let minor = number % (1 << bindings::MINORBITS);
        let open = with_registry(|registry| {
            let file = registry
                .devices
                .get(&minor)
                .ok_or(ENODEV)?
                .open(&mappings)?;
            let mappings = mappings.clone();
            Ok(KBox::new(
                Self {
                    file,
                    mappings,
                    opener,
                },
                GFP_KERNEL_ACCOUNT,
            )?)
        });
        let open = open.inspect_err(|_| mappings.close())?;
        // SAFETY: Nothing else has the file yet.
        // INVARIANT: This makes it `Opened`.
        unsafe { (*file).private_data = KBox::into_raw(open).cast() };
        Ok(())
    }

    /// Executes a command, and returns its length or an error number.
    fn write(file: Opened<'_>, data: *const c_char, length: usize, _: *mut i64) -> isize {
        let command = UserSlice::new(UserPtr::from_ptr(data.cast_mut().cast()), length).reader();
        match file.for_opener().and_then(|open| open.file.write(command)) {
            // The caller has cut the length to fit.
            Ok(()) => length as isize,
            Err(error) => error.to_errno() as isize,
        }
    }

    /// Maps one of the file's regions.
    fn mmap(file: Opened<'_>, area: &VmaNew) -> Result {
        let mappings = &file.for_opener()?.mappings;
        // SAFETY: The area is of this file, whose private data keeps the mappings until `release`.
        unsafe { mappings.mmap(area) }
    }

    /// Frees the file's state, once its last descriptor and its last mapping have gone.
    fn release(_: *mut bindings::inode, file: &Opaque<bindings::file>) -> Result {
        // SAFETY: `open` stored the box, and this is the last use of the file.
        let open = unsafe { KBox::from_raw((*file.get()).private_data.cast::<Self>()) };
        open.mappings.close();
        Ok(())
    }
}
