// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The table of the links that have a state of their own.

use crate::link::Link;

/// Links by the index of their cable. Most cables have none.
#[derive(Default)]
pub(super) struct Links {
    by_cable: Vec<Option<Box<Link>>>,
    count: usize,
}

impl Links {
    /// Whether no cable has a link.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Returns a cable's link, if it has one.
    #[inline]
    pub(super) fn get(&self, cable: usize) -> Option<&Link> {
        self.by_cable.get(cable)?.as_deref()
    }

    /// Returns a cable's link, which `create` makes if there is none.
    #[inline(always)]
    pub(super) fn get_or_create(
        &mut self,
        cable: usize,
        create: impl FnOnce() -> Link,
    ) -> &mut Link {
        if self.get(cable).is_none() {
            self.insert(cable, create);
        }
        self.by_cable[cable].get_or_insert_default()
    }

    /// Gives a link to a cable that has none.
    #[cold]
    fn insert(&mut self, cable: usize, create: impl FnOnce() -> Link) {
        let len = self.by_cable.len().max(cable + 1);
        self.by_cable.resize_with(len, || None);
        self.by_cable[cable] = Some(Box::new(create()));
        self.count += 1;
    }

    /// Removes a cable's link if it is perfect and idle.
    #[inline]
    pub(super) fn remove_if_unused(&mut self, cable: usize) {
        if self.get(cable).is_some_and(Link::is_unused) {
            self.by_cable[cable] = None;
            self.count -= 1;
        }
    }
}
