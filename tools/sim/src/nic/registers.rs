// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The registers of BAR0.

use super::Nic;
use crate::proto::counter::Counter;
use crate::proto::regs;

impl Nic {
    /// Reads the 32-bit register at `offset`. One that does not exist reads as 0, and every
    /// one as all ones under the fault that asks for it.
    pub(crate) fn read_register(&self, offset: usize) -> u32 {
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        match offset {
            _ if self.reads_all_ones() => u32::MAX,
            regs::MAGIC => regs::MAGIC_VALUE,
            regs::VERSION => {
                let (major, minor) = self
                    .faults
                    .version
                    .unwrap_or((regs::VERSION_MAJOR, regs::VERSION_MINOR));
                (u32::from(major) << 16) | u32::from(minor)
            }
            regs::STATUS => {
                // After a reset, this bit promises that no more memory will be written.
                bit(self.is_started() || !self.is_stalled(), regs::STATUS_READY)
                    | bit(self.is_started(), regs::STATUS_ADMIN)
                    | bit(self.fatal, regs::STATUS_FATAL)
            }
            regs::ADMIN_BASE_LO => self.admin.base as u32,
            regs::ADMIN_BASE_HI => (self.admin.base >> 32) as u32,
            regs::ADMIN_ENTRIES => self.admin.entries,
            regs::ADMIN_TAIL => self.admin.tail,
            regs::CLOCK_LO => self.now as u32,
            regs::CLOCK_HI => (self.now >> 32) as u32,
            _ => 0,
        }
    }

    /// Writes any register of BAR0 but RESET, which involves the switch. A stopped NIC ignores it.
    pub(crate) fn write_register(&mut self, offset: usize, value: u32) {
        if !self.is_running() {
            return;
        }
        let started = self.is_started();
        let base = self.admin.base;
        match offset {
            regs::ADMIN_BASE_LO if !started => {
                self.admin.base = (base >> 32 << 32) | u64::from(value)
            }
            regs::ADMIN_BASE_HI if !started => {
                self.admin.base = (u64::from(value) << 32) | u64::from(base as u32);
            }
            regs::ADMIN_ENTRIES if !started => self.start_admin(value),
            regs::ADMIN_TAIL if started => self.submit_admin(value),
            regs::ADMIN_POLL if started => self.submit_and_poll_admin(value),
            regs::WAKE | regs::YIELD => {
                self.counters[if offset == regs::WAKE {
                    Counter::Wakeups
                } else {
                    Counter::Yields
                }] += 1;
                if self.groups.get(value).is_some() {
                    self.doorbells.wake(value as u16, self.now);
                }
            }
            _ => {}
        }
    }
}
