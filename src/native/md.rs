// SPDX-License-Identifier: GPL-2.0

//! Memory descriptors (MDs): whole pages of a process, pinned, that its LNI's commands can name.

use core::ops::Range;

use kernel::prelude::*;

use super::table::{Hold, Owned};
use super::{abi, client::Client, support};
use crate::hw::portals as hw;
use crate::os::{caller, pages::PinnedPages};
use crate::proto::memory::{HUGE_PAGE_SHIFT, MAX_LENGTH, SMALL_PAGE_SHIFT};
use crate::service::{Charge, Resource};

const PIN: u32 = 1 << 0;
const WRITE: u32 = 1 << 2;
const READ: u32 = 1 << 3;
/// The flags that ask for nothing new: not to cache the translation, and that the address is a
/// process's.
const IGNORED: u32 = (1 << 5) | (1 << 6);

/// A memory descriptor. Its handle is the index of its translation.
pub(super) struct Md {
    _hw: hw::Translation,
    /// Its addresses in the process.
    range: Range<u64>,
    _charge: Charge,
    lni: Hold,
}

impl Md {
    /// Returns whether it has all the `length` bytes at `address`.
    pub(super) fn contains(&self, address: u64, length: u64) -> bool {
        let end = address.checked_add(length);
        address >= self.range.start && end.is_some_and(|end| end <= self.range.end)
    }
}

impl Owned for Md {
    fn lni(&self) -> &Hold {
        &self.lni
    }
}

/// Returns the addresses of the pages that hold `length` bytes, not 0, at `address`.
fn whole_pages(address: u64, length: u64) -> Option<Range<u64>> {
    let page_size = 1 << SMALL_PAGE_SHIFT;
    let start = address - address % page_size;
    let end = address
        .checked_add(length)?
        .checked_next_multiple_of(page_size)?;
    (length != 0 && end - start <= MAX_LENGTH).then_some(start..end)
}

/// Pins memory and gives it an I/O virtual address. It counts as a region in the LNI's service.
pub(super) fn map(client: &Client, command: abi::Map) -> Result {
    support(command.flags & !(READ | WRITE | IGNORED) == PIN)?;
    let range = whole_pages(command.address, command.length).ok_or(EINVAL)?;
    let (address, length) = (range.start, range.end - range.start);
    // Pinning can take long, so what is sure to be refused is refused first.
    let charge = client.with(|all| all.lnis.get(command.lni)?.grant.charge(Resource::Mrs, 1));
    drop(charge?);

    let writable = command.flags & WRITE != 0;
    let pages = PinnedPages::new(address, length, writable).map_err(|error| match error {
        // This is how libfabric learns that the memory is read-only, and it then asks for less.
        EFAULT if writable && PinnedPages::new(address, length, false).is_ok() => EINVAL,
        error => error,
    })?;
    let executable = writable && caller::can_execute(address, length);

    client.create(
        command.header.response,
        |all| &mut all.mds,
        |objects| {
            let (lni, hold) = objects.lnis.hold(command.lni)?;
            let charge = lni.grant.charge(Resource::Mrs, 1)?;
            let hw =
                hw::Translation::create(&lni.hw, pages, command.flags & READ != 0, executable)?;
            let handle = hw.index();
            let response = abi::Mapped {
                handle,
                iova: hw.iova(),
                address,
                length,
                page_shift: SMALL_PAGE_SHIFT.into(),
                huge_shift: HUGE_PAGE_SHIFT.into(),
                id: handle,
                ..Default::default()
            };
            let md = Md {
                _hw: hw,
                range,
                _charge: charge,
                lni: hold,
            };
            Ok((handle, md, response))
        },
    )
}

#[kunit_tests(cxiverbs_native_md)]
mod tests {
    use super::*;

    #[test]
    fn a_range_grows_to_whole_pages_unless_it_overflows() {
        assert_eq!(whole_pages(0x1fff, 2), Some(0x1000..0x3000));
        assert_eq!(
            whole_pages(0x1000, MAX_LENGTH),
            Some(0x1000..0x1000 + MAX_LENGTH)
        );
        assert_eq!(whole_pages(0x1001, MAX_LENGTH), None);
        assert_eq!(whole_pages(0x1001, 0), None);
        assert_eq!(whole_pages(u64::MAX - 1, 1), None);
        assert_eq!(whole_pages(0x1000, u64::MAX), None);
    }
}
