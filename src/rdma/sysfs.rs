// SPDX-License-Identifier: GPL-2.0

//! The files that say what hardware a device is, which `ibstat` and `ibv_devinfo` read.

use core::{marker::PhantomData, ptr};

use kernel::{
    bindings::{attribute_group, device_attribute, sysfs_emit},
    prelude::*,
};

use super::{bindings, device, Driver};

type Show =
    unsafe extern "C" fn(*mut bindings::device, *mut device_attribute, *mut c_char) -> isize;

/// Declares a file that anyone may read.
const fn file(name: &'static CStr, show: Show) -> device_attribute {
    let mut file: device_attribute = pin_init::zeroed();
    file.attr.name = kernel::str::as_char_ptr_in_const_context(name);
    file.attr.mode = 0o444;
    file.__bindgen_anon_1.show = Some(show);
    file
}

/// The files of a `D`. Sysfs only reads these declarations.
struct Files<D>(PhantomData<D>);

impl<D: Driver> Files<D> {
    const LIST: &'static [Option<&'static device_attribute>] = &[
        Some(const { &file(c"hca_type", model::<D>) }),
        Some(const { &file(c"hw_rev", revision::<D>) }),
        Some(const { &file(c"board_id", board::<D>) }),
        None,
    ];

    const GROUP: &'static attribute_group = &{
        let mut group: attribute_group = pin_init::zeroed();
        // A file starts with its `attribute`, and `None` is the null that ends the list.
        group.__bindgen_anon_2.attrs_const = Self::LIST.as_ptr().cast();
        group
    };
}

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.device_group = ptr::from_ref(Files::<D>::GROUP).cast();
}

/// # Safety
///
/// `raw` is the device of one of a `D`'s files, which is being read during `'a`.
unsafe fn driver<'a, D: Driver>(raw: *mut bindings::device) -> &'a D {
    // SAFETY: `raw` is the RDMA device or its stand-in for another network namespace, and the
    // helper takes either. Unregistration removes the files of both, and waits for their readers.
    unsafe { device::driver::<D>(bindings::rdma_device_to_ibdev(raw)) }
}

/// # Safety
///
/// Only for sysfs, as a file of a `D`.
unsafe extern "C" fn model<D: Driver>(
    raw: *mut bindings::device,
    _file: *mut device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: These are the file's device and page, and the argument matches the format.
    unsafe {
        let model = driver::<D>(raw).model();
        sysfs_emit(page, c"%s\n".as_char_ptr(), model.as_char_ptr()) as isize
    }
}

/// # Safety
///
/// Only for sysfs, as a file of a `D`.
unsafe extern "C" fn revision<D: Driver>(
    raw: *mut bindings::device,
    _file: *mut device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: These are the file's device and page, and the argument matches the format.
    unsafe {
        let revision = driver::<D>(raw).attributes().hw_ver;
        sysfs_emit(page, c"%x\n".as_char_ptr(), revision) as isize
    }
}

/// # Safety
///
/// Only for sysfs, as a file of a `D`.
unsafe extern "C" fn board<D: Driver>(
    raw: *mut bindings::device,
    _file: *mut device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: These are the file's device and page, and the argument matches the format.
    unsafe {
        let board = driver::<D>(raw).board();
        sysfs_emit(page, c"%s\n".as_char_ptr(), board.as_char_ptr()) as isize
    }
}
