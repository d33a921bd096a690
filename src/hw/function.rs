// SPDX-License-Identifier: GPL-2.0

//! The PCI function: every access to its BARs.

use kernel::{
    device::{Core, Device},
    io::{poll::read_poll_timeout, Io},
    num::casts::u16_as_usize,
    pci::{self, DevresBar},
    prelude::*,
    sync::{
        barrier::{dma_mb, mb, Full, Write},
        Arc,
    },
    time::Delta,
};

use super::regs::*;
use crate::os::pages::{DmaPages, Pages};
use crate::os::{self, mmap::BarPage, DmaMemory};
use crate::proto::regs::{self, doorbell};

/// The BAR of the registers and the wake-up page.
pub(crate) const REGISTER_BAR: u32 = 0;
/// The BAR of the doorbell pages.
pub(crate) const DOORBELL_BAR: u32 = 2;
/// The BAR of the counting events' doorbells.
const COUNTER_BAR: u32 = 4;
const RESET_TIMEOUT: Delta = Delta::from_secs(2);

/// The NIC's PCI function with its BARs mapped. It lasts as long as the driver is bound.
pub(crate) struct PciFunction {
    registers: DevresBar<{ regs::BAR0_SIZE }>,
    doorbells: DevresBar<{ regs::DOORBELLS_SIZE }>,
    device: Arc<os::pci::Device>,
}

impl PciFunction {
    /// Maps the BARs of a function. `device` is the same function, enabled.
    pub(crate) fn new(
        pdev: &pci::Device<Core<'_>>,
        device: Arc<os::pci::Device>,
    ) -> Result<Arc<Self>> {
        let registers = pdev.iomap_region_sized(REGISTER_BAR, c"cxiverbs")?;
        let doorbells = pdev.iomap_region_sized(DOORBELL_BAR, c"cxiverbs")?;
        let this = Self {
            registers: registers.into_devres()?,
            doorbells: doorbells.into_devres()?,
            device,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Returns the kernel's `struct device`, for log messages.
    pub(crate) fn device(&self) -> &Device {
        (*self.device).as_ref()
    }

    /// Returns whether the device responds to register reads.
    pub(crate) fn is_present(&self) -> bool {
        let registers = self.registers.try_access();
        registers.is_some_and(|bar| bar.read(MAGIC).into_raw() == regs::MAGIC_VALUE)
    }

    /// Returns the interface version, `major << 16 | minor`, or fails if this driver does not
    /// support it.
    pub(super) fn check_version(&self) -> Result<u32> {
        if !self.is_present() {
            dev_err!(self.device(), "no CXI NIC answers\n");
            return Err(ENODEV);
        }
        let version = self.registers.try_access().ok_or(ENODEV)?.read(VERSION);
        if version.major().get() != u32::from(regs::VERSION_MAJOR) {
            dev_err!(
                self.device(),
                "the device has interface version {}.{}, but this driver needs {}.0\n",
                version.major().get(),
                version.minor().get(),
                regs::VERSION_MAJOR
            );
            return Err(EPROTONOSUPPORT);
        }
        Ok(version.into_raw())
    }

    /// Reads the status register.
    fn status(&self) -> Result<STATUS> {
        Ok(self.registers.try_access().ok_or(ENODEV)?.read(STATUS))
    }

    /// Returns whether the device is present, has no fatal error and accepts admin commands.
    pub(super) fn is_running(&self) -> bool {
        self.status()
            .is_ok_and(|status| status.ready() && status.admin() && !status.fatal())
    }

    /// Disables bus mastering and resets the device.
    ///
    /// Even if the reset fails, the device can no longer reach memory.
    pub(super) fn stop(&self) -> Result {
        self.device.set_master(false)?;
        let start = RESET::zeroed().with_start(true);
        self.registers.try_access().ok_or(ENODEV)?.write_reg(start);
        let status = || match self.status()? {
            gone if gone.into_raw() == u32::MAX => Err(ENODEV),
            status => Ok(status),
        };
        let idle = |status: &STATUS| status.into_raw() == regs::STATUS_READY;
        read_poll_timeout(status, idle, Delta::from_millis(1), RESET_TIMEOUT).map(drop)
    }

    /// Enables bus mastering, and starts the admin queue at bus address `queue`.
    pub(super) fn start(&self, queue: u64, entries: u32) -> Result {
        self.device.set_master(true)?;
        let bar = self.registers.try_access().ok_or(ENODEV)?;
        bar.write_reg(ADMIN_BASE_LO::from_raw(queue as u32));
        bar.write_reg(ADMIN_BASE_HI::from_raw((queue >> u32::BITS) as u32));
        bar.write_reg(ADMIN_ENTRIES::from_raw(entries));
        Ok(())
    }

    /// Tells the device how many admin commands have been written. With `poll`, it then watches
    /// the queue for more.
    pub(super) fn ring_admin(&self, tail: u32, poll: bool) -> Result {
        let bar = self.registers.try_access().ok_or(ENODEV)?;
        match poll {
            true => bar.write_reg(ADMIN_POLL::from_raw(tail)),
            false => bar.write_reg(ADMIN_TAIL::from_raw(tail)),
        }
        Ok(())
    }

    /// Rings doorbell number `bell` of a resource group, and wakes the device if it has stopped
    /// polling. Works in any context.
    pub(super) fn ring_doorbell(&self, group: u16, bell: u16) -> Result {
        let page = u16_as_usize(group) * regs::PAGE_SIZE;
        let summary = bell / doorbell::BELLS_PER_SUMMARY;
        let pages = self.doorbells.try_access().ok_or(ENODEV)?;
        pages.try_write8(1, page + doorbell::BELL + u16_as_usize(bell))?;
        dma_mb(Write);
        pages.try_write8(1, page + doorbell::SUMMARY + u16_as_usize(summary))?;
        // Either the device sees the bell before it sleeps, or we see that it sleeps.
        mb(Full);
        if pages.try_read32(page + doorbell::STATE)? == doorbell::ASLEEP {
            let wake = WAKE::zeroed().with_group(group);
            self.registers.try_access().ok_or(ENODEV)?.write_reg(wake);
        }
        Ok(())
    }

    /// Returns the doorbell page of the counting event `ct`, for its owner to map.
    pub(super) fn counter_doorbell(&self, ct: u16) -> Result<BarPage> {
        self.device.bar_page(COUNTER_BAR, ct.into())
    }

    /// Maps pages that a process has too, for the device's DMA.
    pub(super) fn map(&self, pages: Pages) -> Result<DmaPages> {
        self.device.map(pages)
    }

    /// Allocates `size` bytes of coherent DMA memory for the device.
    pub(super) fn allocate(&self, size: usize) -> Result<DmaMemory> {
        self.device.allocate(size)
    }
}
