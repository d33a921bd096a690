// SPDX-License-Identifier: GPL-2.0

//! The files that say what hardware a device is, which `ibstat` and `ibv_devinfo` read.

use core::{marker::PhantomData, ptr};

use kernel::{
    bindings::{attribute_group, device_attribute, sysfs_emit},
    fmt,
    prelude::*,
};

use super::{bindings, device::DeviceObject, Driver};
use crate::os::callback::{callback, pointer_parameters};

/// The device whose sysfs file is being read during `'a`.
///
/// # Invariants
///
/// It is an RDMA device of a `D`, or the stand-in for one in another network namespace.
#[repr(transparent)]
struct Owner<'a, D>(*mut bindings::device, PhantomData<&'a D>);

/// The buffer for a sysfs file's text.
///
/// # Invariants
///
/// It is the page that sysfs has passed to a `show` function that runs during `'a`.
#[repr(transparent)]
struct Page<'a>(*mut c_char, PhantomData<&'a mut ()>);

pointer_parameters! {
    [D] *mut bindings::device => Owner<'_, D>;
    [] *mut c_char => Page<'_>;
}

impl<'a, D: Driver> Owner<'a, D> {
    /// Returns the driver's state of the device that the file belongs to.
    fn driver(&self) -> Option<&'a D> {
        // SAFETY: The helper takes either kind of device. Unregistration removes the files of both,
        // and waits for their readers.
        let device =
            unsafe { DeviceObject::<D>::from_nullable(bindings::rdma_device_to_ibdev(self.0)) };
        Some(&device?.driver)
    }
}

impl Page<'_> {
    /// Writes one line, and returns its length.
    fn write_line(self, line: fmt::Arguments<'_>) -> isize {
        // SAFETY: The page is that of sysfs, and `%pA` takes a pointer to such arguments.
        unsafe { sysfs_emit(self.0, c"%pA\n".as_char_ptr(), ptr::from_ref(&line)) as isize }
    }
}

/// Declares a read-only sysfs file, whose one line `$line` formats from the driver's state.
macro_rules! file {
    ($name:literal, |$driver:ident| $line:expr) => {{
        fn show<D: Driver>(owner: Owner<'_, D>, _: *mut device_attribute, page: Page<'_>) -> isize {
            owner.driver().map_or(0, |$driver| page.write_line($line))
        }
        let mut file: device_attribute = pin_init::zeroed();
        file.attr.name = kernel::str::as_char_ptr_in_const_context($name);
        file.attr.mode = 0o444;
        file.__bindgen_anon_1.show = callback(show::<D>);
        file
    }};
}

/// The declarations of a device's `hca_type`, `hw_rev` and `board_id` files. Sysfs only reads them.
struct Files<D>(PhantomData<D>);

impl<D: Driver> Files<D> {
    const LIST: &'static [Option<&'static device_attribute>] = &[
        Some(const { &file!(c"hca_type", |driver| fmt!("{}", driver.model())) }),
        Some(const { &file!(c"hw_rev", |driver| fmt!("{:x}", driver.attributes().hw_ver)) }),
        Some(const { &file!(c"board_id", |driver| fmt!("{}", driver.board())) }),
        None,
    ];

    const GROUP: &'static attribute_group = &{
        let mut group: attribute_group = pin_init::zeroed();
        // A file starts with its `attribute`, and `None` is the null that ends the list.
        group.__bindgen_anon_2.attrs_const = Self::LIST.as_ptr().cast();
        group
    };
}

/// Adds the sysfs files to a device's table of operations.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.device_group = ptr::from_ref(Files::<D>::GROUP).cast();
}
