# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Topologies at the command line: loading them, naming their parts, and writing them out."""

import json
import time
from xml.etree import ElementTree

import pytest

from support.cxivm import CXIVM
from support.programs import host
from support.sim import refusal
from support.topology import IBSIM_EXAMPLES, SITE, cables_of_file, cables_of_graph

TREE = "fat-tree:leaves=2,spines=2,hosts=2"
ODD = ['<b>&amp;</b>', 'a" shape=none x="', r"\N \l \ ", "$(x) `y` 'z'", "nœud/7 #1"]


def graph(bench):
    return json.loads(bench.ask("topology", "--format", "json").stdout)


def status(bench):
    return json.loads(bench.ask("status", "--json").stdout)


@pytest.mark.parametrize("file", IBSIM_EXAMPLES, ids=lambda file: file.name)
def test_an_example_of_ibsim_keeps_its_cables(bench, file):
    bench.serve("--nics", "1", "--topology", file)
    assert cables_of_graph(graph(bench), "id").keys() == cables_of_file(file.read_text()).keys()


@pytest.mark.parametrize("saved", [
    lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text,
    lambda text: text.replace("\t", "    ").replace("\n", " \n\n").rstrip()],
    ids=["crlf", "bom", "spaces"])
def test_a_file_reads_the_same_however_it_was_saved(bench, saved):
    clean = bench.serve("--nics", "1", "--topology", SITE)
    expected = graph(bench)
    assert cables_of_graph(expected, "id") == cables_of_file(SITE.read_text())
    clean.stop(10)
    (file := bench.directory / "site.net").write_bytes(saved(SITE.read_text()).encode())
    bench.serve("--nics", "1", "--topology", file)
    assert graph(bench) == expected


@pytest.mark.parametrize("topology", [TREE, "Dragonfly:3,2,2", "torus:3x4", SITE],
                         ids=["fat-tree", "dragonfly", "torus", "site"])
def test_the_printed_fabric_reads_back_the_same(bench, topology):
    first = bench.serve("--static-lids", "--topology", topology)
    bench.ask("link", "down", "1")
    printed, expected = bench.ask("topology").stdout, graph(bench)["links"]
    first.stop(10)
    (file := bench.directory / "printed").write_text(printed)
    bench.serve("--static-lids", "--topology", file)
    assert (bench.ask("topology").stdout, graph(bench)["links"]) == (printed, expected)


def test_descriptions_stay_text(bench):
    lines = [f'Switch {len(ODD)} "s"', *(f'[{n + 1}] "h{n}"[1]' for n in range(len(ODD)))]
    for n, description in enumerate(ODD):
        lines += ["", f'Ca 1 "h{n}" # "{description}"', f'[1] "s"[{n + 1}]']
    (file := bench.directory / "odd.net").write_text("\n".join(lines))
    bench.serve("--topology", file)
    assert [node["description"] for node in graph(bench)["nodes"]] == ["s", *ODD]
    drawing = ElementTree.fromstring(bench.ask("topology", "--format", "SVG").stdout)
    texts = {element.text for element in drawing.findall(".//{*}text")}
    assert texts == {"s", "NIC 0", "NIC 1", "down", *ODD}
    bench.ask("link", "down", f"{ODD[-1]}/1")
    assert [it["ends"] for it in status(bench)["links"] if not it["plugged"]] == [["s/5", "h4/1"]]


def test_faults_show_in_the_status_and_the_drawing(bench):
    bench.serve("--topology", TREE)
    spine = next(it for it in status(bench)["switches"] if it["id"] == "spine1")
    bench.ask("link", "down", "leaf0/2")
    bench.ask("link", "set", "Spine0/2", "--delay", "3", "ms")
    bench.ask("switch", "down", spine["guid"])
    lines = bench.ask("status").stdout.splitlines()
    assert lines[0].startswith("4 switches")
    assert set(lines) >= {"switch spine1: no power", "link host2/1 to leaf0/2: cable out",
                          "link leaf1/3 to spine0/2: delay 3ms", "link leaf0/4 to spine1/1: down"}
    drawing = bench.ask("topology", "--format", "dot").stdout
    for mark in ['xlabel="unplugged"', 'xlabel="delay 3ms"', 'xlabel="down"', r"\nno power"]:
        assert mark in drawing
    bench.ask("link", "up", "host2/1")
    bench.ask("link", "clear", "leaf1/3")
    bench.ask("switch", "up", "spine1")
    # The NICs have no guests.
    assert [link["ends"][0] for link in status(bench)["links"]] == ["host0/1", "host1/1"]


def test_a_wrong_name_changes_nothing(bench):
    bench.serve("--topology", TREE)
    before = graph(bench)
    for words, cause in [("link down leaf9/1", "leaf9"), ("link down leaf0/5", "the last is 4"),
                         ("link down leaf0/0", "from 1 to 254"), ("link down leaf0", "SWITCH/PORT"),
                         ("switch down host0", "not a switch"), ("switch up spine7", "spine7")]:
        assert cause in refusal("--control", bench.control, *words.split())
    assert graph(bench) == before


@pytest.mark.parametrize("text, cause", [
    ('Switch 2 "s"\n[1] "gone"[1]\n', "gone"),
    ('Switch 2 "s"\nhello\n', "hello"),
    ('Switch 2 "s"\n[3] "h"[1]\n\nCa 1 "h"\n[1] "s"[3]\n', "port 3")])
def test_a_bad_file_is_refused_with_its_line(bench, text, cause):
    (file := bench.directory / "bad.net").write_text(text)
    message = refusal("serve", "--dir", bench.sockets, "--topology", file)
    assert f"{file}: line 2: " in message and cause in message
    assert not bench.sockets.exists()


@pytest.mark.parametrize("topology, cause", [
    ("fat-tree:leaves=200,hosts=200", "20000"), ("torus:100x100", "4096"), ("/dev/zero", "64 MiB"),
    ("fat-tree:leafz=2", "leaves="), ("/missing", "/missing"), ("ring:1", "2 NICs")])
def test_a_topology_past_a_limit_is_refused_quickly(bench, topology, cause):
    start = time.monotonic()
    assert cause in refusal("serve", "--dir", bench.sockets, "--topology", topology)
    assert time.monotonic() - start < 5


@pytest.mark.parametrize("options, cause", [
    ("--topology missing.net", "missing.net"), ("--topology ring:3 --nics 0", "needs a NIC")])
def test_cxivm_refuses_a_topology_that_it_cannot_use(options, cause):
    result = host(CXIVM, "run", "--no-build", *options.split(), "--", "true", check=False)
    assert result.returncode == 2 and cause in result.stderr


def test_without_a_topology_the_fabric_is_one_switch(bench):
    bench.serve("--static-lids")
    assert list(status(bench)) == ["nics", "switch"]
    assert [(node["kind"], node["guid"]) for node in graph(bench)["nodes"]] == [
        ("adapter", "0x0243584900000100"), ("adapter", "0x0243584900000200"),
        ("switch", "0x0243584900000000")]
