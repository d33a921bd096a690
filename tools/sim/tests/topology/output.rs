// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A snapshot as a net file, a Graphviz graph and JSON.

use cxi_sim::topology::{CableState, NodePort, Snapshot, Topology};
use serde_json::json;

use crate::{assert_contains, parse, shape, SITE};

/// Returns a running fat tree: host0, host1, leaf0, leaf1, spine0 and spine1. Its cables are busy,
/// impaired, idle, down, unplugged and down, in that order.
fn snapshot() -> Snapshot {
    let mut topology = shape("fat-tree:2,2,1");
    topology.cables[4].plugged = false;
    let up = |bytes| CableState {
        up: true,
        impairments: Vec::new(),
        bytes,
    };
    let impaired = CableState {
        impairments: vec!["delay 3ms".into(), "narrow".into()],
        ..up(500)
    };
    let mut cables = vec![up(1000), impaired, up(0)];
    cables.resize(6, CableState::default());
    let lids = [
        (NodePort { node: 0, port: 1 }, (4, 1)),
        (NodePort { node: 2, port: 0 }, (9, 0)),
    ];
    Snapshot {
        topology,
        cables,
        lids: lids.into(),
        powered_off: vec![5],
        nics: vec![1],
    }
}

/// Returns the graph of a topology that is not running.
fn dot(topology: Topology) -> String {
    Snapshot {
        topology,
        ..Snapshot::default()
    }
    .to_dot()
}

#[test]
fn a_net_file_has_lids_and_unplugged_cables() {
    let snapshot = snapshot();
    let text = snapshot.to_net();
    for part in [
        "\n\nvendid=0x1af4\ndevid=0x10fc\nsysimgguid=0x243584900000100\n\
         caguid=0x243584900000100\nCa\t1 \"host0\"\t\t# \"host0\"\n\
         [1](243584900000101) \t\"leaf0\"[1]\t\t# lid 4 lmc 1 \"leaf0\" lid 9 4xHDR\n\n",
        "\nswitchguid=0x243584980000000(243584980000000)\n\
         Switch\t3 \"leaf0\"\t\t# \"leaf0\" base port 0 lid 9 lmc 0\n\
         [1]\t\"host0\"[1](243584900000101) \t\t# \"host0\" lid 4 4xHDR\n",
        "\n#unplugged [2]\t\"spine0\"[2]\t",
    ] {
        assert_contains(&text, part);
    }
    assert_eq!(parse(&text), snapshot.topology);
    assert_eq!(parse(&text.replace("#unplugged", "#")).cables.len(), 5);
}

#[test]
fn a_routers_width_is_also_an_option_for_ibsim() {
    let snapshot = Snapshot {
        topology: parse(SITE),
        ..Snapshot::default()
    };
    assert_contains(&snapshot.to_net(), " lid 0 8xQDR w=4\n");
}

#[test]
fn a_description_cannot_add_lines_to_a_net_file() {
    let mut snapshot = snapshot();
    snapshot.topology.nodes[0].description = "a\"\nCa 1 \"b".into();
    assert_eq!(
        parse(&snapshot.to_net()).nodes[0].description,
        "a\" Ca 1 \"b"
    );
}

#[test]
fn a_graph_marks_nodes_and_links() {
    let text = snapshot().to_dot();
    for part in [
        "\"host0\", shape=ellipse",
        "\"host1\\nNIC 0\", shape=ellipse, style=filled, penwidth=2",
        "\"leaf0\", shape=box",
        "\"spine1\\nno power\", shape=box, style=\"rounded,filled,dashed\"",
        "{ rank=same; \"0x0243584980000000\"; \"0x0243584980000100\" }",
        "\"0x0243584980000000\" -- \"0x0243584900000100\"",
    ] {
        assert_contains(&text, part);
    }
    let edges: Vec<_> = text.lines().filter(|line| line.contains(" -- ")).collect();
    assert_eq!(edges.len(), 6);
    for (edge, part) in [
        (0, "penwidth=5.00"),
        (1, "penwidth=3.00"),
        (1, "style=dotted"),
        (1, "xlabel=\"delay 3ms\\nnarrow\""),
        (2, "penwidth=1.00"),
        (3, "style=dashed"),
        (3, "xlabel=\"down\""),
        (4, "xlabel=\"unplugged\""),
    ] {
        assert_contains(edges[edge], part);
    }
    assert!(!edges[2].contains("label") && !edges[2].contains("style"));
}

#[test]
fn the_layout_suits_the_graph() {
    for (spec, layout) in [
        ("fat-tree:k=4", "dot"),
        ("torus:4x4", "neato"),
        ("fat-tree:k=20", "sfdp"),
    ] {
        assert_contains(&dot(shape(spec)), &format!("layout={layout},"));
    }
}

#[test]
fn a_description_stays_text_in_a_graph() {
    let mut topology = shape("ring:1");
    topology.nodes[0].description = "\\N \"&lt;\" <b>{a|b}\n\u{1}\u{ffff}\\".into();
    assert_contains(
        &dot(topology),
        r#"[label="\\N \"&amp;lt;\" <b>{a|b}   \\", shape=ellipse"#,
    );
}

#[test]
fn json_has_every_node_and_link() {
    let json = snapshot().to_json();
    let (nodes, links) = (&json["nodes"], &json["links"]);
    assert_eq!(
        nodes[0],
        json!({
            "kind": "adapter", "id": "host0", "description": "host0",
            "guid": "0x0243584900000100", "system_guid": "0x0243584900000100",
            "ports": 1, "port_guids": ["0x0243584900000101"],
            "lid": 4, "lids": [{ "port": 1, "lid": 4, "lmc": 1 }], "nic": null, "powered": true,
        })
    );
    assert_eq!(
        json!([nodes[1]["nic"], nodes[1]["lid"], nodes[2]["lid"]]),
        json!([0, null, 9])
    );
    assert_eq!(
        json!([nodes[5]["kind"], nodes[5]["powered"]]),
        json!(["switch", false])
    );
    assert_eq!(
        links[1],
        json!({
            "ends": [
                { "guid": "0x0243584900000200", "id": "host1", "port": 1 },
                { "guid": "0x0243584980000100", "id": "leaf1", "port": 1 },
            ],
            "width": "4X", "speed": "HDR", "plugged": true, "up": true,
            "impairments": ["delay 3ms", "narrow"], "bytes": 500,
        })
    );
    assert_eq!(
        json!([links[4]["plugged"], links[4]["up"], links[6]]),
        json!([false, false, null])
    );
}
