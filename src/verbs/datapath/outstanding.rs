// SPDX-License-Identifier: GPL-2.0

//! The requests that the device has been given, and which of them an event may complete.
//!
//! A completion makes a kernel consumer call through a pointer, so a request must complete once, and
//! only if it was posted. Events carry tickets that are checked here; nothing else in them is
//! believed.

use kernel::{num::casts::u32_as_usize, prelude::*};

/// Returns `count` empty places.
fn empty_entries<T>(count: u32) -> Result<KVVec<Option<T>>> {
    let mut entries = KVVec::with_capacity(u32_as_usize(count), GFP_KERNEL)?;
    for _ in 0..count {
        entries.push(None, GFP_KERNEL)?;
    }
    Ok(entries)
}

struct Entry<T> {
    request: T,
    signaled: bool,
}

/// Requests that complete in order. Their tickets count up, modulo 2^16.
pub(super) struct Fifo<T> {
    entries: KVVec<Option<Entry<T>>>,
    /// The place of the oldest request.
    first: usize,
    len: usize,
    /// The ticket of the oldest request.
    tag: u16,
}

impl<T> Fifo<T> {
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

    fn entry(&mut self, age: usize) -> Option<&mut Option<Entry<T>>> {
        let index = (self.first + age).checked_rem(self.entries.len())?;
        self.entries.get_mut(index)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the next request's ticket, or `ENOMEM` if there is no room for it.
    pub(super) fn next_tag(&self) -> Result<u16> {
        if self.len == self.entries.len() {
            return Err(ENOMEM);
        }
        Ok(self.tag.wrapping_add(self.len.try_into()?))
    }

    /// Adds a request. Unless it is `signaled`, it completes only if it fails.
    pub(super) fn push(&mut self, request: T, signaled: bool) -> Result<u16> {
        let tag = self.next_tag()?;
        *self.entry(self.len).ok_or(ENOMEM)? = Some(Entry { request, signaled });
        self.len += 1;
        Ok(tag)
    }

    /// Takes the oldest request.
    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.entry(0)?.take()?;
        self.first = (self.first + 1) % self.entries.len();
        self.len -= 1;
        self.tag = self.tag.wrapping_add(1);
        Some(entry.request)
    }

    /// Takes a request that an event names, and the unsignaled ones before it.
    ///
    /// Changes nothing if no correct device could have sent that event.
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

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

/// Requests that complete in any order. A ticket is a place.
pub(super) struct TagTable<T> {
    entries: KVVec<Option<T>>,
    /// The free places, least recently used first, so that a repeated event finds nothing.
    free: Fifo<u16>,
}

impl<T> TagTable<T> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        let mut free = Fifo::new(depth)?;
        for index in 0..depth.try_into()? {
            free.push(index, true)?;
        }
        let entries = empty_entries(depth)?;
        Ok(Self { entries, free })
    }

    /// Returns the next request's ticket, or `ENOMEM` if there is no room for it.
    pub(super) fn next_tag(&mut self) -> Result<u16> {
        let oldest = self.free.entry(0).and_then(|entry| entry.as_ref());
        oldest.map(|entry| entry.request).ok_or(ENOMEM)
    }

    pub(super) fn insert(&mut self, request: T) -> Result<u16> {
        let index = self.free.pop().ok_or(ENOMEM)?;
        *self.entries.get_mut(usize::from(index)).ok_or(ENOMEM)? = Some(request);
        Ok(index)
    }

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
