// SPDX-License-Identifier: GPL-2.0

//! Sets of counters that QPs are bound to, which `rdma statistic qp` shows.

use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};

use super::{
    bindings, counters,
    device::DeviceObject,
    object::{New, Object, Owned},
    qp::QpObject,
    Driver, Qp,
};
use crate::os::callback::callback;

/// The counters of [`Driver::counter_names`], for the QPs that [`Qp::count_in`] has bound to it. It is
/// dropped after they have left.
///
/// The core adds the sets to their port, so [`Driver::read_counters`] leaves out all that was ever
/// counted in one.
///
/// # Examples
///
/// ```
/// use kernel::sync::atomic::{Atomic, Relaxed};
///
/// static NEXT: Atomic<u32> = Atomic::new(1);
///
/// struct MySet {
///     number: u32,
///     messages: Atomic<u64>,
/// }
///
/// impl<D: Driver> CounterSet<D> for MySet {
///     fn create(_: &Arc<D>) -> Result<Self> {
///         Ok(Self { number: NEXT.fetch_add(1, Relaxed), messages: Atomic::new(0) })
///     }
///
///     fn number(&self) -> u32 {
///         self.number
///     }
///
///     fn read(&self, values: &mut [u64]) -> Result {
///         values.fill(self.messages.load(Relaxed));
///         Ok(())
///     }
/// }
/// ```
pub trait CounterSet<D: Driver>: Sized + Send + Sync {
    /// Whether the device can count for QPs.
    const SUPPORTED: bool = true;

    /// Creates a set in which every counter is zero.
    fn create(device: &Arc<D>) -> Result<Self>;

    /// Returns the number by which users name it: not 0, and no other set's.
    fn number(&self) -> u32;

    /// Reads its counters, in the order of their names.
    fn read(&self, values: &mut [u64]) -> Result;
}

/// The core's `rdma_counter`, followed by the driver's set. If the first QP cannot be bound, the core
/// frees it unannounced, so there is no set until then.
type SetObject<D> = Object<D, bindings::rdma_counter, SetOnce<<D as Driver>::CounterSet>>;

/// Adds the operations on counter sets to a device's table, if the driver has those.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    if D::CounterSet::SUPPORTED {
        ops.size_rdma_counter = SetObject::<D>::SIZE;
        ops.counter_init = callback(counter_init::<D>);
        ops.counter_alloc_stats = callback(counter_alloc_stats::<D>);
        ops.counter_bind_qp = callback(counter_bind_qp::<D>);
        ops.counter_unbind_qp = callback(counter_unbind_qp::<D>);
        ops.counter_update_stats = callback(counter_update_stats::<D>);
        ops.counter_dealloc = callback(counter_dealloc::<D>);
    }
}

/// Returns the device of a counter.
fn device<D: Driver>(counter: &SetObject<D>) -> Result<&DeviceObject<D>> {
    // SAFETY: The field never changes, and the device is live during its operations.
    unsafe { DeviceObject::<D>::from_nullable((*counter.as_raw()).device) }.ok_or(EINVAL)
}

/// Prepares a counter for its set.
fn counter_init<D: Driver>(new: New<'_, SetObject<D>>) {
    // Nothing here can fail.
    let _ = new.init(Ok(SetOnce::new()), |_, _| Ok(()));
}

/// Allocates the core's record of a set's values.
fn counter_alloc_stats<D: Driver>(counter: &SetObject<D>) -> *mut bindings::rdma_hw_stats {
    device(counter).map_or(core::ptr::null_mut(), counters::allocate)
}

/// Binds a QP to a counter, and creates the set for the first. The core holds the counter's lock.
fn counter_bind_qp<D: Driver>(counter: &SetObject<D>, qp: &QpObject<D>, _port: u32) -> Result {
    let mut counted = qp.counted.lock();
    if *counted {
        return Err(EINVAL);
    }
    if let Some(set) = counter.as_ref() {
        qp.driver.count_in(Some(set))?;
    } else {
        let set = D::CounterSet::create(&device(counter)?.driver)?;
        qp.driver.count_in(Some(&set))?;
        // SAFETY: The core publishes a counter only after its first QP is bound.
        unsafe { (*counter.as_raw()).id = set.number() };
        counter.populate(set);
    }
    *counted = true;
    // SAFETY: The QP is live. The core leaves this field to the driver, and the lock orders its stores.
    unsafe { (*qp.as_raw()).counter = counter.as_raw() };
    Ok(())
}

/// Unbinds a QP from its counter.
fn counter_unbind_qp<D: Driver>(qp: &QpObject<D>, _port: u32) -> Result {
    let mut counted = qp.counted.lock();
    // After success the core drops a reference, which only one of two callers may cause.
    if !*counted {
        return Err(EINVAL);
    }
    qp.driver.count_in(None)?;
    *counted = false;
    // SAFETY: As in `counter_bind_qp`.
    unsafe { (*qp.as_raw()).counter = core::ptr::null_mut() };
    Ok(())
}

/// Reads a set into the core's record.
fn counter_update_stats<D: Driver>(counter: &SetObject<D>) -> Result {
    // SAFETY: The record is from `counter_alloc_stats`, and the core holds the counter's lock.
    let values = unsafe { counters::values((*counter.as_raw()).stats) };
    counter.as_ref().ok_or(EINVAL)?.read(values)
}

/// Destroys a set that no QP is bound to.
fn counter_dealloc<D: Driver>(counter: Owned<'_, SetObject<D>>) -> Result {
    counter.destroy();
    Ok(())
}
