// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fabric's state: as JSON from the model, and as a table for people.

use crate::fabric::Fabric;
use crate::proto::counter::Counter;
use crate::subnet::{PortId, Subnet};
use serde_json::{json, Map, Value};

use super::link;
use super::names::port_name;

/// Returns the state of the switches and of every NIC, as the JSON of `status`.
pub fn collect(fabric: &Fabric) -> Value {
    let subnet = fabric.subnet();
    let nics: Value = (0..subnet.nics())
        .map(|nic| collect_nic(fabric, nic))
        .collect();
    let first = subnet
        .switches()
        .next()
        .map(|it| collect_switch(subnet, it));
    let mut status = json!({"switch": first, "nics": nics});
    if !subnet.is_built_in() {
        status["switches"] = subnet
            .switches()
            .map(|it| collect_switch(subnet, it))
            .collect();
        status["links"] = subnet
            .cable_ends()
            .filter_map(|it| collect_fault(fabric, it))
            .collect();
    }
    status
}

/// Returns the switch whose port 0 this is, as JSON.
fn collect_switch(subnet: &Subnet, port0: PortId) -> Value {
    let port = subnet.port(port0);
    let node = &subnet.topology().nodes[port.place.node];
    let mut switch =
        json!({"guid": guid(node.guid), "lid": port.info.lid, "sm_lid": subnet.sm_lid(port0)});
    if !subnet.is_built_in() {
        switch["id"] = node.id.as_str().into();
        switch["description"] = node.description.as_str().into();
        switch["powered"] = port.is_powered().into();
    }
    switch
}

/// Returns a port's link as JSON, if it is down or impaired.
fn collect_fault(fabric: &Fabric, port: PortId) -> Option<Value> {
    let subnet = fabric.subnet();
    let (cable, mut state) = subnet.cable_state(port)?;
    state
        .impairments
        .extend(link::impairments(fabric.link(port)));
    let ends = [port, subnet.peer(port)?];
    (!state.up || !state.impairments.is_empty()).then(|| {
        json!({
            "ends": ends.map(|end| port_name(subnet, end)),
            "plugged": cable.plugged,
            "up": state.up,
            "impairments": state.impairments,
            "link": link::collect(fabric.link(port)),
        })
    })
}

/// Returns one NIC's port state and counters as JSON.
fn collect_nic(fabric: &Fabric, nic: usize) -> Value {
    let names = Counter::ALL
        .iter()
        .map(|counter| counter.name().to_string_lossy().into_owned());
    let counters: Map<_, _> = names.zip(fabric.counters(nic).map(Value::from)).collect();
    let link = link::collect(fabric.link(nic));
    let (subnet, port) = (fabric.subnet(), fabric.subnet().port(nic));
    let counts = &port.counters;
    let mut status = json!({
        "nic": nic,
        "switch_port": subnet.peer(nic).map(|peer| subnet.port(peer).place.port),
        "node_guid": guid(subnet.node_guid(nic)),
        "port_guid": guid(port.guids[0]),
        "connected": port.is_powered(),
        "plugged": subnet.is_plugged(nic),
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
    });
    if let Some(host) = fabric.host_of(nic) {
        status["host"] = host.into();
    }
    status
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

    let items = |name: &str| status[name].as_array().into_iter().flatten();
    let switch = &status["switch"];
    let mut table = match items("switches").count() {
        0 if switch.is_null() => "no switch\n".to_owned(),
        0 | 1 => format!(
            "switch {}, LID {}, subnet manager's LID {}\n",
            text(&switch["guid"]),
            lid(&switch["lid"]),
            lid(&switch["sm_lid"]),
        ),
        count => {
            let mut managers = items("switches").map(|switch| &switch["sm_lid"]);
            let manager = managers.find(|&lid| lid != 0).unwrap_or(&switch["sm_lid"]);
            format!("{count} switches, subnet manager's LID {}\n", lid(manager))
        }
    };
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
    for nic in items("nics") {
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
    for nic in items("nics").filter(|_| status["links"].is_null()) {
        let words = link::describe(&nic["link"]);
        if !words.is_empty() {
            table += &format!("link {}: {}\n", nic["nic"], words.join(", "));
        }
    }
    // A name comes from a file, and must not drive the terminal.
    let name = |value: &Value| text(value).replace(char::is_control, " ");
    let mut placed: Vec<_> = items("nics")
        .filter(|nic| nic["host"] != Value::Null)
        .collect();
    placed.sort_by_key(|nic| nic["host"].as_str());
    for nics in placed.chunk_by(|a, b| a["host"] == b["host"]) {
        let numbers: Vec<_> = nics.iter().map(|nic| text(&nic["nic"])).collect();
        table += &format!(
            "on {}: NIC {}\n",
            name(&nics[0]["host"]),
            numbers.join(", ")
        );
    }
    for switch in items("switches").filter(|switch| switch["powered"] == false) {
        table += &format!("switch {}: no power\n", name(&switch["id"]));
    }
    for link in items("links") {
        let state = match (link["plugged"] == true, link["up"] == true) {
            (false, _) => Some("cable out".to_owned()),
            (true, up) => (!up).then(|| "down".to_owned()),
        };
        let impairments = link["impairments"].as_array().into_iter().flatten();
        let words: Vec<_> = state.into_iter().chain(impairments.map(text)).collect();
        let [from, to] = [0, 1].map(|end| name(&link["ends"][end]));
        table += &format!("link {from} to {to}: {}\n", words.join(", "));
    }
    table
}
