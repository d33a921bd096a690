// SPDX-License-Identifier: GPL-2.0

//! The data path of the kernel's consumers, which cannot create queues.

use kernel::prelude::*;

use super::{cq::Cq, device::Device, mr::Mr, qp::Qp, srq::Srq};
use crate::rdma::{Arm, Completions, FastReg, Poll, PostRecv, PostSend, RecvList, SendList};

impl PostSend<Device> for Qp {
    fn post_send(&self, _: &mut SendList<'_, Device>) -> Result {
        Err(EOPNOTSUPP)
    }
}

impl PostRecv for Qp {
    fn post_recv(&self, _: &mut RecvList<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}

impl PostRecv for Srq {
    fn post_recv(&self, _: &mut RecvList<'_>) -> Result {
        Err(EOPNOTSUPP)
    }
}

impl Poll for Cq {
    fn poll(&self, _: &mut Completions<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    fn arm(&self, _: Arm) -> Result<bool> {
        Err(EOPNOTSUPP)
    }
}

impl FastReg for Mr {
    fn set_page(&self, _: u32, _: u64) -> Result {
        Err(EOPNOTSUPP)
    }
}
