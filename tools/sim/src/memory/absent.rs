// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Telling a page fault from a DMA fault that no retry can cure.
//!
//! A copy does not look for absent pages in advance, so those that are present cost nothing extra.

use super::{ScatterList, Span};
use crate::proto::memory::SMALL_PAGE_SHIFT;
use crate::proto::paging::FaultInfo;

/// How far from its start a copy can have got: more than any burst.
const REACH: u64 = 8 << 20;

impl Span {
    /// Returns the pages of an on-demand span from its byte `offset` to its end.
    fn pages_from(&self, offset: u64, write: bool) -> Option<FaultInfo> {
        let page_of = |byte| (u64::from(self.table.offset) + self.start + byte) >> SMALL_PAGE_SHIFT;
        let page = page_of(offset);
        self.table.on_demand.then(|| FaultInfo {
            root: self.table.root,
            page,
            pages: u32::try_from(page_of(self.len - 1) - page + 1).unwrap_or(u32::MAX),
            write,
        })
    }
}

impl ScatterList<'_> {
    /// After a copy from `offset` on has failed, returns the on-demand pages that it lacked, or
    /// `None` if it failed for another reason.
    ///
    /// The guest may have made them present meanwhile. They are then taken to be the first.
    #[cold]
    pub(crate) fn absent_pages(&self, offset: u32, write: bool) -> Option<FaultInfo> {
        self.spans.iter().find(|span| span.table.on_demand)?;
        let (mut at, mut left, mut first) = (u64::from(offset), REACH, None);
        for span in self.spans {
            while at < span.len && left > 0 {
                first = first.or(span.pages_from(at, write));
                let wanted = left.min(span.len - at);
                let found = (self.memory).translate(&span.table, span.start + at, wanted, write);
                let Ok((addr, len)) = found else {
                    return span.pages_from(at, write);
                };
                let len = self.memory.contiguous_slice(addr, len, write).ok()?.len() as u64;
                (at, left) = (at + len, left - len);
            }
            at = at.saturating_sub(span.len);
        }
        first
    }
}
