// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! BAR2: polling doorbell pages, and putting idle ones to sleep without losing a wake-up.

use std::sync::atomic::{fence, AtomicU32, AtomicU64, Ordering};
use std::sync::Arc;

use vm_memory::{AtomicInteger, MmapRegion, VolatileMemory, VolatileSlice};

use crate::memory::prefetch_line_to_write;
use crate::proto::regs::doorbell::{
    ASLEEP, BELL, BELLS, BELLS_PER_SUMMARY, CROWDED, POLLED, STATE, SUMMARY,
};
use crate::proto::regs::PAGE_SIZE;

/// How long a page is polled after its last doorbell: longer than a busy vCPU waits for a core.
pub const POLL_TIME: u64 = 20_000_000;

const SUMMARY_WORDS: usize = (BELLS / BELLS_PER_SUMMARY) as usize / 8;
const WORDS_PER_SUMMARY: usize = BELLS_PER_SUMMARY as usize / 8;

/// A doorbell page that the NIC is polling, and when a doorbell in it was last rung.
struct PolledPage {
    group: u16,
    last_rung: u64,
    /// Which that was.
    last_bell: u16,
}

/// A NIC's doorbell pages, one for each resource group, and which of them it is polling.
pub(super) struct Doorbells {
    pages: DoorbellPages,
    polled: Vec<PolledPage>,
    oversubscribed: bool,
}

/// Atomic access to the memory of BAR2, which the guest writes concurrently.
struct DoorbellPages(Arc<MmapRegion>);

impl DoorbellPages {
    /// Returns the word at `offset` of a resource group's doorbell page.
    #[inline]
    fn word<T: AtomicInteger>(&self, group: u16, offset: usize) -> Option<&T> {
        self.0
            .get_atomic_ref(usize::from(group) * PAGE_SIZE + offset)
            .ok()
    }

    /// Writes the 32-bit word at `offset` of a resource group's doorbell page.
    fn set(&self, group: u16, offset: usize, value: u32) {
        if let Some(word) = self.word::<AtomicU32>(group, offset) {
            word.store(value, Ordering::Release);
        }
    }

    /// Whether any summary byte of a page is set. Reading leaves the cache line shared.
    #[inline(always)]
    fn is_rung(&self, group: u16) -> bool {
        let offset = usize::from(group) * PAGE_SIZE + SUMMARY;
        (self.0.get_array_ref::<u64>(offset, SUMMARY_WORDS))
            .is_ok_and(|words| (0..SUMMARY_WORDS).fold(0, |any, at| any | words.load(at)) != 0)
    }

    /// Clears a page's doorbells, adding those that were rung to `rung`. Says whether any were.
    #[inline(never)]
    fn collect(&self, group: u16, rung: &mut Vec<(u16, u16)>) -> bool {
        let Ok(page) = self.0.get_slice(usize::from(group) * PAGE_SIZE, PAGE_SIZE) else {
            return false;
        };
        let before = rung.len();
        for word in 0..SUMMARY_WORDS {
            for summary in take_bytes(&page, SUMMARY + word * 8) {
                let first = (word * 8 + summary) * WORDS_PER_SUMMARY;
                for word in first..first + WORDS_PER_SUMMARY {
                    for bell in take_bytes(&page, BELL + word * 8) {
                        rung.push((group, (word * 8 + bell) as u16));
                    }
                }
            }
        }
        rung.len() > before
    }
}

/// Clears eight bytes at `offset` of a doorbell page, and returns the positions of those set.
#[inline(always)]
fn take_bytes(page: &VolatileSlice, offset: usize) -> impl Iterator<Item = usize> + use<> {
    // Reading first leaves the cache line shared while nothing is rung.
    let word = page.get_atomic_ref::<AtomicU64>(offset).ok();
    let word = word.filter(|word| word.load(Ordering::Relaxed) != 0);
    let mut bytes = word.map_or(0, |word| word.swap(0, Ordering::SeqCst));
    std::iter::from_fn(move || {
        let position = (bytes != 0).then(|| bytes.trailing_zeros() as usize / 8)?;
        bytes &= !(0xff << (position * 8));
        Some(position)
    })
}

impl Doorbells {
    pub(super) fn new(region: Arc<MmapRegion>) -> Self {
        Self {
            pages: DoorbellPages(region),
            polled: Vec::new(),
            oversubscribed: false,
        }
    }

    /// Whether the guest is being told that the host is short of cores.
    pub(super) fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// Returns the memory of BAR2.
    pub(super) fn region(&self) -> Arc<MmapRegion> {
        self.pages.0.clone()
    }

    /// Zeroes a new resource group's doorbell page, and marks it as asleep: not being polled.
    pub(super) fn open(&mut self, group: u16) {
        for offset in (0..PAGE_SIZE).step_by(4) {
            self.pages.set(group, offset, 0);
        }
        self.pages.set(group, STATE, ASLEEP);
    }

    /// Stops polling a page, and marks it as having no device behind it.
    pub(super) fn close(&mut self, group: u16) {
        self.polled.retain(|page| page.group != group);
        self.pages.set(group, STATE, 0);
    }

    /// Starts or prolongs the polling of a resource group's page, and tells the guest so in it.
    pub(super) fn wake(&mut self, group: u16, now: u64) {
        match self.polled.iter_mut().find(|page| page.group == group) {
            Some(page) => page.last_rung = now,
            None => self.polled.push(PolledPage {
                group,
                last_rung: now,
                last_bell: 0,
            }),
        }
        self.pages.set(group, CROWDED, self.oversubscribed.into());
        self.pages.set(group, STATE, POLLED);
    }

    /// Whether any page is being polled.
    pub(super) fn is_polling(&self) -> bool {
        !self.polled.is_empty()
    }

    /// Sets the `CROWDED` word of each polled page, which asks waiting processes to yield.
    pub(super) fn set_oversubscribed(&mut self, oversubscribed: bool) {
        self.oversubscribed = oversubscribed;
        for page in &self.polled {
            self.pages.set(page.group, CROWDED, oversubscribed.into());
        }
    }

    /// Whether [`Doorbells::poll`] would do nothing.
    #[inline(always)]
    pub(super) fn is_quiet(&self, now: u64) -> bool {
        (self.polled.iter()).all(|page| {
            !self.pages.is_rung(page.group) && now.saturating_sub(page.last_rung) < POLL_TIME
        })
    }

    /// Clears every rung doorbell and adds its resource group and number to `rung`. Stops polling
    /// the pages that have been idle for `POLL_TIME`. Calls `prefetch` as soon as it sees a summary
    /// set.
    #[inline]
    pub(super) fn poll(&mut self, now: u64, rung: &mut Vec<(u16, u16)>, prefetch: impl Fn()) {
        let pages = &self.pages;
        self.polled.retain_mut(|page| {
            let is_rung = pages.is_rung(page.group);
            if is_rung {
                let bell = usize::from(page.group) * PAGE_SIZE + BELL + usize::from(page.last_bell);
                prefetch_line_to_write(&pages.0, bell);
                prefetch();
            }
            if !(is_rung && pages.collect(page.group, rung)) {
                if now.saturating_sub(page.last_rung) < POLL_TIME {
                    return true;
                }
                // The guest rings and then reads the state. So either it sees `ASLEEP` and wakes
                // the device, or the second scan sees its doorbell.
                pages.set(page.group, STATE, ASLEEP);
                fence(Ordering::SeqCst);
                if !pages.collect(page.group, rung) {
                    return false;
                }
                pages.set(page.group, STATE, POLLED);
            }
            page.last_rung = now;
            page.last_bell = rung.last().map_or(0, |&(_, bell)| bell);
            true
        });
    }
}
