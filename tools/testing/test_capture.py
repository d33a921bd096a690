# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Captures of data packets, as tshark reads them, and beside those of rxe."""

import contextlib
import re
import signal
import struct
import zlib

import pytest

from support.fabric import growth
from support.programs import PERFTEST_PORT, cases, client_server, host, wait_for_listener
from support.waiting import eventually

ACKNOWLEDGE = 0x11
ADD_RXE = "modprobe rdma_rxe; rdma link add rxe type rxe netdev eth0"
# Wireshark guesses a protocol for a payload from its bytes, and the tests' are arbitrary.
NO_GUESSES = ["iser", "nvme-rdma", "rpcordma", "smb_direct", "smc", "lnet", "infiniband_sdp",
              "fcoib", "drbd", "infiniband.eoib"]


@contextlib.contextmanager
def capturing(node, command, ready):
    """Runs a capture program in a guest, and ends it as Ctrl-C would."""
    process = node.start(f"exec {command}")
    process.wait_until(lambda: ready in process.stderr, 60, "did not start")
    yield process
    process.kill(signal.SIGINT)
    process.wait()


def capture(node, file, options=""):
    return capturing(node, f"cxi-sim capture {file} {options}", "capturing")


def tshark(file, *names, only=""):
    """Returns these fields of each packet."""
    options = [word for name in names for word in ["-e", name]]
    options += [word for name in NO_GUESSES for word in ["--disable-protocol", name]]
    output = host("tshark", "-r", file, "-Y", only, "-T", "fields", "-E", "occurrence=f", *options)
    return [line.split("\t") for line in output.stdout.splitlines()]


def packets(file):
    """Returns the bytes of each packet of one of the model's files, and its length on the wire."""
    data, at = file.read_bytes(), 24
    while at < len(data):
        kept, whole = struct.unpack_from("<II", data, at + 8)
        yield data[at + 32:at + 16 + kept], whole - 16
        at += 16 + kept
    assert at == len(data)


def flows(file):
    """Returns for each QP the opcode, relative PSN and length of each packet but the ACKs."""
    found = {}
    bth = [f"infiniband.bth.{name}" for name in ["destqp", "opcode", "psn"]]
    length = ["udp.length", "infiniband.lrh.pktlen", "infiniband.lrh.lnh"]
    for row in tshark(file, *bth, "ip.dst", "infiniband.lrh.dlid", *length, only="infiniband.bth"):
        qp, opcode, psn, address, lid, *lengths = row
        if int(opcode) != ACKNOWLEDGE:
            found.setdefault((qp, address, lid), []).append((int(opcode), int(psn), lengths))
    return sorted([(opcode, (psn - flow[0][1]) % 2**24, length_from_bth(*lengths))
                   for opcode, psn, lengths in flow] for flow in found.values())


def length_from_bth(udp, words, next_header):
    """Returns the bytes of a RoCE or InfiniBand packet from its BTH to its invariant CRC."""
    if udp:
        return int(udp) - 8
    return 4 * int(words) - 8 - 40 * (int(next_header, 0) == 3)


def test_tshark_decodes_every_verbs_packet(node, cluster):
    file = cluster.shared / "verbs.pcap"
    names = [case for case in cases("cxi-test-verbs") if case.startswith("exchange_")]
    names += ["path_mtus_must_agree", "the_gid_must_be_the_ports", "psns_must_agree_and_wrap",
              "an_rnr_timer_is_waited_out", "every_operation_against_every_right", "atomics",
              "window_type_2", "xrc_reaches_each_srq_of_its_domain",
              "multicast_reaches_each_member_once"]
    with capture(node, file) as process:
        node.run(["cxi-test-verbs", *names], 200)
    count, left_out = re.findall(r"(\d+) packets captured, (\d+) left", process.stderr)[0]
    rows = tshark(file, "infiniband.bth.opcode", "_ws.malformed", "_ws.expert.message")
    assert (len(rows), left_out) == (int(count), "0")
    assert [row for row in rows if not row[0] or any(row[1:])] == []
    opcodes = {int(row[0]) for row in rows}
    print(f"{count} packets, {len(opcodes)} opcodes")
    # Those of RC, UC and UD, and some of XRC's.
    assert opcodes >= {*range(0x15), 0x17, 0x1c, 0x1d, *range(0x20, 0x2c), 0x64, 0x65, 0xa4, 0xb1}

    for packet, _ in packets(file):
        masked = bytearray(packet[:-6])
        if packet[1] & 3 == 2:
            masked[0] |= 0xf0
            masked[12] = 0xff
            assert zlib.crc32(masked).to_bytes(4, "little") == packet[-6:-2]


@pytest.mark.parametrize("program", [
    "ibv_rc_pingpong -m 1024 -s 3001 -n 5", "ibv_uc_pingpong -m 512 -s 1500 -n 5",
    "ibv_ud_pingpong -s 777 -n 5", "ib_write_bw -F -m 1024 -s 2500 -n 5",
    "ib_read_bw -F -m 1024 -s 2500 -n 5", "ib_atomic_bw -F -n 5"], ids=lambda text: text.split()[0])
def test_packets_agree_with_those_of_rxe(pair, program):
    ours, theirs = pair.shared / "ours.pcap", pair.shared / "rxe.pcap"
    if program.startswith("ib_"):
        # So long an ACK timeout keeps a slow guest from sending anything twice.
        program += " --qp-timeout 22"
    with capture(pair[0], ours):
        client_server(*pair, f"{program} -d cxi_0")
    try:
        for node in pair:
            node.run(ADD_RXE)
        # Its last packet, which is not RoCE, shows that all before it are in the file.
        dumpcap = f"dumpcap -P -i eth0 -f 'udp port 4791 or icmp' -w - >{theirs}"
        with capturing(pair[0], dumpcap, "File:"):
            gid = "-x 1" if program.startswith("ib_") else "-g 1"
            client_server(*pair, f"{program} -d rxe {gid}")
            pair[1].run("ping -c 1 -p 0123456789abcdef node0")
            eventually("the ping is captured",
                       lambda: bytes.fromhex("0123456789abcdef") in theirs.read_bytes())
    finally:
        for node in pair:
            node.run("rdma link delete rxe; rmmod rdma_rxe", check=False)
    # On a busy host, rxe sends some packets again.
    expected = sorted(list(dict.fromkeys(flow)) for flow in flows(theirs))
    assert sum(map(len, expected)) >= 10 and flows(ours) == expected


def test_a_capture_starts_and_stops_under_traffic_with_a_snap_length(pair):
    file = pair.shared / "short.pcap"
    command = "ib_write_lat -F -s 3000 -D 60"
    wait_for_listener(pair[0], pair[0].start(command), PERFTEST_PORT)
    sent = growth(pair, "tx_messages")
    pair[1].start(f"{command} node0")
    eventually("it writes", lambda: sent()[1] > 10)
    with capture(pair[0], file, "--snaplen 64"):
        eventually("packets are captured", lambda: file.stat().st_size > 10000)
    assert {(len(packet), length) for packet, length in packets(file)} == {(64, 3042), (30, 30)}
    assert tshark(file, "frame.number", only="_ws.malformed") == []
    sent = growth(pair, "tx_messages")
    eventually("it goes on", lambda: sent()[1] > 10)
