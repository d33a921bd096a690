// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a NIC's resets do to its link.

use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::mad::{self, class, method, Header};
use cxi_sim::subnet::{MadPacket, SubnetEvent};

use crate::bed::*;

/// Asks the switch for the LinkDownedCounter of the port that leads to NIC 1.
fn link_downed(bed: &mut Bed) -> u8 {
    const PORT_COUNTERS: u16 = 0x12;
    let mut mad = [0; mad::SIZE];
    Header {
        base_version: 1,
        class: class::PERFORMANCE,
        class_version: 1,
        method: method::GET,
        attribute: PORT_COUNTERS,
        ..Header::default()
    }
    .encode(&mut mad);
    mad[mad::DATA + 1] = 2;
    let request = MadPacket {
        slid: 1,
        dlid: 3,
        sl: 0,
        pkey: 0xffff,
        source_qp: 1,
        dest_qp: 1,
        mad,
    };
    bed.run(0);
    bed.tell_switch(0, request);
    let Some(SubnetEvent::Send(_, response)) = bed.fabric.subnet_mut().next_event() else {
        panic!("the switch did not answer");
    };
    response.mad[mad::DATA + 7]
}

#[test]
fn only_a_link_that_a_driver_has_used_counts_as_downed() {
    let mut bed = Bed::new(2);
    assert_eq!(link_downed(&mut bed), 0);
    // A reboot: the machine is reset, and the next driver resets the NIC again.
    bed.fabric.reset(1);
    bed.fabric.reset(1);
    bed.start(1);
    assert_eq!(link_downed(&mut bed), 1);
    bed.fabric.disconnect(1);
    assert_eq!(link_downed(&mut bed), 2);
}
