# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What a guest promises to the commands that run in it, and what the runner does with guests."""

import time

import pytest

from support import modules
from support.programs import client_server
from vm import qemu
from vm.agent import Timeout
from vm.cache import Failure

pytestmark = pytest.mark.cluster(nics=0)


def test_nodes_know_themselves_and_each_other(pair):
    for node in pair:
        assert node.run("echo $NODE $NODES $(hostname)").stdout == f"{node.index} 2 {node.name}\n"
    assert pair[1].run("rsh node0 'hostname; id -u'", user=1001).stdout == "node0\n1001\n"
    assert pair[0].run("echo 7 | rsh node1 'read -r x; exit $x'", check=False).returncode == 7


def test_a_guests_clock_runs_at_the_hosts_rate(pair):
    """A guest is told the rate, since measuring it goes wrong now and then."""
    def read():
        return time.monotonic(), float(pair[0].run(["date", "+%s.%N"]).stdout), time.monotonic()

    assert f"tsc: Detected {qemu.tsc_khz() / 1000:.3f} MHz" in pair[0].run(["dmesg"]).stdout
    first = read()
    time.sleep(1)
    second = read()
    assert second[0] - first[2] < second[1] - first[1] < second[2] - first[0]


def test_there_is_no_route_out(pair):
    assert pair[0].run("ip route").stdout.split()[::9] == ["10.0.0.0/24"]


def test_any_user_may_lock_memory_and_has_huge_pages(pair):
    assert pair[0].run("ulimit -l; cat /proc/sys/vm/nr_hugepages", user=1000).stdout.split() == [
        "unlimited", "64"]


def test_a_shared_directory_is_coherent(pair):
    pair[0].run(f"echo one >{pair.shared}/file", user=1000)
    assert pair[1].run(f"cat {pair.shared}/file").stdout == "one\n"
    (pair.shared / "file").write_text("the second\n")
    assert pair[1].run(f"cat {pair.shared}/file").stdout == "the second\n"


def test_appends_from_two_nodes_lose_no_line(pair):
    log = pair.shared / "appended"
    holder = pair[0].start(f"exec 3>>{log}; echo one >&3; echo open; read -r; echo three >&3",
                           interactive=True)
    holder.wait_for("open")
    pair[1].run(f"echo two >>{log}")
    holder.send(b"\n")
    holder.wait()
    assert log.read_text() == "one\ntwo\nthree\n"


def test_a_shared_file_can_be_run_and_mapped(pair):
    pair[0].run(f"cd {pair.shared}; cp /usr/bin/echo .; printf before >mapped")
    assert pair[1].run(f"{pair.shared}/echo ran").stdout == "ran\n"
    pair[1].run(["python3", "-c", f"""if True:
        import mmap
        with open("{pair.shared}/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:] = mapped[:].upper()
            mapped.flush()"""])
    assert pair[0].run(f"cat {pair.shared}/mapped").stdout == "BEFORE"


def test_a_manager_that_does_not_start_is_an_error(pair):
    for options in ["--no-such-option", ""]:
        result = pair[0].run(f"cxivm-sm start {options}", check=False)
        assert result.returncode == 1 and "OpenSM ended at once" in result.stderr


def test_output_is_whole(pair):
    result = pair[0].run("sleep 100 & seq 100000; echo last >/dev/stderr; exit 3", check=False)
    assert result.stdout.split() == [str(n + 1) for n in range(100000)]
    assert (result.stderr, result.returncode) == ("last\n", 3)


def test_a_command_that_overruns_is_killed(pair):
    process = pair[0].start("sleep 100")
    with pytest.raises(Timeout):
        process.wait(0.2)
    assert process.wait(check=False).returncode == 137


def test_a_client_waits_for_its_server(pair):
    server, _ = client_server(*pair, "sleep 1; busybox nc -l -p 99 -e echo hello",
                              "busybox nc node0 99 -e grep -q hello", port=99)
    assert server.returncode == 0


def test_the_log_check_finds_a_report(pair):
    warn = f"insmod {modules.built('warning', pair.options.kernel)}"
    pair[0].run(warn)
    assert pair.troubles(["cxi_test_warning"]) == []
    pair[1].run(warn)
    assert "node1 logged" in pair.troubles([])[0]
    pair.reusable = True


def test_a_guest_comes_back_from_a_reset_and_from_a_crash(pair):
    node = pair[1]
    node.run("touch /mark")
    pair.reboot(node)
    node.run("test ! -e /mark")
    with pytest.raises(Failure, match="the guest died"):
        node.run("echo c >/proc/sysrq-trigger")
    assert "Kernel panic" in pair.troubles([])[0]
    pair.reboot(node)
    assert pair[0].run("rsh node1 hostname").stdout == "node1\n"
