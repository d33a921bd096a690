// SPDX-License-Identifier: GPL-2.0

//! Part of a dma-buf, mapped for the device until its exporter moves or revokes it.
//!
//! C header: `include/rdma/ib_umem.h`

use core::{ops::Range, ptr::NonNull};

use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    types::{Opaque, ScopeGuard},
};

use super::{
    bindings,
    paging::Source,
    revocable::RevocablePtr,
    umem::{self, Blocks},
    Access, Demand, PageTable, PagedMemory, Pager, PAGES_PER_BLOCK,
};
use crate::os::callback::callback;

/// What the exporter's callback needs. The buffer's reservation lock serialises its use.
struct Mapping {
    table: Arc<dyn PageTable>,
    /// The table has the pages below this number.
    mapped: Atomic<u64>,
    invalidations: Arc<Atomic<u64>>,
}

impl Mapping {
    /// Takes every page from the device.
    fn unmap(&self) {
        let count = self.mapped.xchg(0, Relaxed);
        (0..count).for_each(|page| self.table.unmap(page));
        if count != 0 {
            self.table.fence();
        }
        self.invalidations.add(count, Relaxed);
    }
}

/// The device's attachment to a dma-buf.
///
/// # Invariants
///
/// `raw` is from `ib_umem_dmabuf_get` on `device`, with [`OPS`], and this owns it. Its `private` is
/// null or points to `mapping`.
struct Attachment {
    raw: NonNull<bindings::ib_umem_dmabuf>,
    mapping: Arc<Mapping>,
    writable: bool,
    device: Arc<RevocablePtr<bindings::ib_device>>,
}

// SAFETY: Any task may use or release the attachment.
unsafe impl Send for Attachment {}

const OPS: &bindings::dma_buf_attach_ops = &bindings::dma_buf_attach_ops {
    allow_peer2peer: true,
    invalidate_mappings: callback(invalidate_mappings),
};

/// Gives the buffer's pages back to its exporter, which holds the reservation lock.
fn invalidate_mappings(attachment: &Opaque<bindings::dma_buf_attachment>) {
    // SAFETY: The core made the attachment for an `ib_umem_dmabuf` that outlasts it. By the
    // invariants of `Attachment` its `private` is null or a live mapping, and the lock protects it.
    unsafe {
        let raw = (*attachment.get()).importer_priv;
        let raw = raw.cast::<bindings::ib_umem_dmabuf>();
        if let Some(mapping) = (*raw).private.cast::<Mapping>().as_ref() {
            mapping.unmap();
        }
        bindings::ib_umem_dmabuf_unmap_pages(raw);
    }
}

impl Attachment {
    /// Calls `f` with the buffer's reservation lock held, unless the device is gone.
    fn locked<R>(&self, f: impl FnOnce(*mut bindings::ib_umem_dmabuf) -> Result<R>) -> Result<R> {
        let raw = self.raw.as_ptr();
        let call = |_| {
            // SAFETY: The attachment is valid by the invariants.
            unsafe { bindings::ib_umem_dmabuf_revoke_lock(raw) };
            // SAFETY: The lock was just taken.
            let unlock = || unsafe { bindings::ib_umem_dmabuf_revoke_unlock(raw) };
            let _locked = ScopeGuard::new(unlock);
            f(raw)
        };
        self.device.try_access(call).ok_or(ENODEV)?
    }

    /// Maps every page that the device lacks, and returns how many that were.
    fn map(&self) -> Result<u64> {
        let Mapping { table, mapped, .. } = &*self.mapping;
        self.locked(|raw| {
            // SAFETY: The lock is held. The mapping stays until the attachment is released.
            let blocks = unsafe {
                (*raw).private = Arc::as_ptr(&self.mapping).cast_mut().cast();
                to_result(bindings::ib_umem_dmabuf_map_pages(raw)).or(Err(EFAULT))?;
                let umem = &raw mut (*raw).umem;
                if bindings::ib_umem_find_best_pgsz(umem, PAGE_SIZE, (*umem).address as u64) == 0 {
                    return Err(EINVAL);
                }
                Blocks::new(umem, PAGE_SIZE)
            };
            let before = mapped.load(Relaxed);
            for (page, address) in (0..).zip(blocks).skip(before as usize) {
                if page == before || page % PAGES_PER_BLOCK == 0 {
                    table.reserve(page)?;
                }
                table.map(page, address, self.writable)?;
                mapped.store(page + 1, Relaxed);
            }
            Ok(mapped.load(Relaxed) - before)
        })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let _ = self.locked(|_| {
            self.mapping.unmap();
            Ok(())
        });
        // SAFETY: By the invariants this owns the memory, which begins with its `ib_umem`.
        let released = unsafe { umem::release(&self.device, self.raw.cast()) };
        if kernel::warn_on!(!released) {
            // The exporter can still call back.
            core::mem::forget(self.mapping.clone());
        }
    }
}

/// A dma-buf as a source of pages. It is mapped whole.
#[pin_data]
struct Buffer {
    #[pin]
    attachment: Mutex<Option<Attachment>>,
    invalidations: Arc<Atomic<u64>>,
}

impl Source for Buffer {
    fn populate(&self, _: Range<u64>, demand: Demand) -> Result<u64> {
        match self.attachment.lock().as_ref().ok_or(ENODEV)? {
            attachment if demand == Demand::Write && !attachment.writable => Err(EPERM),
            attachment => attachment.map(),
        }
    }

    fn close(&self) {
        *self.attachment.lock() = None;
    }

    fn invalidations(&self) -> &Atomic<u64> {
        &self.invalidations
    }
}

/// Attaches to `length` bytes at `offset` of the current process's dma-buf `fd`, and maps them in
/// `table`.
pub(super) fn attach(
    device: &Arc<RevocablePtr<bindings::ib_device>>,
    fd: c_int,
    (offset, length): (u64, u64),
    access: Access,
    table: Arc<dyn PageTable>,
) -> Result<PagedMemory> {
    let invalidations = Arc::new(Atomic::new(0), GFP_KERNEL_ACCOUNT)?;
    let mapping = Mapping {
        table,
        mapped: Atomic::new(0),
        invalidations: invalidations.clone(),
    };
    let mapping = Arc::new(mapping, GFP_KERNEL_ACCOUNT)?;
    let (offset, length) = (offset.try_into()?, length.try_into()?);
    let flags = u32::from(access) as c_int;
    // SAFETY: The device is valid during the access. One without a DMA device is refused.
    let get = |raw| unsafe { bindings::ib_umem_dmabuf_attach(raw, offset, length, fd, flags, OPS) };
    let raw = from_err_ptr(device.try_access(get).ok_or(ENODEV)?)?;
    // INVARIANT: The core has zeroed `private`.
    let attachment = Attachment {
        raw: NonNull::new(raw).ok_or(ENOMEM)?,
        mapping,
        writable: super::paging::is_writable(access),
        device: device.clone(),
    };
    attachment.map()?;
    let buffer = pin_init!(Buffer {
        attachment <- new_mutex!(Some(attachment)),
        invalidations,
    });
    let buffer: Arc<Buffer> = Arc::pin_init(buffer, GFP_KERNEL_ACCOUNT)?;
    Ok(PagedMemory(Pager(buffer)))
}
