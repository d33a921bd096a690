// SPDX-License-Identifier: GPL-2.0

//! What send requests and receives have in common: their lists, and their buffers.

use core::{marker::PhantomData, mem::MaybeUninit};

use kernel::prelude::*;

use super::bindings;
use crate::os::callback::pointer_parameters;

/// A scatter/gather element: a local buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sge {
    /// Its address in its region.
    pub addr: u64,
    /// Its length.
    pub length: u32,
    /// Its region.
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(core::mem::offset_of!(Sge, lkey) == core::mem::offset_of!(bindings::ib_sge, lkey));

/// Returns the buffers of a request, or `EINVAL` if their count is negative.
///
/// # Safety
///
/// If `count` is positive, `first` points to that many buffers, which do not change during `'a`.
pub(super) unsafe fn buffers<'a>(
    first: *const bindings::ib_sge,
    count: c_int,
) -> Result<&'a [Sge]> {
    match usize::try_from(count)? {
        0 => Ok(&[]),
        // SAFETY: By the caller's promise, and the two types have the same layout.
        count => Ok(unsafe { core::slice::from_raw_parts(first.cast(), count) }),
    }
}

/// Returns the total length of `buffers`, saturating at `u32::MAX`.
pub(super) fn total_length(buffers: &[Sge]) -> u32 {
    buffers
        .iter()
        .fold(0, |total, sge| total.saturating_add(sge.length))
}

/// Returns whether `virtual_lkey` exists and all non-empty buffers have it, so that their addresses
/// are the kernel's virtual ones.
pub(super) fn are_virtual(buffers: &[Sge], virtual_lkey: Option<u32>) -> bool {
    virtual_lkey.is_some_and(|key| buffers.iter().all(|sge| sge.length == 0 || sge.lkey == key))
}

/// The requests that a consumer is posting during `'a`, and that have not been accepted yet.
///
/// # Invariants
///
/// The pointer is null, or to the first of those requests.
#[repr(transparent)]
pub(super) struct WrList<'a, W>(*const W, PhantomData<&'a W>);

pointer_parameters! {
    [W] *const W => WrList<'_, W>;
}

/// Where a consumer is told of the first request that was not accepted.
pub(super) type BadWr<'a, W> = &'a mut MaybeUninit<*const W>;

impl<W> WrList<'_, W> {
    /// Returns the first request, if there is one.
    pub(super) fn first(&self) -> Option<*const W> {
        (!self.0.is_null()).then_some(self.0)
    }

    /// Drops the first request from the list.
    ///
    /// # Safety
    ///
    /// `next` is that request's link to the one after it.
    pub(super) unsafe fn advance(&mut self, next: *const W) {
        self.0 = next;
    }

    /// Returns the result of posting: success if the list is empty, whatever the driver's `result`.
    /// Otherwise it stores the first remaining request in `bad`, and fails.
    pub(super) fn finish(self, result: Result, bad: BadWr<'_, W>) -> Result {
        let Some(first) = self.first() else {
            return Ok(());
        };
        bad.write(first);
        result.and(Err(EINVAL))
    }
}

#[kunit_tests(cxiverbs_rdma_wr)]
mod tests {
    use super::*;

    #[test]
    fn a_post_succeeds_exactly_if_every_request_was_accepted() {
        let (request, mut bad) = (0u8, MaybeUninit::uninit());
        let mut finish = |first, result| WrList(first, PhantomData).finish(result, &mut bad);
        assert_eq!(finish(core::ptr::null(), Err(EIO)), Ok(()));
        assert_eq!(finish(&request, Err(EIO)), Err(EIO));
        assert_eq!(finish(&request, Ok(())), Err(EINVAL));
    }

    #[test]
    fn a_device_with_dma_has_no_virtual_addresses() {
        let buffers = [Sge {
            addr: 8,
            length: 8,
            lkey: 0,
        }];
        let keys = [None, Some(1), Some(0)];
        assert_eq!(
            keys.map(|key| are_virtual(&buffers, key)),
            [false, false, true]
        );
    }
}
