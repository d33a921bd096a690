// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The Portals objects. The programs in `tools/testing/c/native` check their formats against HPE's.

mod doorbells;
mod lists;
mod owners;
mod reliability;

use cxi_sim::proto::code::ReturnCode;
use cxi_sim::proto::counter::Counter;
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::portals::admin::*;
use cxi_sim::proto::portals::command::*;
use cxi_sim::proto::portals::event::*;

use crate::bed::portals::*;
use crate::bed::{Bed, MILLISECOND};

const SECOND: u64 = 1000 * MILLISECOND;
const ACKED: (EventKind, ReturnCode) = (EventKind::Ack, ReturnCode::Ok);
const ARRIVED: (EventKind, ReturnCode) = (EventKind::Put, ReturnCode::Ok);

/// Returns two processes on two NICs. The second takes any message.
fn pair() -> (Bed, Process, Process) {
    let mut bed = Bed::new(2);
    let (a, mut b) = (bed.process(0, 42), bed.process(1, 42));
    let entry = b.entry();
    bed.target(&mut b, QueueOpcode::Append, entry);
    (bed, a, b)
}

/// Has `from` put 8 bytes to `to` with each of these match bits.
fn put_each(bed: &mut Bed, from: &mut Process, to: &Process, bits: impl Iterator<Item = u64>) {
    let put = |match_bits| {
        from.transfer(
            TransferOpcode::Put,
            DmaCommand {
                match_bits,
                ..from.dma(to, 8)
            },
        )
    };
    let slots: Vec<_> = bits.map(put).collect();
    bed.transmit(from, &slots);
}
