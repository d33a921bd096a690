// SPDX-License-Identifier: GPL-2.0

//! The driver's own counters of each port, which `rdma statistic` and sysfs show.

use core::marker::PhantomData;

use kernel::prelude::*;

use super::{bindings, device::DeviceObject, Driver};
use crate::os::callback::{callback, pointer_parameters};

/// The core's `rdma_hw_stats`, into which the values of a port's counters are written.
///
/// # Invariants
///
/// It came from [`alloc_hw_port_stats`], and the core holds its lock during `'a`.
#[repr(transparent)]
struct Stats<'a>(*mut bindings::rdma_hw_stats, PhantomData<&'a mut ()>);

pointer_parameters! {
    [] *mut bindings::rdma_hw_stats => Stats<'_>;
}

/// Returns the names of the counters in the form that the core reads.
pub(super) fn descriptions<D: Driver>() -> Result<KVec<bindings::rdma_stat_desc>> {
    let mut descriptions = KVec::new();
    for name in D::counter_names() {
        let description = bindings::rdma_stat_desc {
            name: name.as_char_ptr(),
            ..Default::default()
        };
        descriptions.push(description, GFP_KERNEL)?;
    }
    Ok(descriptions)
}

/// Adds the operations on counters to a device's table. It must have at least one counter.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_hw_port_stats = callback(alloc_hw_port_stats::<D>);
    ops.get_hw_stats = callback(get_hw_stats::<D>);
}

/// Allocates the core's record of the counters of a port or of a set.
pub(super) fn allocate<D: Driver>(device: &DeviceObject<D>) -> *mut bindings::rdma_hw_stats {
    let count = c_int::try_from(device.counters.len()).unwrap_or(0);
    // SAFETY: There are `count` descriptions, and the core reads them only while the device is
    // registered. With a lifespan of 0, every reading is fresh.
    unsafe { bindings::rdma_alloc_hw_stats_struct(device.counters.as_ptr(), count, 0) }
}

/// Returns the values in a record.
///
/// # Safety
///
/// `stats` is from [`allocate`], and nothing else accesses its values during `'a`.
pub(super) unsafe fn values<'a>(stats: *mut bindings::rdma_hw_stats) -> &'a mut [u64] {
    // SAFETY: The record ends in `num_counters` values, and the caller promises the rest.
    unsafe {
        let first = (&raw mut (*stats).value).cast();
        core::slice::from_raw_parts_mut(first, (*stats).num_counters as usize)
    }
}

/// Allocates the core's record of a port's counters.
fn alloc_hw_port_stats<D: Driver>(
    device: &DeviceObject<D>,
    _number: u32,
) -> *mut bindings::rdma_hw_stats {
    allocate(device)
}

/// Reads all the counters of a port, and returns their number.
fn get_hw_stats<D: Driver>(
    device: &DeviceObject<D>,
    stats: Stats<'_>,
    number: u32,
    _index: c_int,
) -> Result<c_int> {
    // SAFETY: By the invariants of `Stats`.
    let values = unsafe { values(stats.0) };
    device.driver.read_counters(device.port(number)?, values)?;
    Ok(values.len().try_into()?)
}
