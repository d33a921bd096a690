// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fabric's state: as JSON from the model, and as a table for people.

use cxi_sim::fabric::Fabric;
use cxi_sim::proto::counter::Counter;
use cxi_sim::switch::SWITCH_GUID;
use serde_json::{json, Map, Value};

use crate::link;

/// Returns the state of the switch and of every NIC, as the JSON of `status`.
pub fn collect(fabric: &mut Fabric) -> Value {
    let nics: Vec<_> = (0..fabric.switch().nics())
        .map(|nic| collect_nic(fabric, nic))
        .collect();
    let switch = fabric.switch();
    json!({
        "switch": {"guid": guid(SWITCH_GUID), "lid": switch.lid(), "sm_lid": switch.sm_lid()},
        "nics": nics,
    })
}

/// Returns one NIC's port state and counters as JSON.
fn collect_nic(fabric: &mut Fabric, nic: usize) -> Value {
    let names = Counter::ALL
        .iter()
        .map(|counter| counter.name().to_string_lossy().into_owned());
    let counters: Map<_, _> = names.zip(fabric.counters(nic).map(Value::from)).collect();
    let link = link::collect(fabric.link(nic));
    let port = fabric.switch().port(nic);
    let counts = &port.counters;
    json!({
        "nic": nic,
        "switch_port": nic + 1,
        "node_guid": guid(fabric.switch().node_guid(nic)),
        "port_guid": guid(port.guids[0]),
        "connected": port.present(),
        "plugged": !port.unplugged(),
        "state": format!("{:?}", port.info.state),
        "phys_state": format!("{:?}", port.info.phys_state),
        "lid": port.info.lid,
        "pkeys": port.pkeys.iter().filter(|&pkey| pkey & 0x7fff != 0).collect::<Vec<_>>(),
        "port_counters": {
            "xmit_bytes": counts.xmit_bytes,
            "rcv_bytes": counts.rcv_bytes,
            "unicast_xmit_packets": counts.unicast_xmit_packets,
            "unicast_rcv_packets": counts.unicast_rcv_packets,
            "multicast_xmit_packets": counts.multicast_xmit_packets,
            "multicast_rcv_packets": counts.multicast_rcv_packets,
            "xmit_discards": counts.xmit_discards,
            "link_downed": counts.link_downed,
            "pkey_violations": counts.pkey_violations,
            "qkey_violations": counts.qkey_violations,
            "vl15_dropped": counts.vl15_dropped,
            "rcv_errors": counts.rcv_errors,
            "xmit_wait": counts.xmit_wait,
        },
        "counters": counters,
        "link": link,
    })
}

/// Formats a GUID as a string, because not every JSON parser keeps 64 bits of a number.
fn guid(guid: u64) -> String {
    format!("{guid:#018x}")
}

/// Formats the JSON from [`collect`] as the table that `status` prints.
pub fn render(status: &Value) -> String {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let lid = |value: &Value| {
        if value == 0 {
            "-".to_owned()
        } else {
            text(value)
        }
    };
    let row = |[nic, guest, cable, state, lid, guid, sent, received]: [String; 8]| {
        format!("{nic:<4} {guest:<6} {cable:<6} {state:<7} {lid:<5} {guid:<18} {sent:>14} {received:>14}\n")
    };

    let switch = &status["switch"];
    let mut table = format!(
        "switch {}, LID {}, subnet manager's LID {}\n",
        text(&switch["guid"]),
        lid(&switch["lid"]),
        lid(&switch["sm_lid"]),
    );
    table += &row([
        "NIC",
        "GUEST",
        "CABLE",
        "STATE",
        "LID",
        "PORT GUID",
        "BYTES SENT",
        "RECEIVED",
    ]
    .map(Into::into));
    for nic in status["nics"].as_array().into_iter().flatten() {
        table += &row([
            text(&nic["nic"]),
            if nic["connected"] == true {
                "yes"
            } else {
                "no"
            }
            .into(),
            if nic["plugged"] == true { "in" } else { "out" }.into(),
            text(&nic["state"]),
            lid(&nic["lid"]),
            text(&nic["port_guid"]),
            text(&nic["port_counters"]["xmit_bytes"]),
            text(&nic["port_counters"]["rcv_bytes"]),
        ]);
    }
    for nic in status["nics"].as_array().into_iter().flatten() {
        let words = link::describe(&nic["link"]);
        if !words.is_empty() {
            table += &format!("link {}: {}\n", nic["nic"], words.join(", "));
        }
    }
    table
}
