// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Clearing the device memory, which is the second half of BAR2. The driver gives it out.

use vm_memory::VolatileMemory;

use super::admin::{require, AdminResult};
use super::Nic;
use crate::proto::admin::{AdminStatus, DeviceMemoryClear, Empty};
use crate::proto::regs::{DEVICE_MEMORY_SIZE, DOORBELLS_SIZE, PAGE_SIZE};

const PAGES: u32 = (DEVICE_MEMORY_SIZE / PAGE_SIZE) as u32;

impl Nic {
    /// Executes `DeviceMemoryClear`.
    pub(super) fn clear_device_memory(&mut self, request: DeviceMemoryClear) -> AdminResult {
        let end = request.first.saturating_add(request.pages);
        require(end <= PAGES, AdminStatus::Invalid)?;
        let bar = self.doorbells.region();
        for page in request.first..end {
            let page = bar.get_slice(DOORBELLS_SIZE + page as usize * PAGE_SIZE, PAGE_SIZE);
            page.or(Err(AdminStatus::Invalid))?
                .copy_from(&[0u8; PAGE_SIZE]);
        }
        self.device_memory_used = true;
        Ok(Empty {})
    }

    /// Clears all of it for the next guest. Unless it was used, it is left to take no memory.
    pub(super) fn erase_device_memory(&mut self) {
        if self.device_memory_used {
            // The range is valid.
            let _ = self.clear_device_memory(DeviceMemoryClear {
                first: 0,
                pages: PAGES,
            });
        }
    }
}
