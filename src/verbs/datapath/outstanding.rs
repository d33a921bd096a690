// SPDX-License-Identifier: GPL-2.0

//! Tracking the work requests that have been posted and have not completed.
//!
//! Each request gets a 16-bit *tag*, which the device returns in its event. A completion makes a
//! kernel consumer call through a pointer, so a request must complete only once, and only if it was
//! posted. The pointer therefore stays here, and the device's tag is checked before it is used.

use kernel::{num::casts::u32_as_usize, prelude::*};

/// Allocates a vector of `count` entries that are all `None`.
fn empty_entries<T>(count: u32) -> Result<KVVec<Option<T>>> {
    let mut entries = KVVec::with_capacity(u32_as_usize(count), GFP_KERNEL)?;
    for _ in 0..count {
        entries.push(None, GFP_KERNEL)?;
    }
    Ok(entries)
}

/// A request in a [`Fifo`], and whether it gets a completion when it succeeds.
struct Entry<T> {
    request: T,
    signaled: bool,
}

/// The outstanding requests of a queue that completes them in order. Their tags count up, modulo
/// 2^16.
pub(super) struct Fifo<T> {
    entries: KVVec<Option<Entry<T>>>,
    /// The index in `entries` of the oldest request.
    first: usize,
    len: usize,
    /// The tag of the oldest request.
    tag: u16,
}

impl<T> Fifo<T> {
    /// Creates an empty queue for `depth` requests. Fails with `EINVAL` if the tags cannot number
    /// that many.
    pub(super) fn new(depth: u32) -> Result<Self> {
        if depth > u16::MAX.into() {
            return Err(EINVAL);
        }
        Ok(Self {
            entries: empty_entries(depth)?,
            first: 0,
            len: 0,
            tag: 0,
        })
    }

    /// Returns the entry that is `age` entries after the oldest.
    fn entry(&mut self, age: usize) -> Option<&mut Option<Entry<T>>> {
        let index = (self.first + age).checked_rem(self.entries.len())?;
        self.entries.get_mut(index)
    }

    /// Returns whether no request is outstanding.
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the next request's tag, or `ENOMEM` if there is no room for it.
    pub(super) fn next_tag(&self) -> Result<u16> {
        if self.len == self.entries.len() {
            return Err(ENOMEM);
        }
        Ok(self.tag.wrapping_add(self.len.try_into()?))
    }

    /// Adds a request and returns its tag. Unless it is `signaled`, it gets an event only if it
    /// fails.
    pub(super) fn push(&mut self, request: T, signaled: bool) -> Result<u16> {
        let tag = self.next_tag()?;
        *self.entry(self.len).ok_or(ENOMEM)? = Some(Entry { request, signaled });
        self.len += 1;
        Ok(tag)
    }

    /// Removes and returns the oldest request.
    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.entry(0)?.take()?;
        self.first = (self.first + 1) % self.entries.len();
        self.len -= 1;
        self.tag = self.tag.wrapping_add(1);
        Some(entry.request)
    }

    /// Removes and returns the request with `tag`, and drops the unsignaled ones before it.
    ///
    /// Returns `None` and changes nothing if the event is invalid: the tag is not outstanding, a
    /// signaled request would be skipped, or an unsignaled one has not `failed`.
    pub(super) fn complete(&mut self, tag: u16, failed: bool) -> Option<T> {
        let age = usize::from(tag.wrapping_sub(self.tag));
        if age >= self.len {
            return None;
        }
        let mut signaled = |age| {
            self.entry(age)
                .and_then(|e| e.as_ref())
                .is_some_and(|e| e.signaled)
        };
        if (0..age).any(&mut signaled) || !(failed || signaled(age)) {
            return None;
        }
        for _ in 0..age {
            self.pop();
        }
        self.pop()
    }

    /// Drops every request without completing it.
    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

/// The outstanding requests of a queue that completes them in any order, as an SRQ does. A
/// request's tag is its index in the table.
pub(super) struct TagTable<T> {
    entries: KVVec<Option<T>>,
    /// The free tags, least recently used first, so that a duplicate event is unlikely to find a
    /// new request under its tag.
    free: Fifo<u16>,
}

impl<T> TagTable<T> {
    /// Creates an empty table for `depth` requests.
    pub(super) fn new(depth: u32) -> Result<Self> {
        let mut free = Fifo::new(depth)?;
        for index in 0..depth.try_into()? {
            free.push(index, true)?;
        }
        let entries = empty_entries(depth)?;
        Ok(Self { entries, free })
    }

    /// Returns the next request's tag, or `ENOMEM` if there is no room for it.
    pub(super) fn next_tag(&mut self) -> Result<u16> {
        let oldest = self.free.entry(0).and_then(|entry| entry.as_ref());
        oldest.map(|entry| entry.request).ok_or(ENOMEM)
    }

    /// Adds a request and returns its tag, or fails with `ENOMEM` if the table is full.
    pub(super) fn insert(&mut self, request: T) -> Result<u16> {
        let index = self.free.pop().ok_or(ENOMEM)?;
        *self.entries.get_mut(usize::from(index)).ok_or(ENOMEM)? = Some(request);
        Ok(index)
    }

    /// Removes and returns the request with `tag`, if there is one.
    pub(super) fn remove(&mut self, tag: u16) -> Option<T> {
        let request = self.entries.get_mut(usize::from(tag))?.take()?;
        self.free.push(tag, true).ok()?;
        Some(request)
    }
}

#[kunit_tests(cxiverbs_track)]
mod tests {
    use super::*;

    #[test]
    fn a_fifo_keeps_order_while_indices_and_tags_wrap() -> Result {
        let mut fifo = Fifo::new(3)?;
        fifo.tag = u16::MAX - 7;
        for round in 0..10 {
            fifo.push(round, false)?;
            let tag = fifo.push(round + 100, true)?;
            assert_eq!(fifo.complete(tag, false), Some(round + 100));
            assert!(fifo.is_empty());
        }
        Ok(())
    }

    #[test]
    fn a_fifo_holds_its_depth() -> Result {
        let mut fifo = Fifo::new(2)?;
        fifo.push('a', true)?;
        fifo.push('b', false)?;
        assert_eq!(fifo.push('c', true), Err(ENOMEM));
        let flushed = [fifo.pop(), fifo.pop(), fifo.pop()];
        assert_eq!(flushed, [Some('a'), Some('b'), None]);
        let mut none = Fifo::new(0)?;
        assert_eq!((none.push('a', true), none.pop()), (Err(ENOMEM), None));
        Ok(())
    }

    #[test]
    fn invalid_events_complete_nothing() -> Result {
        let mut fifo = Fifo::new(4)?;
        let unsignaled = fifo.push('a', false)?;
        let first = fifo.push('b', true)?;
        let second = fifo.push('c', false)?;
        assert_eq!(fifo.complete(unsignaled, false), None);
        assert_eq!(fifo.complete(second, true), None);
        assert_eq!(fifo.complete(second + 1, true), None);
        assert_eq!(fifo.complete(first, false), Some('b'));
        assert_eq!(fifo.complete(first, false), None);
        assert_eq!(fifo.complete(second, true), Some('c'));
        Ok(())
    }

    #[test]
    fn a_tag_table_returns_each_request_once() -> Result {
        let mut table = TagTable::new(2)?;
        let (a, b) = (table.insert('a')?, table.insert('b')?);
        assert_eq!(table.insert('c'), Err(ENOMEM));
        assert_eq!([table.remove(b), table.remove(b)], [Some('b'), None]);
        assert_eq!(table.remove(u16::MAX), None);
        assert_eq!((table.insert('c'), table.remove(a)), (Ok(b), Some('a')));
        Ok(())
    }
}
