// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Trap 144 from a NIC's agent.

use cxi_sim::proto::layout::Attribute;
use cxi_sim::proto::mad::attribute::{capability, id, PortInfo};
use cxi_sim::proto::mad::trap::Trap;
use cxi_sim::proto::mad::{self, method, Header};

use crate::subnet::*;

/// Returns the trap that NIC 1 sends a second later.
fn next_trap(subnet: &mut Subnet) -> Option<Trap> {
    subnet.now += SECOND;
    subnet.next_trap(1)
}

/// Gives NIC 1's agent the TrapRepress for `trap`.
fn repress(subnet: &mut Subnet, trap: &Trap, m_key: u64) {
    let mut mad = trap.mad;
    Header {
        method: method::TRAP_REPRESS,
        m_key,
        ..Header::decode(&mad)
    }
    .encode(&mut mad);
    assert_eq!(subnet.process(1, &mad).1, None);
}

/// Returns a trap's OtherLocalChanges and NodeDescriptionChange bytes.
fn flags(trap: &Trap) -> [u8; 2] {
    [15, 21].map(|offset| trap.mad[mad::DATA + offset])
}

#[test]
fn a_new_capability_mask_is_trapped_until_repressed() {
    let mut subnet = Subnet::managed(2);
    subnet.agents[1].modify_capabilities(0, capability::SM);
    assert_eq!(next_trap(&mut subnet), None);

    subnet.agents[1].modify_capabilities(capability::SM, 0);
    let trap = next_trap(&mut subnet).unwrap();
    let port: PortInfo = subnet.get(Node::Nic(1), id::PORT_INFO, 1).unwrap();
    let (own, mask) = (lid(1).to_be_bytes(), port.capabilities.to_be_bytes());
    let notice = [
        &[0x84, 0, 0, 1, 0, 144],
        &own[..],
        &[0; 4],
        &own,
        &[0; 2],
        &mask,
        &[0; 2],
    ];
    assert_eq!(trap.mad[mad::DATA..][..22], notice.concat());
    assert_eq!((trap.dlid, &trap.mad[..4]), (lid(0), &[1, 1, 1, 5][..]));

    subnet.now += SECOND - 1;
    assert_eq!(subnet.next_trap(1), None);
    assert_eq!(next_trap(&mut subnet).as_ref(), Some(&trap));
    repress(&mut subnet, &trap, 0);
    assert_eq!(next_trap(&mut subnet), None);
}

#[test]
fn a_late_repress_loses_no_change() {
    let mut subnet = Subnet::managed(2);
    subnet.agents[1].set_description(&[b'a'; 64]);
    let first = next_trap(&mut subnet).unwrap();
    subnet.agents[1].modify_capabilities(capability::SM, 0);
    repress(&mut subnet, &first, 0);
    let second = next_trap(&mut subnet).unwrap();
    repress(&mut subnet, &second, 0);
    subnet.agents[1].modify_capabilities(0, capability::SM);
    let third = next_trap(&mut subnet).unwrap();
    assert_eq!(
        [&first, &second, &third].map(flags),
        [[1, 1], [1, 1], [0, 0]]
    );
}

#[test]
fn a_repress_needs_the_m_key_and_a_trap_ends_without_one() {
    let mut subnet = Subnet::managed(2);
    subnet
        .change_port(Node::Nic(1), 1, |info| info.m_key = 7)
        .unwrap();
    subnet.agents[1].set_description(&[b'a'; 64]);
    let trap = next_trap(&mut subnet).unwrap();
    repress(&mut subnet, &trap, 8);
    let repeats = std::iter::from_fn(|| next_trap(&mut subnet)).take(100);
    assert_eq!(repeats.count(), 7);
}

#[test]
fn only_a_change_after_discovery_is_trapped_and_only_to_a_known_manager() {
    for early in [true, false] {
        let mut subnet = Subnet::new(2, false);
        if !early {
            let _: [u8; 64] = subnet.get(Node::Nic(1), id::NODE_DESCRIPTION, 0).unwrap();
        }
        subnet.agents[1].set_description(&[b'a'; 64]);
        assert_eq!(next_trap(&mut subnet), None);
        subnet
            .change_port(Node::Nic(1), 1, |info| (info.lid, info.sm_lid) = (2, 1))
            .unwrap();
        assert_eq!(next_trap(&mut subnet).is_none(), early);
    }
}
