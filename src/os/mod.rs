// SPDX-License-Identifier: GPL-2.0

//! The few kernel services that the kernel crate lacks.

mod binding;
mod bindings;
pub(crate) mod callback;
pub(crate) mod caller;
#[cfg(CONFIG_INFINIBAND_CXIVERBS_NATIVE)]
pub(crate) mod chardev;
pub(crate) mod class;
mod dma;
pub(crate) mod irq;
pub(crate) mod mmap;
pub(crate) mod netdev;
pub(crate) mod pages;
pub(crate) mod pci;
pub(crate) mod pci_driver;
pub(crate) mod periodic;
pub(crate) mod sysfs;
pub(crate) mod workqueue;

pub(crate) use dma::DmaMemory;

/// Returns an unpredictable number.
pub(crate) fn random() -> u64 {
    bindings::get_random_u64()
}

/// Returns the cookie of the network namespace that has the inode number `inode` now.
pub(crate) fn network_namespace_cookie(inode: u32) -> Option<u64> {
    Some(bindings::net_cookie_by_inode(inode)).filter(|&cookie| cookie != 0)
}

/// Returns the inode number of the network namespace with this `cookie`, if it still exists.
pub(crate) fn network_namespace_inode(cookie: u64) -> Option<u32> {
    Some(bindings::net_inode_by_cookie(cookie)).filter(|&inode| inode != 0)
}

/// Returns the host name, cut to 47 bytes and padded with zeros.
pub(crate) fn host_name() -> [u8; 48] {
    let mut name = [0; 48];
    // SAFETY: The helper writes at most that many bytes.
    unsafe { bindings::host_name(name.as_mut_ptr(), name.len()) };
    name
}
