// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Net files that are accepted.

use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Command, Stdio};

use cxi_sim::topology::{NodeKind, Topology};

use crate::{parse, SITE};

/// Returns each cable as text such as `0/1 1/35 4X FDR10`, with its nodes' indices and ports.
fn cables(topology: &Topology) -> Vec<String> {
    let cables = topology.cables.iter();
    cables
        .map(|cable| {
            let [a, b] = cable.ends.map(|end| format!("{}/{}", end.node, end.port));
            format!("{a} {b} {} {}", cable.width, cable.speed)
        })
        .collect()
}

/// Returns each node's GUID, followed by those of its ports.
fn guids(topology: &Topology) -> Vec<Vec<u64>> {
    let nodes = topology.nodes.iter();
    nodes
        .map(|node| [&[node.guid], &node.port_guids[..]].concat())
        .collect()
}

#[test]
fn a_site_keeps_its_nodes() {
    use NodeKind::*;
    let topology = parse(SITE);
    let nodes: Vec<_> = topology
        .nodes
        .iter()
        .map(|node| {
            (
                node.kind,
                node.ports,
                &*node.description,
                node.vendor_id,
                node.device_id,
            )
        })
        .collect();
    assert_eq!(
        nodes,
        [
            (Switch, 24, "spine \"A\" #1", 0x8f1, 0x5a30),
            (Switch, 36, "MF0;leaf:SX6036/U1", 0x2c9, 0xc738),
            (Adapter, 2, "node1 lid 3 1xSDR", 0x2c9, 0x1003),
            (Adapter, 2, "node2 w=1", 0x2c9, 0x1003),
            (Adapter, 1, "", 0x2c9, 0x1021),
            (Router, 2, "gateway", 0x2c9, 0xc839),
        ]
    );
    assert_eq!(topology.nodes[0].id, "S-0008f10400400010");
}

#[test]
fn a_site_keeps_its_guids() {
    let topology = parse(SITE);
    assert_eq!(
        guids(&topology),
        [
            vec![0x8f10400400010, 0x8f10400400011],
            vec![0x2c90200400000, 0x2c90200400000],
            vec![0x2c90300001000, 0x2c90300001001, 0x2c90300001007],
            // Port 2 has the GUID that port 1, which has no cable, would get.
            vec![0x2c90300002000, 0x0243584940000000, 0x2c90300002001],
            vec![0x2c90300004000, 0x2c90300004000],
            vec![0x2c90400003000, 0x2c90400003001, 0x2c90400003002],
        ]
    );
    let systems: Vec<_> = topology.nodes.iter().map(|node| node.system_guid).collect();
    assert_eq!(
        systems[..3],
        [0x8f10400400000, 0x2c90200400000, 0x2c90300001003]
    );
}

#[test]
fn a_site_keeps_its_cables() {
    assert_eq!(
        cables(&parse(SITE)),
        [
            "0/1 1/35 4X FDR10",
            "0/2 1/36 12X DDR",
            "0/24 5/1 8X QDR",
            "1/1 2/1 4X FDR",
            "1/2 2/2 1X EDR",
            "1/3 3/2 2X HDR",
            "1/10 1/11 4X NDR",
            "4/1 5/2 4X XDR",
        ]
    );
}

#[test]
fn line_ends_blanks_and_case_do_not_matter() {
    for text in [
        format!("\u{feff}{}", SITE.replace('\n', "\r\n")),
        SITE.replace('\t', " "),
        SITE.replace('\n', " \n\n# comment\n  "),
        SITE.replace("\n\n", "\n").trim_end().into(),
        SITE.replace("Switch\t", "SWITCH ")
            .replace("Ca\t", "hca ")
            .replace("guid=0x", "GUID = 0X")
            .replace("xFDR", "Xfdr"),
    ] {
        assert_eq!(parse(&text), parse(SITE));
    }
}

#[test]
fn early_versions_have_no_quotes_port_guids_or_rates() {
    let topology = parse(
        "switchguids=0x500\nSwitch 8 \"S-0000000000000500\" # an old switch port 0 lid 2\n\
         [4] \"H-0000000000000600\"[2]\n\
         hcaguids=0x600\nHca 2 \"H-0000000000000600\" # an old adapter\n\
         [2] \"S-0000000000000500\"[4] # lid 3 lmc 0\n",
    );
    assert_eq!(topology.nodes[0].description, "an old switch");
    assert_eq!(topology.nodes[1].description, "an old adapter");
    assert_eq!(
        guids(&topology),
        [vec![0x500, 0x500], vec![0x600, 0x601, 0x602]]
    );
    assert_eq!(cables(&topology), ["0/4 1/2 4X SDR"]);
}

#[test]
fn guids_are_numbered_as_in_ibsim() {
    let topology = parse(
        "Switch 8 \"s1\"\n[3] \"a\"\nSwitch 8 \"s2\"\nHca 2 \"a\"\n[1] \"s1\" [3]\nHca 1 \"b\"\n\
         caguid=4096\nCa 1 \"c\"\nCa 1 \"d\"\ncaguid+0x10\nCa 1 \"e\"\nRt 1 \"r\"\n",
    );
    assert_eq!(
        guids(&topology),
        [
            vec![0x200000, 0x200000],
            vec![0x200001, 0x200001],
            vec![0x100000, 0x100001, 0x100002],
            vec![0x100003, 0x100004],
            vec![0x1000, 0x1001],
            vec![0x1002, 0x1003],
            vec![0x1010, 0x1011],
            vec![0x300000, 0x300001],
        ]
    );
    assert_eq!(topology.nodes[0].description, "s1");
    assert_eq!(cables(&topology), ["0/3 2/1 4X SDR"]);
}

#[test]
fn a_guid_may_come_from_an_id_or_from_the_peer() {
    let topology = parse(
        "Ca 1 \"H-00000000000000a0\"\n[1] \"b\"[1](b7)\nCa 1 \"b\"\n[1] \"H-00000000000000a0\"\n",
    );
    assert_eq!(guids(&topology), [[0xa0, 0xa1], [0x100002, 0xb7]]);
}

#[test]
fn a_chosen_guid_avoids_those_that_come_later() {
    let topology = parse("Ca 1 \"a\"\ncaguid=0x100000\nCa 1 \"b\"\n");
    assert_eq!(topology.nodes[1].guid, 0x100000);
}

#[test]
fn a_cable_gets_the_best_rate_that_both_ends_allow() {
    for (defaults, a, b, rate) in [
        ("", "w=12", "w=12", "12X SDR"),
        ("", "w=4", "w=4", "8X SDR"),
        ("", "w=1", "", "1X SDR"),
        ("", "w=15 s=7", "", "4X SDR"),
        ("", "w=31 s=7", "w=17 s=3", "2X DDR"),
        ("", "s=0 e=7", "s=4 e=3", "4X EDR"),
        ("", "# w=1 s=2", "# a=b w=99 2xfoo", "1X DDR"),
        ("", "# \"b\" lid 1 4xEDR", "", "4X EDR"),
        ("", "# \"b\" lid 1 4xEDR", "# \"a\" lid 1 2xNDR", "2X EDR"),
        ("", "# \"b\" lid 1 1x???", "# \"a\" lid 1 ??QDR", "1X QDR"),
        ("width=1\nspeed=7\nextspeed=15", "", "", "1X NDR"),
    ] {
        let text =
            format!("{defaults}\nCa 1 \"a\"\n[1] \"b\"[1] {a}\nCa 1 \"b\"\n[1] \"a\"[1] {b}");
        assert_eq!(cables(&parse(&text)), [format!("0/1 1/1 {rate}")], "{text}");
    }
}

#[test]
fn descriptions_are_text() {
    let description = |text: &str| {
        let text = format!(
            "Switch 1 \"s\" # \"{text}\" base port 0 lid 1 lmc 0\n[1] \"a\"\n\
             Ca 1 \"a\" # \"{text}\"\n[1] \"s\""
        );
        let nodes = parse(&text).nodes;
        assert_eq!(nodes[0].description, nodes[1].description);
        nodes[0].description.clone()
    };
    for text in [
        "",
        " ",
        "\"",
        "a\" lid 3 4xQDR \"",
        "# [1] (2)",
        "\\",
        "\\\"",
        "w=99",
        "nœud\t交换机",
        &"x".repeat(64),
    ] {
        assert_eq!(description(text), text);
    }
    assert_eq!(description("a\rb\x1bc"), "a b c");
    assert_eq!(description(&"x".repeat(65)), "x".repeat(64));
    assert_eq!(description(&"交".repeat(22)), "交".repeat(21));
}

#[test]
fn a_pipe_with_invalid_utf8_is_read() {
    let mut cat = Command::new("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    cat.stdin
        .take()
        .unwrap()
        .write_all(b"Ca 1 \"a\" # \"caf\xe9\"\n")
        .unwrap();
    let pipe = OwnedFd::from(cat.stdout.take().unwrap());
    let topology = Topology::load(&format!("/dev/fd/{}", pipe.as_raw_fd())).unwrap();
    cat.wait().unwrap();
    assert_eq!(topology.nodes[0].description, "caf\u{fffd}");
}
