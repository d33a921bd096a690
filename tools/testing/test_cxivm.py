# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""tools/cxivm as its users call it: its statuses, its refusals, and what each ending leaves."""

import os
import shlex
import signal

import pytest

from support import modules
from support.cxivm import CXIVM, FROM_A_HOST, Terminal, leaving_nothing, started
from support.programs import host
from vm import cache

RUN = ["run", "--no-build", "--nics=0"]
boots = pytest.mark.boots
# Each is logged by the kernel, the last two at the level of its own warnings.
A_PROCESSES_TROUBLES = r"""
    python3 -c 'import ctypes; ctypes.string_at(1 << 63, 1)'
    echo '<4>WARNING: made up' >/dev/kmsg
    cp /usr/bin/tail '/tmp/BUG: made up'
    mkdir /sys/fs/cgroup/small
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    echo 16M >/sys/fs/cgroup/small/memory.max
    (echo 0 >/sys/fs/cgroup/small/cgroup.procs; exec '/tmp/BUG: made up' /dev/zero)
    dmesg"""


@boots
def test_a_run_has_its_directories_and_fails_if_any_node_does(tmp_path):
    work, shared = tmp_path / "a b,c", tmp_path / "it's"
    work.mkdir()
    shared.mkdir()
    script = 'echo "$2" | tee here$NODE "$1/there$NODE"; printf partial >&2; exit $((NODE * 5))'
    with leaving_nothing():
        result = host(*FROM_A_HOST, *RUN, "--nodes=2", "--share", shared, "--",
                      "sh", "-c", script, "sh", shared, "$x  'y'", cwd=work, check=False)
    assert result.returncode == 5
    assert sorted(result.stdout.splitlines()) == ["node0: $x  'y'", "node1: $x  'y'"]
    assert "node1: partial\n" in result.stderr and "status 5 on node1" in result.stderr
    assert sorted(path.name for path in tmp_path.glob("*/*")) == [
        "here0", "here1", "there0", "there1"]


@pytest.mark.parametrize("script, message", [
    ('insmod "$0"', "the kernel of node0 reported"),
    ("echo c >/proc/sysrq-trigger", "node0 died"),
], ids=["warning", "panic"])
@boots
def test_trouble_in_a_kernel_fails_the_run(script, message):
    warning = modules.built("warning")
    with leaving_nothing():
        result = host(CXIVM, *RUN, "--", "sh", "-c", script, warning, check=False)
    assert result.returncode == 1 and message in result.stderr


@boots
def test_trouble_in_a_process_does_not():
    log = host(CXIVM, *RUN, "--", "sh", "-c", f"ulimit -c 0\n{A_PROCESSES_TROUBLES}").stdout
    assert "general protection fault" in log and "BUG: made up invoked oom-killer" in log


@boots
def test_any_name_and_many_directories_are_shared(tmp_path):
    work = tmp_path / os.fsdecode("caf\xe9".encode("latin-1"))
    shares = [work, *(tmp_path / str(n) for n in range(40))]
    for share in shares:
        share.mkdir()
    host(*FROM_A_HOST, *RUN, *(f"--share={share}" for share in shares[1:]), "--",
         "touch", "made", *(share / "made" for share in shares[1:]), cwd=work)
    assert all((share / "made").exists() for share in shares)


@boots
def test_a_run_that_times_out():
    with leaving_nothing():
        result = host(CXIVM, *RUN, "--timeout=2", "--", "sleep", "1000", check=False)
    assert result.returncode == 124 and "timed out after 2 s" in result.stderr


@pytest.mark.parametrize("command, ending", [
    ([CXIVM], signal.SIGINT), (FROM_A_HOST, signal.SIGTERM), (FROM_A_HOST, signal.SIGKILL),
], ids=["interrupted", "terminated", "killed"])
@boots
def test_a_run_that_is_signalled(command, ending):
    with leaving_nothing(), started(
            *command, "run", "--no-load", "--", "sh", "-c", "echo up; sleep 1000") as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(ending)
        assert process.wait(30) in [128 + ending, -ending]


@boots
def test_a_shell_reads_a_pipe():
    result = host(CXIVM, "shell", *RUN[1:], stdin="hostname\nexit 9\n", check=False)
    assert (result.stdout, result.returncode) == ("node0\n", 9)


@boots
def test_a_shell_has_a_terminal():
    with Terminal(CXIVM, "shell", *RUN[1:]) as terminal:
        for awaited, typed in [("root@node0", "sh -c 'tty; exec sleep 1000'\r"),
                               ("/dev/pts/", "\x03"), ("root@node0", "exit 9\r")]:
            terminal.expect(awaited)
            terminal.type(typed)
        assert terminal.process.wait(30) == 9


def test_exec_compiles_a_client(tmp_path):
    (tmp_path / "client.c").write_text(
        "#include <infiniband/cxidv.h>\n#include <rdma/rdma_cma.h>\n"
        "int main(void) { return cxidv_query_device ? 7 : 0; }\n")
    host(*FROM_A_HOST, "exec", "--", "gcc", "client.c", "-lcxidv", "-lrdmacm", cwd=tmp_path)
    assert host(*FROM_A_HOST, "exec", "--", "./a.out", cwd=tmp_path, check=False).returncode == 7


@pytest.mark.parametrize("option", ["--share {}", "--share={}"])
def test_a_directory_is_shared_through_a_link(tmp_path, option):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    host(*FROM_A_HOST, "exec", "--no-build", *option.format(tmp_path / "link").split(), "--",
         "touch", tmp_path / "real/made")
    assert (tmp_path / "link/made").exists()


@boots
def test_a_private_umask_reaches_exec_and_no_guest():
    private = ["sh", "-c", 'umask 077; exec "$@"', "sh", *FROM_A_HOST]
    assert host(*private, "exec", "--no-build", "--", "sh", "-c", "umask").stdout == "0077\n"
    assert host(*private, *RUN, "--", "stat", "-c%a",
                "/etc/security/limits.d/cxivm.conf").stdout == "644\n"


def test_the_root_cannot_be_changed():
    assert "Read-only" in host(CXIVM, "exec", "--", "touch", "/usr/bin/x", check=False).stderr


@pytest.mark.parametrize("arguments, message", [
    ("run --nodes 0 -- true", "'0' is not a number from 1 to 64"),
    ("run --nodes 33 --nics 2 -- true", "the switch has 64 ports"),
    ("run --cpus 9 -- true", "not a number from 1 to 8"),
    ("run --kernel slow -- true", "invalid choice"),
    ("run --sm --no-load -- true", "--sm needs"),
    ("run --share /absent -- true", "cannot share /absent: not a directory"),
    ("exec --share /usr -- true", "the root has its own"),
    ("exec -- absent", "absent: No such file"),
    ("run --append 'a=\"b' -- true", "a quote is not closed"),
    ("run --packages 'a;b' -- true", "is not the name of a Debian package"),
    ("on all", "on needs a command"),
    ("up --name ../x", "is not up to 40 letters"),
    ("run", "run needs a command"),
    ("exec -- ''", "exec needs a command"),
    ("build absent", "no part is called absent"),
])
def test_bad_arguments_are_named(arguments, message):
    result = host(CXIVM, *shlex.split(arguments), check=False)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_an_interrupted_step_is_not_taken_for_a_finished_one(tmp_path, monkeypatch):
    def interrupted(path):
        (path / "half").touch()
        raise KeyboardInterrupt

    monkeypatch.setenv("CXIVM_CACHE", str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        cache.entry("thing", ["one"], interrupted)
    builds = []
    paths = [cache.entry("thing", [key], builds.append) for key in ["one", "one", "two"]]
    assert builds == paths[1:] and paths[0] == paths[1] != paths[2]


def test_a_host_without_the_tools_is_told_what_is_missing(tmp_path):
    result = host("env", "-u", "CXI_BUILD", f"PATH={tmp_path}", "/usr/bin/python3", CXIVM, "build",
                  check=False)
    assert result.returncode == 1 and "install bubblewrap" in result.stderr
