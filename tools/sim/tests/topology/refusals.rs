// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Net files that are refused.

use cxi_sim::topology::*;

use crate::assert_contains;

/// Asserts that `text`, with `|` for a line's end and `'` for a quote, is refused at `line`.
#[track_caller]
fn refused(text: &str, line: usize, cause: &str) {
    let error = Topology::parse(&text.replace('|', "\n").replace('\'', "\"")).unwrap_err();
    assert_eq!(error.line(), Some(line), "{error}");
    assert!(error.to_string().starts_with(&format!("line {line}: ")));
    assert_contains(&error.to_string(), cause);
}

#[test]
fn unknown_lines() {
    refused(
        "Ca 1 'a'||ibwarn: [7] mad_rpc: failed",
        3,
        "unknown line \"ibwarn: [7]",
    );
    refused(
        "src/query_smp.c:197; umad (DR path slid 0) bad status",
        1,
        "unknown line",
    );
    refused("Cable 1 'a'", 1, "unknown line");
    refused("Chassis intrusion", 1, "unknown line");
    refused("\0\x1b", 1, "\"\\0\\u{1b}\"");
    refused(&"é".repeat(1000), 1, "é\"...");
}

#[test]
fn extensions_of_ibsim() {
    refused("#|include 'other.net'", 2, "\"include\"");
    refused("do Unlink 'a'", 1, "\"do\"");
    refused("module='m'", 1, "\"module\"");
    refused("Ca 1 'a'|@[1] 'alias'", 2, "aliases");
}

#[test]
fn malformed_lines() {
    refused("Switch 'a'", 1, "expected Switch <ports> \"id\"");
    refused("Ca 1 ''", 1, "expected Ca");
    refused("Ca 1 'a' more", 1, "expected Ca");
    refused("Ca 0 'a'", 1, "has no ports");
    refused("Ca 1 'a'|[1] 'b'[", 2, "expected [port]");
    refused("[1] 'b'[1]", 1, "must follow");
    refused("Ca 1 'a'|caguid=5|[1] 'b'[1]", 3, "must follow");
    refused("caguid=0x10000000000000000", 1, "expected caguid=");
    refused("caguid=0002090300001000", 1, "expected caguid=");
    refused("caguid=0xffffffffffffffff|caguid+1", 2, "64 bits");
    refused("vendid=0x1000000", 1, "24 bits");
    refused("devid=0x10000", 1, "16 bits");
}

#[test]
fn bad_rates() {
    refused("width=0", 1, "mask of widths");
    for (tail, cause) in [
        ("w=32", "mask of widths"),
        ("s=8", "mask of speeds"),
        ("e=16", "mask of extended speeds"),
        ("q=1", "unknown option q="),
        ("# 'b' lid 1 3xQDR", "unknown width \"3\""),
        ("# 'b' lid 1 4xZDR", "unknown speed \"ZDR\""),
    ] {
        refused(&format!("Ca 1 'a'|[1] 'b'[1] {tail}"), 2, cause);
    }
}

#[test]
fn dangling_ports() {
    refused("Ca 1 'a'|[1] 'b'[1]", 2, "there is no node \"b\"");
    refused("Ca 1 'a'|[2] 'b'[1]", 2, "\"a\" has no port 2");
    refused("Switch 1 'a'|[0] 'b'[1]", 2, "\"a\" has no port 0");
    refused(
        "Ca 1 'a'|[1] 'b'[257]|Ca 2 'b'|[1] 'a'[1]",
        2,
        "\"b\" has no port 257",
    );
    refused(
        "Ca 1 'a'|[1] 'b'[1]|Ca 2 'b'",
        2,
        "port 1 of \"b\" has no line",
    );
    refused(
        "Ca 2 'a'|[1] 'b'[1]|Ca 1 'b'|[1] 'a'[2]",
        2,
        "line 4 cables port 1 of \"b\" to port 2",
    );
    refused(
        "Ca 1 'a'|[1] 'b'|Ca 1 'b'|#unplugged [1] 'a'",
        2,
        "only one end",
    );
}

#[test]
fn ports_used_twice() {
    refused(
        "Ca 1 'a'|[1] 'b'[1]|[1] 'b'[2]",
        3,
        "used twice, first on line 2",
    );
    refused(
        "Ca 2 'a'|[1] 'b'[1]|[2] 'b'[1]|Ca 1 'b'|[1] 'a'[1]",
        3,
        "line 5 cables",
    );
    refused("Switch 2 'a'|[1] 'a'[1]", 2, "cabled to itself");
}

#[test]
fn duplicate_ids_and_bad_guids() {
    refused(
        "Ca 1 'a'|Switch 1 'a'",
        2,
        "duplicate id \"a\", first used on line 1",
    );
    let duplicate = "duplicate GUID 0x0000000000000005, first used on line";
    refused("caguid=5|Ca 1 'a'|switchguid=5|Switch 1 'b'", 3, duplicate);
    refused("caguid=5|Ca 1 'a'|Ca 1 'H-0000000000000005'", 3, duplicate);
    refused(
        "caguid=5|Ca 1 'a'|switchguid=6(5)|Switch 1 'b'",
        3,
        duplicate,
    );
    refused("Ca 1 'a'|[1](5) 'b'|Ca 1 'b'|[1](5) 'a'", 4, duplicate);
    refused(
        "caguid=5|Ca 2 'a'|[1](5) 'a'[2]|[2](5) 'a'[1]",
        4,
        duplicate,
    );
    refused(
        "Ca 1 'a'|[1](5) 'b'|Ca 1 'b'|[1] 'a'[1](6)",
        2,
        "0x0000000000000006 on line 4",
    );
    refused("#|caguid=0x0|Ca 1 'a'", 2, "zero");
    refused("switchguid=5(0)|Switch 1 'a'", 1, "zero");
    refused("Ca 1 'a'|[1](0) 'b'|Ca 1 'b'|[1] 'a'", 2, "zero");
}

#[test]
fn files_without_a_node() {
    for text in ["", "# comment\n\nvendid=1\n"] {
        assert_contains(&Topology::parse(text).unwrap_err().to_string(), "no node");
    }
}

#[test]
fn one_node_more_than_a_limit_allows() {
    refused("Switch 255 'a'", 1, "ports on one node: the limit is 254");
    refused("Switch 4294967297 'a'", 1, "ports on one node");
    for (kind, count, what) in [
        ("Ca 1", MAX_ADAPTERS, "adapters"),
        ("Switch 1", MAX_SWITCHES, "switches"),
        ("Ca 4", MAX_ADAPTER_PORTS / 4, "adapter ports"),
        ("Switch 128", MAX_PORTS / 128, "ports in all"),
    ] {
        let lines: Vec<_> = (0..count)
            .map(|node| format!("{kind} \"{node}\"\n"))
            .collect();
        let text = lines.concat();
        assert_eq!(Topology::parse(&text).unwrap().nodes.len(), count);
        refused(
            &format!("{text}{kind} 'last'"),
            count + 1,
            &format!("too many {what}"),
        );
    }
}

#[test]
fn errors_name_the_file() {
    let error = |path| Topology::load(path).unwrap_err().to_string();
    assert_eq!(
        error("/dev/zero"),
        "/dev/zero: the file is too large: the limit is 64 MiB"
    );
    assert_contains(&error("Cargo.toml"), "Cargo.toml: line 3: expected");
    assert_contains(&error("missing.net"), "missing.net: No such file");
    assert_contains(&error("src"), "src: Is a directory");
    assert_contains(
        &error("Fat-Tree"),
        "write fat-tree:leaves=4,spines=2,hosts=4",
    );
    assert_contains(&error("hypercube:4"), "no such file or shape");
}
