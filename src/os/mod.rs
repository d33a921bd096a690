// SPDX-License-Identifier: GPL-2.0

//! The few kernel services that the kernel crate lacks.

mod binding;
mod bindings;
pub(crate) mod callback;
pub(crate) mod caller;
mod dma;
pub(crate) mod irq;
pub(crate) mod pci;
pub(crate) mod pci_driver;
pub(crate) mod periodic;

pub(crate) use dma::DmaMemory;

/// Returns an unpredictable number.
pub(crate) fn random() -> u64 {
    bindings::get_random_u64()
}

/// Returns the host name, cut to 47 bytes and padded with zeros.
pub(crate) fn host_name() -> [u8; 48] {
    let mut name = [0; 48];
    // SAFETY: The helper writes at most that many bytes.
    unsafe { bindings::host_name(name.as_mut_ptr(), name.len()) };
    name
}
