// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Finding a node by name.

use crate::{assert_contains, parse, SITE};

#[test]
fn a_node_is_found_by_id_description_or_guid() {
    let topology = parse(SITE);
    for name in [
        "H-0002c90300001000",
        "node1 lid 3 1xSDR",
        " NODE1  lid\t3 1xsdr",
        "0x0002c90300001000",
        "0X2C90300001000",
        "2c90300001007",
        "0002:c903:0000:1001",
        "h-2c90300001000",
    ] {
        assert_eq!(topology.find(name), Ok(2), "{name}");
    }
    assert_eq!(topology.find("S-8f10400400011"), Ok(0));
    assert_contains(
        &topology.find("node1").unwrap_err(),
        "no node has the id, description or GUID \"node1\"",
    );
}

#[test]
fn the_more_exact_match_wins() {
    let topology = parse(
        "Ca 1 \"w\" # \"AB\"\ncaguid=0xab\nCa 1 \"x\"\nCa 1 \"y\" # \"ab\"\nCa 1 \"z\" # \"y\"\n",
    );
    let found = ["y", "ab", "AB", "Ab", "Z"].map(|name| topology.find(name).unwrap());
    assert_eq!(found, [2, 2, 0, 1, 3]);
}

#[test]
fn an_ambiguous_name_lists_a_few_nodes() {
    let lines: Vec<_> = (0..9)
        .map(|node| format!("Switch 1 \"s{node}\" # \"SwitchX\"\n"))
        .collect();
    let text = lines.concat();
    let error = parse(&text).find("switchx").unwrap_err();
    assert_contains(&error, "matches 9 nodes");
    assert_contains(&error, "0x0000000000200003 \"SwitchX\", ...");
}
