// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic qp`. Each is a counter set of the device.

use kernel::{prelude::*, sync::Arc};

use super::device::Device;
use crate::{hw, rdma};

impl rdma::CounterSet<Device> for hw::CounterSet {
    fn create(device: &Arc<Device>) -> Result<Self> {
        Self::create(&device.nic)
    }

    fn number(&self) -> u32 {
        self.index().into()
    }

    fn read(&self, values: &mut [u64]) -> Result {
        // The driver's refusals follow, which are no QP's and stay zero.
        for (value, count) in values.iter_mut().zip(self.counters()?) {
            *value = count;
        }
        Ok(())
    }
}
