# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The cxi-sim program: its sockets, its commands, and virtual machines that it did not start."""

import contextlib
import errno
import json
import os
import re
import signal
import socket
import stat
import struct
import time
from pathlib import Path

import pytest

from support.programs import host
from support.sim import refusal

# A vfio-user message's id, command, size, flags and error, and some of the commands.
VFIO_USER_HEADER = struct.Struct("<HHIII")
VERSION, REGION_READ, DEVICE_RESET = 1, 9, 13


def query_device(bench, sim, share):
    """Has a guest submit a first admin command to NIC 0, and returns the status that it sees.

    QEMU's qtest protocol makes the accesses that a driver would, so nothing has to boot.
    """
    path, bar, queue = bench.directory / "qtest.sock", 0xe0000000, 0x100000
    guest = bench.attach(sim, [0], ["-machine", "q35,memory-backend=ram", "-object",
                                    f"memory-backend-memfd,id=ram,size=128M,share={share}"],
                         ["-qtest", f"unix:{path},server=on,wait=off", "-qtest-log", "none"])
    with guest.connect(path) as connection, connection.makefile() as replies:
        def access(command, *numbers):
            connection.sendall(" ".join([command, *map(hex, numbers)]).encode() + b"\n")
            verdict, *value = replies.readline().split()
            assert verdict == "OK"
            return value and int(value[0], 16)

        # BAR0 and the command register of slot 1, then QueryDevice in a queue of one entry.
        for register, value in [(0x10, bar), (0x04, 0b110)]:
            access("outl", 0xcf8, 0x80000800 | register)
            access("outl", 0xcfc, value)
        access("writeq", queue, 1)
        for register, value in [(0x10, queue), (0x18, 1), (0x1c, 1)]:
            access("writel", bar + register, value)
        assert access("readl", bar + 0x1c) == 1
        return access("readb", queue + 129)


def vfio_user_message(command, body=b""):
    return VFIO_USER_HEADER.pack(0, command, VFIO_USER_HEADER.size + len(body), 0, 0) + body


def vfio_user_client(bench):
    """Connects to NIC 0, and sends QEMU's first message."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(str(bench.sockets / "nic0.sock"))
    connection.sendall(vfio_user_message(VERSION, bytes(4) + b"{}\0"))
    return connection


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_sockets_are_private_and_go_with_the_model(bench, ending):
    sim = bench.serve("--nics", "2")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in bench.sockets.iterdir()}
    assert modes == dict.fromkeys(["control.sock", "nic0.sock", "nic1.sock"], 0o700)
    sim.send_signal(ending)
    assert sim.wait(10) == 0
    assert list(bench.sockets.iterdir()) == []
    assert "is `cxi-sim serve` running" in bench.ask("status", check=False).stderr


def test_a_socket_in_use_is_left_alone_and_a_stale_one_replaced(bench):
    first = bench.serve()
    assert "nic0.sock: it is in use" in refusal("serve", "--dir", bench.sockets)
    assert bench.nics("connected") == [False, False]
    first.kill()
    first.wait()
    assert "stale" in bench.ask("status", check=False).stderr
    assert "nic0.sock, which is stale" in bench.serve().log
    assert bench.nics("nic") == [0, 1]


def test_a_failed_start_says_why_and_leaves_nothing(bench):
    serve = ["serve", "--dir", bench.sockets]
    assert "1..=64" in refusal(*serve, "--nics", "65")
    assert "1..=64" in refusal(*serve, "--nics", "0")
    assert "cannot write /missing/file" in refusal(*serve, "--pcap", "/missing/file")
    assert "shorter than" in refusal(*serve, "--control", bench.directory / ("x" * 120))
    bench.control.write_text("precious")
    assert "is not a socket" in refusal(*serve)
    assert [path.read_text() for path in bench.sockets.iterdir()] == ["precious"]


def test_guests_join_leave_and_are_turned_away(bench):
    sim = bench.serve("--nics", "3", "--static-lids")
    first = bench.attach(sim, [0, 2])
    first.wait_until(lambda: bench.nics("state") == ["Active", "Down", "Active"])
    assert bench.attach(sim, [2]).wait(60) != 0
    assert "nic2 is in use" in sim.log
    assert bench.nics("connected") == [True, False, True]

    first.stop()
    sim.wait_until(lambda: not any(bench.nics("connected")))
    second = bench.attach(sim, [2])
    second.wait_until(lambda: bench.nics("state") == ["Down", "Down", "Active"])
    bench.ask("link", "down", "nic2")
    assert re.search(r"^2 +yes +out +Down +3 ", bench.ask("status").stdout, re.M)
    bench.ask("link", "up", "2")
    assert bench.nics("state")[2] == "Active"
    assert "not shared" not in sim.log


def test_memory_that_is_not_shared_is_named(bench):
    sim = bench.serve()
    guest = bench.attach(sim, [1], memory=["-machine", "q35", "-m", "128M"])
    guest.wait_until(lambda: "nic1: the guest's memory is not shared" in sim.log)
    assert "share=on" in sim.log.splitlines()[-1]


@pytest.mark.parametrize("backend, size, address", [
    ("ram", 128, "0x8000000"), ("memfd,share=off", 128, "0x8000000"), ("ram", 2048, "0x100000000")])
def test_memory_that_is_partly_shared_is_named(bench, backend, size, address):
    sim = bench.serve()
    guest = bench.attach(sim, [0], memory=[
        "-machine", "q35", "-m", f"{2 * size}M",
        "-object", f"memory-backend-memfd,id=first,size={size}M,share=on",
        "-object", f"memory-backend-{backend},id=second,size={size}M",
        "-numa", "node,memdev=first", "-numa", "node,memdev=second"])
    guest.wait_until(lambda: f"nic0: the guest's memory is not shared at {address};" in sim.log)


def test_the_options_for_a_guest_keep_atomics_and_code_right(bench):
    sim = bench.serve()
    assert re.search(r"^  -machine .* -smp 1,maxcpus=2$", sim.log, re.M)
    assert "kernel's command line:\n  init_on_alloc=1\n" in sim.log


def test_a_signal_ends_a_model_that_waits_for_a_reader_of_its_capture(bench):
    os.mkfifo(fifo := bench.directory / "capture")
    sim = bench.start("cxi-sim", "serve", "--dir", bench.sockets, "--pcap", fifo)
    sim.wait_until(bench.control.exists)
    sim.wait_until(lambda: f"waiting for a reader of {fifo}" in sim.log)
    sim.terminate()
    assert sim.wait(10) == 0
    assert list(bench.sockets.iterdir()) == []


def test_a_trace_that_nothing_reads_stops_the_model_but_not_a_signal(bench):
    """Were its lines queued in memory, the model would go on answering."""
    os.mkfifo(fifo := bench.directory / "trace")
    pipe = bench.enter_context(open(os.open(fifo, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0))
    while pipe.write(bytes(4096)):
        pass
    sim = bench.start("sh", "-c", 'exec cxi-sim serve --trace --dir "$0" 2>"$1"',
                      bench.sockets, fifo)
    sim.wait_until(lambda: "\nready" in sim.log)
    with vfio_user_client(bench) as connection:
        connection.settimeout(0.5)
        with pytest.raises(TimeoutError):
            connection.recv(1)
        # The model has not read this. Its end must not give ECONNRESET, on which QEMU aborts.
        connection.sendall(vfio_user_message(DEVICE_RESET))
        sim.terminate()
        assert sim.wait(10) == 0
        assert connection.recv(1) == b""
    assert list(bench.sockets.iterdir()) == []


def test_a_malformed_message_ends_only_its_connection(bench):
    sim = bench.serve()
    with vfio_user_client(bench) as connection:
        assert b"capabilities" in connection.recv(4096)
        for command, error in [(REGION_READ, errno.EINVAL), (99, errno.ENOSYS)]:
            connection.sendall(vfio_user_message(command))
            assert VFIO_USER_HEADER.unpack(connection.recv(4096))[-1] == error
        connection.sendall(VFIO_USER_HEADER.pack(0, REGION_READ, 3, 0, 0))
        assert connection.recv(1) == b""
    sim.wait_until(lambda: "nic0: closing a connection" in sim.log)
    assert bench.nics("connected") == [False, False]


def test_a_wrong_control_socket_is_named(bench):
    nic = bench.sockets / "nic0.sock"
    assert "one of the NICs" in refusal("serve", "--dir", bench.sockets, "--control", nic)
    sim = bench.serve()
    guest = bench.attach(sim, [1])
    guest.wait_until(lambda: bench.nics("connected") == [False, True])
    for path, reason in [(bench.sockets, "it is a directory"), (__file__, "it is not a socket"),
                         (nic, "socket of NIC 0"), (nic.with_stem("nic1"), "socket of NIC 1")]:
        for request in ["status", "link down 00000000000"]:
            assert reason in refusal("--control", path, *request.split())
    assert bench.nics("connected") == [False, True]
    assert "second guest" not in sim.log


@pytest.mark.parametrize("share, status", [("on", 1), ("off", 0)])
def test_a_private_memory_backend_is_named(bench, share, status):
    sim = bench.serve()
    assert query_device(bench, sim, share) == status
    assert sim.log.count("nic0: the guest's memory is not shared") == (share == "off")


def test_a_message_that_cannot_be_written_does_not_end_the_model(bench):
    sim = bench.start("sh", "-c", 'exec cxi-sim serve --dir "$0" 2>/dev/full', bench.sockets)
    sim.wait_until(lambda: "\nready" in sim.log)
    assert query_device(bench, sim, "off") == 0
    assert bench.nics("connected") == [True, False]


def test_bad_requests_get_errors_and_the_connection_goes_on(bench):
    bench.serve()
    assert "there is no NIC 2" in bench.ask("link", "down", "2", check=False).stderr
    assert "CXI_SIM_CONTROL" in refusal("status")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(bench.control))
        replies = connection.makefile()
        for line, key in [(b"", "error"), (b"\xff\x00", "error"), (b"serve --dir x", "error"),
                          (b"link sideways 0", "error"), (b"fault 9 fatal", "error"),
                          (b"link down 0", "result"), (b"x" * 1024, "error")]:
            connection.sendall(line + b"\n")
            assert list(json.loads(replies.readline())) == [key]
        assert replies.readline() == ""
    assert bench.nics("plugged") == [False, True]


@pytest.mark.parametrize("words", [
    "1 --delay 3ms --rate 200mbit --loss 0.5% --corrupt 1% --seed 7",
    "--delay 3 ms --rate=200 Mbit --loss 0.5 % --seed 7 --corrupt 1 % NIC1",
    ["1", "--delay", "3000 US\r\n", "--rate", "25 MB/s", "--loss", " .5%", "--corrupt=1.0%",
     "--seed", "7"]])
def test_a_link_is_set_as_people_write_it(bench, words):
    bench.serve()
    bench.ask("link", "set", *(words.split() if isinstance(words, str) else words))
    bench.ask("link", "drop", "1", "ACK", "--nth", "3")
    expected = {"delay_ns": 3000000, "rate_bits_per_second": 200000000, "loss_percent": 0.5,
                "corrupt_percent": 1, "seed": 7, "drops": [{"kind": "ack", "nth": 3}]}
    perfect, impaired = bench.nics("link")
    assert impaired == expected
    assert bench.ask("status").stdout.endswith(
        "\nlink 1: delay 3ms, rate 200Mbit, loss 0.5%, corrupt 1%, seed 7, drop ack number 3\n")
    bench.ask("link", "set", "1", "--rate", "unlimited")
    assert bench.nics("link")[1] == expected | {"rate_bits_per_second": None}
    bench.ask("link", "clear", "1")
    assert bench.nics("link") == [perfect] * 2


def test_a_bad_setting_is_named_and_changes_nothing(bench):
    bench.serve()
    before = bench.nics("link")
    for option, value, cause in [
            ("--delay", "3", "needs a unit"), ("--delay", "-3ms", "negative"),
            ("--delay", "2min", "`min`"), ("--rate", "25Gbps", "Gbit or Gbyte"),
            ("--rate", "0mbit", "1kbit"), ("--loss", "0.5", "fraction"),
            ("--loss", "0,5%", "comma"), ("--corrupt", "101%", "at most 100%")]:
        result = bench.ask("link", "set", "1", "--seed", "9", option, value, check=False)
        assert result.returncode == 2 and all(it in result.stderr for it in [option, value, cause])
    assert "--delay" in bench.ask("link", "set", "1", check=False).stderr
    assert "no NIC 2" in bench.ask("link", "set", "2", "--delay", "1s", check=False).stderr
    assert bench.nics("link") == before
    for _ in range(64):
        bench.ask("link", "drop", "0", "any")
    assert "64 drops" in bench.ask("link", "drop", "0", "any", check=False).stderr


def test_captures_are_limited_and_end_with_their_commands(bench):
    bench.serve()
    command = ["cxi-sim", "--control", bench.control, "capture"]
    assert "cannot write /missing/file" in refusal(*command[1:], "/missing/file")
    captures = [bench.start(*command, bench.directory / f"{index}.pcap") for index in range(8)]
    for capture in captures:
        capture.wait_until(lambda: "capturing" in capture.log)
    assert "8 captures are running" in refusal(*command[1:], bench.directory / "9.pcap")
    captures[0].kill()
    captures[1].terminate()
    assert captures[1].wait(10) == 0 and "0 packets captured" in captures[1].log
    assert (bench.directory / "1.pcap").stat().st_size == 24
    for index in range(2):
        capture = bench.start(*command, bench.directory / f"{index}.pcap")
        capture.wait_until(lambda: "capturing" in capture.log)


def test_an_idle_model_never_runs(bench):
    sim = bench.serve("--nics", "8")
    guest = bench.attach(sim, range(8))
    guest.wait_until(lambda: all(bench.nics("connected")))

    def switches():
        tasks = [f"/proc/{sim.pid}/task/{task}" for task in os.listdir(f"/proc/{sim.pid}/task")]
        with contextlib.suppress(FileNotFoundError):
            return [re.findall(r"ctxt.*", Path(task, "status").read_text()) for task in tasks]

    def is_still():
        before = switches()
        time.sleep(1.2)
        return before and before == switches()

    assert any(is_still() for _ in range(10))
    resident = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{sim.pid}/status").read_text())
    assert int(resident[1]) < 64 << 10


def test_the_manual_and_completions_cover_every_command(bench):
    page = host("man", "--warnings", "-l", "-", stdin=host("cxi-sim", "manpage").stdout)
    assert not page.stderr
    for word in ["--static-lids", "--pcap", "--json", "link", "admin-late", "CXI_SIM_CONTROL"]:
        assert word in page.stdout
    script = host("cxi-sim", "completions", "bash").stdout
    function = re.search(r"complete -F (\S+)", script)[1]
    script += f"COMP_WORDS=(cxi-sim serve --st); COMP_CWORD=2; {function} cxi-sim --st serve"
    assert host("bash", "-c", script + '; echo "${COMPREPLY[@]}"').stdout == "--static-lids\n"
