# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""cxivm as a command among others: its input, its output, its terminal and its signals."""

import fcntl
import hashlib
import os
import pty
import random
import signal
import struct
import subprocess
import termios
import time

import pytest

from support.cxivm import FROM_A_HOST, Terminal, named_cluster, started
from support.programs import host
from vm import signals
from vm.output import Printer

RUN = [*FROM_A_HOST, "run", "--no-build", "--nics=0"]
EXEC = [*FROM_A_HOST, "exec", "--no-build", "--"]
# `on` has the code of `run` and `shell` for all of this, and needs no boot for each test.
ON = [*FROM_A_HOST, "on", "--name=streams"]
boots = pytest.mark.boots


@pytest.fixture(scope="module")
def streams():
    with named_cluster("streams", "--nodes=2", "--nics=0") as cluster:
        yield cluster


def shell(script, *words):
    return host("bash", "-c", script, "bash", *words, check=False)


@boots
def test_input_output_and_status_pass(streams):
    data = random.Random(1).randbytes(3 << 20)
    result = subprocess.run([*ON, "1", "--", "sh", "-c", "cat; hostname >&2; exit 7"], input=data,
                            capture_output=True)
    assert (result.stdout == data, result.stderr, result.returncode) == (True, b"node1\n", 7)


@boots
def test_every_node_gets_the_input(streams):
    result = host(*ON, "all", "--", "md5sum", stdin="text\n")
    digest = hashlib.md5(b"text\n").hexdigest()
    assert sorted(result.stdout.splitlines()) == [f"node{n}: {digest}  -" for n in range(2)]


@boots
def test_output_that_cannot_be_written_is_an_error_of_its_own(streams):
    result = shell('"$@" >/dev/full', *ON, "0", "--", "echo", "hi")
    assert result.returncode == 1
    assert result.stderr == "cxivm: cannot write the command's output: No space left on device\n"


@boots
def test_a_slow_reader_of_a_non_blocking_pipe_loses_nothing(streams):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with subprocess.Popen([*ON, "0", "--", "seq", "200000"], stdin=subprocess.DEVNULL,
                          stdout=writer) as process, open(reader) as lines:
        os.close(writer)
        time.sleep(2)
        assert lines.read().split() == [str(n + 1) for n in range(200000)]
    assert process.returncode == 0


@boots
def test_a_stalled_reader_holds_up_no_other_command(streams):
    with started(*ON, "0", "--", "yes") as stalled:
        assert stalled.stdout.readline() == "y\n"
        assert host(*ON, "0", "--", "echo", "free").stdout == "free\n"


@boots
def test_a_run_ends_when_its_reader_has_had_enough():
    result = shell('"$@" | head -1; exit "${PIPESTATUS[0]}"', *RUN, "--timeout=200", "--", "yes")
    assert (result.stdout, result.returncode) == ("y\n", 128 + signal.SIGPIPE)


@boots
@pytest.mark.soak
def test_the_timeout_ends_a_run_whose_reader_has_stalled():
    with started(*RUN, "--timeout=25", "--", "yes") as process:
        assert process.stdout.readline() == "y\n"
        assert process.wait(30) == 124


def test_a_line_costs_no_more_than_its_length(capfdbinary):
    def seconds(mebibytes):
        printer, start = Printer("node0: "), time.process_time()
        for _ in range(mebibytes * 256):
            printer(0, bytes(4096))
        printer.finish()
        taken = time.process_time() - start
        assert len(capfdbinary.readouterr().out) == len("node0: \n") + (mebibytes << 20)
        return taken

    assert seconds(40) < 30 * seconds(4) + 0.5


TRAPS = 'trap "echo trapped; exit 3" HUP INT TERM USR1; echo up; while :; do sleep 0.1; done'


def assert_trap_runs(command, number):
    with started(*command, "sh", "-c", TRAPS) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(number)
        assert process.stdout.readline() == "trapped\n"
        return process.wait(30)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("where", ["exec", pytest.param("on", marks=boots)])
def test_a_signal_reaches_the_commands_trap(request, where, number):
    if where == "on":
        request.getfixturevalue("streams")
    assert assert_trap_runs(EXEC if where == "exec" else [*ON, "0", "--"], number) == 3


@boots
def test_a_signal_reaches_the_trap_under_run():
    assert assert_trap_runs([*RUN, "--"], signal.SIGTERM) == 128 + signal.SIGTERM


def test_ctrl_c_reaches_the_trap_under_exec():
    with Terminal(*EXEC, "sh", "-c", TRAPS) as terminal:
        terminal.expect("up")
        terminal.type("\x03")
        terminal.expect("trapped")
        assert terminal.process.wait(30) == 3


@pytest.mark.parametrize("where", ["exec", pytest.param("on", marks=boots)])
def test_a_command_that_ignores_a_signal_is_killed_after_its_grace(request, where):
    if where == "on":
        request.getfixturevalue("streams")
    command = EXEC if where == "exec" else [*ON, "0", "--"]
    with started(*command, "sh", "-c", "trap '' TERM; echo up; exec sleep 987") as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
        start = time.monotonic()
        assert process.wait(30) == 128 + signal.SIGTERM
        assert time.monotonic() - start >= signals.GRACE_SECONDS
    if where == "on":
        assert host(*ON, "0", "--", "pgrep", "-f", "^sleep 987", check=False).stdout == ""


@boots
def test_a_terminal_has_its_size_and_its_keys(streams):
    with Terminal(*ON, "1") as terminal:
        terminal.expect("root@node1")
        fcntl.ioctl(terminal.ours, termios.TIOCSWINSZ, struct.pack("4H", 41, 97, 0, 0))
        time.sleep(0.5)
        terminal.type("stty size; sleep 1000\r")
        terminal.expect("41 97")
        time.sleep(0.5)
        terminal.type("\x03")
        terminal.expect("root@node1")
        terminal.type("exit 9\r")
        assert terminal.process.wait(30) == 9


@boots
@pytest.mark.soak
def test_a_shell_that_is_terminated_puts_the_terminal_back():
    untouched = termios.tcgetattr(pty.openpty()[1])
    with Terminal(*FROM_A_HOST, "shell", *RUN[-2:]) as terminal:
        terminal.expect("root@node0")
        assert not termios.tcgetattr(terminal.ours)[3] & termios.ECHO
        terminal.process.terminate()
        assert terminal.process.wait(30) == 128 + signal.SIGTERM
        assert termios.tcgetattr(terminal.ours) == untouched
