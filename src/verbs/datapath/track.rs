// SPDX-License-Identifier: GPL-2.0

//! The requests that the device has been given, and which of them an event may complete.
//!
//! A completion makes a kernel consumer call through a pointer, so a request must complete once, and
//! only if it was posted. Events carry tickets that are checked here; nothing else in them is
//! believed.

use kernel::{num::casts::u32_as_usize, prelude::*};

/// Returns `count` empty places.
fn places<T>(count: u32) -> Result<KVVec<Option<T>>> {
    let mut places = KVVec::with_capacity(u32_as_usize(count), GFP_KERNEL)?;
    for _ in 0..count {
        places.push(None, GFP_KERNEL)?;
    }
    Ok(places)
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
    ticket: u16,
}

impl<T> Fifo<T> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        if depth > u16::MAX.into() {
            return Err(EINVAL);
        }
        Ok(Self {
            entries: places(depth)?,
            first: 0,
            len: 0,
            ticket: 0,
        })
    }

    fn entry(&mut self, age: usize) -> Option<&mut Option<Entry<T>>> {
        let place = (self.first + age).checked_rem(self.entries.len())?;
        self.entries.get_mut(place)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the next request's ticket, or `ENOMEM` if there is no room for it.
    pub(super) fn next_ticket(&self) -> Result<u16> {
        if self.len == self.entries.len() {
            return Err(ENOMEM);
        }
        Ok(self.ticket.wrapping_add(self.len.try_into()?))
    }

    /// Adds a request. Unless it is `signaled`, it completes only if it fails.
    pub(super) fn push(&mut self, request: T, signaled: bool) -> Result<u16> {
        let ticket = self.next_ticket()?;
        *self.entry(self.len).ok_or(ENOMEM)? = Some(Entry { request, signaled });
        self.len += 1;
        Ok(ticket)
    }

    /// Takes the oldest request.
    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.entry(0)?.take()?;
        self.first = (self.first + 1) % self.entries.len();
        self.len -= 1;
        self.ticket = self.ticket.wrapping_add(1);
        Some(entry.request)
    }

    /// Takes a request that an event names, and the unsignaled ones before it.
    ///
    /// Changes nothing if no correct device could have sent that event.
    pub(super) fn complete(&mut self, ticket: u16, failed: bool) -> Option<T> {
        let age = usize::from(ticket.wrapping_sub(self.ticket));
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
pub(super) struct Bag<T> {
    entries: KVVec<Option<T>>,
    /// The free places, least recently used first, so that a repeated event finds nothing.
    free: Fifo<u16>,
}

impl<T> Bag<T> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        let mut free = Fifo::new(depth)?;
        for place in 0..depth.try_into()? {
            free.push(place, true)?;
        }
        let entries = places(depth)?;
        Ok(Self { entries, free })
    }

    /// Returns the next request's ticket, or `ENOMEM` if there is no room for it.
    pub(super) fn next_ticket(&mut self) -> Result<u16> {
        let oldest = self.free.entry(0).and_then(|entry| entry.as_ref());
        oldest.map(|entry| entry.request).ok_or(ENOMEM)
    }

    pub(super) fn insert(&mut self, request: T) -> Result<u16> {
        let place = self.free.pop().ok_or(ENOMEM)?;
        *self.entries.get_mut(usize::from(place)).ok_or(ENOMEM)? = Some(request);
        Ok(place)
    }

    pub(super) fn remove(&mut self, ticket: u16) -> Option<T> {
        let request = self.entries.get_mut(usize::from(ticket))?.take()?;
        self.free.push(ticket, true).ok()?;
        Some(request)
    }
}

#[kunit_tests(cxiverbs_track)]
mod tests {
    use super::*;

    #[test]
    fn a_fifo_keeps_order_while_places_and_tickets_wrap() -> Result {
        let mut fifo = Fifo::new(3)?;
        fifo.ticket = u16::MAX - 7;
        for round in 0..10 {
            fifo.push(round, false)?;
            let ticket = fifo.push(round + 100, true)?;
            assert_eq!(fifo.complete(ticket, false), Some(round + 100));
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
    fn impossible_events_complete_nothing() -> Result {
        let mut fifo = Fifo::new(4)?;
        let quiet = fifo.push('a', false)?;
        let first = fifo.push('b', true)?;
        let second = fifo.push('c', false)?;
        assert_eq!(fifo.complete(quiet, false), None);
        assert_eq!(fifo.complete(second, true), None);
        assert_eq!(fifo.complete(second + 1, true), None);
        assert_eq!(fifo.complete(first, false), Some('b'));
        assert_eq!(fifo.complete(first, false), None);
        assert_eq!(fifo.complete(second, true), Some('c'));
        Ok(())
    }

    #[test]
    fn a_bag_gives_each_request_back_once() -> Result {
        let mut bag = Bag::new(2)?;
        let (a, b) = (bag.insert('a')?, bag.insert('b')?);
        assert_eq!(bag.insert('c'), Err(ENOMEM));
        assert_eq!([bag.remove(b), bag.remove(b)], [Some('b'), None]);
        assert_eq!(bag.remove(u16::MAX), None);
        assert_eq!((bag.insert('c'), bag.remove(a)), (Ok(b), Some('a')));
        Ok(())
    }
}
