// SPDX-License-Identifier: GPL-2.0

//! Bringing in the pages of on-demand and dma-buf regions, for page faults and on advice.
//!
//! A process decides how long its page takes to come. So each region has a queue and workers of its
//! own, and nothing waits for those: one that is stuck holds nothing of the device's.

use core::ops::Range;

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

use crate::proto::{memory::TABLE_ENTRIES, paging::FaultInfo};
use crate::rdma::{self, Demand, PagedMemory, Pager, PagingStatistics, PAGES_PER_BLOCK};
use crate::{hw, os::workqueue::UserQueue};

/// The most workers of a region.
const MAX_WORKERS: u32 = 8;
/// How many of them may follow advice at once. The others are kept for faults.
const MAX_ADVISED: u32 = MAX_WORKERS / 2;
/// The most pages that one fault brings in: 16 MiB.
const MAX_FAULT_PAGES: u32 = 4096;
/// The most waiting requests of a region with which a fault is still queued. Each end of a QP has one
/// at a time.
const MAX_FAULTS: usize = 1 << 17;
/// The same for advice.
const MAX_ADVICE: usize = 1024;

static_assert!(PAGES_PER_BLOCK == TABLE_ENTRIES as u64);

impl rdma::PageTable for hw::OnDemandTable {
    fn reserve(&self, page: u64) -> Result {
        match self.reserve(page) {
            // `map` then says the same, and all is tried again.
            Err(EAGAIN) => Ok(()),
            result => result,
        }
    }

    fn map(&self, page: u64, address: u64, writable: bool) -> Result {
        self.map(page, address, writable)
    }

    fn unmap(&self, page: u64) {
        self.unmap(page);
    }

    fn fence(&self) {
        self.fence();
    }
}

/// Pages that a worker is to bring in.
struct Request {
    pages: Range<u64>,
    demand: Demand,
    /// The number of the device's fault, or `None` for advice.
    fault: Option<u32>,
}

/// A region's waiting requests.
struct Queue {
    /// The device, until the region is gone.
    nic: Option<Arc<hw::Nic>>,
    /// By whether they are advice, which comes last, and then by age.
    requests: RBTree<(bool, u64), Request>,
    length: usize,
    /// How many were ever queued.
    queued: u64,
    workers: u32,
    /// How many of those are following advice.
    advised: u32,
}

/// What brings in the pages of one region.
#[pin_data]
pub(super) struct Paging {
    pager: Pager,
    /// Where the workers run.
    workqueue: UserQueue,
    #[pin]
    queue: Mutex<Queue>,
    faults: Atomic<u64>,
    prefetches: Atomic<u64>,
}

impl Paging {
    /// Serves the faults in `table` from `memory`. Returns the table for the region's MD too, which
    /// keeps them both.
    pub(super) fn start(
        nic: &Arc<hw::Nic>,
        table: &Arc<hw::OnDemandTable>,
        memory: PagedMemory,
    ) -> Result<(Arc<Self>, hw::PageTable)> {
        let (pager, workqueue) = (memory.pager(), UserQueue::of_caller()?);
        let this = pin_init!(Self {
            pager,
            workqueue,
            queue <- new_mutex!(Queue {
                nic: Some(nic.clone()),
                requests: RBTree::new(),
                length: 0,
                queued: 0,
                workers: 0,
                advised: 0,
            }),
            faults: Atomic::new(0),
            prefetches: Atomic::new(0),
        });
        let this = Arc::pin_init(this, GFP_KERNEL_ACCOUNT)?;
        let handler = KBox::new(Handler(this.clone()), GFP_KERNEL_ACCOUNT)?;
        let backing = (hw::FaultSubscription::new(table, handler)?, memory);
        Ok((this, hw::PageTable::on_demand(table).backed_by(backing)?))
    }

    /// Queues a request, and starts a worker if the region has room for one.
    fn enqueue(this: &Arc<Self>, request: Request) -> Result {
        let is_advice = request.fault.is_none();
        let mut queue = this.queue.lock();
        if queue.length >= if is_advice { MAX_ADVICE } else { MAX_FAULTS } {
            return Err(EAGAIN);
        }
        if queue.workers < MAX_WORKERS {
            let worker = this.clone();
            this.workqueue.spawn(move || worker.work())?;
            queue.workers += 1;
        }
        let key = (is_advice, queue.queued);
        (queue.requests).try_create_and_insert(key, request, GFP_KERNEL_ACCOUNT)?;
        queue.queued += 1;
        queue.length += 1;
        Ok(())
    }

    /// Takes the next request for a worker. If there is none, the worker must end.
    fn dequeue(&self) -> Option<Request> {
        let mut queue = self.queue.lock();
        // Advice that is left waiting is taken by a worker that is following advice now.
        let takes_advice = queue.advised < MAX_ADVISED;
        let first = queue.requests.cursor_front_mut();
        let first = first.filter(|first| takes_advice || first.current().1.fault.is_some());
        let request = first.map(|first| first.remove_current().1.to_key_value().1);
        match &request {
            Some(request) => {
                queue.length -= 1;
                queue.advised += u32::from(request.fault.is_none());
            }
            None => queue.workers -= 1,
        }
        request
    }

    /// Serves requests until there is none.
    fn work(&self) {
        while let Some(request) = self.dequeue() {
            let Some(fault) = request.fault else {
                // Nobody waits for advice.
                let _ = self.prefetch(request.pages, request.demand);
                self.queue.lock().advised -= 1;
                continue;
            };
            // If the pages kept changing, the device is left to ask again.
            let failed = !matches!(
                self.resolve(request.pages, request.demand),
                Ok(()) | Err(EBUSY)
            );
            if let Some(nic) = &self.queue.lock().nic {
                nic.end_fault(fault, failed);
            }
        }
    }

    /// Brings in the first of `pages`, and as many of the others as is easy. The operation gets as far
    /// as the first page that the process lacks, and only then fails.
    fn resolve(&self, mut pages: Range<u64>, demand: Demand) -> Result {
        loop {
            let count = pages.end - pages.start;
            match self.pager.populate(pages.clone(), demand) {
                Err(EFAULT | EPERM | EBUSY) if count > 1 => pages.end = pages.start + count / 2,
                result => return result.map(|mapped| self.faults.add(mapped, Relaxed)),
            }
        }
    }

    /// Brings in pages on the process's advice, and waits for them.
    pub(super) fn prefetch(&self, pages: Range<u64>, demand: Demand) -> Result {
        let mapped = self.pager.populate(pages, demand)?;
        self.prefetches.add(mapped, Relaxed);
        Ok(())
    }

    /// Has a worker do [`Self::prefetch`], unless too much advice is waiting.
    pub(super) fn prefetch_later(this: &Arc<Self>, pages: Range<u64>, demand: Demand) {
        let fault = None;
        let _ = Self::enqueue(
            this,
            Request {
                pages,
                demand,
                fault,
            },
        );
    }

    /// Returns the counts of the pages that have come and gone.
    pub(super) fn statistics(&self) -> PagingStatistics {
        PagingStatistics {
            faults: self.faults.load(Relaxed),
            prefetches: self.prefetches.load(Relaxed),
            invalidations: self.pager.invalidations(),
        }
    }
}

/// Queues a region's faults. Dropping it takes the device from the workers.
struct Handler(Arc<Paging>);

impl hw::FaultHandler for Handler {
    fn begin(&self, fault: u32, info: FaultInfo) -> Result {
        let request = Request {
            pages: info.page..info.page + u64::from(info.pages.min(MAX_FAULT_PAGES)),
            demand: if info.write {
                Demand::Write
            } else {
                Demand::Read
            },
            fault: Some(fault),
        };
        Paging::enqueue(&self.0, request)
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        let _nic = self.0.queue.lock().nic.take();
    }
}
