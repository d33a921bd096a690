# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Finding out what happened in a guest: core files, gdb, the kernel's tracers, and the logs."""

import re

import pytest

from support.cxivm import FROM_A_HOST
from support.programs import host

OUT_OF_TREE, UNSIGNED = 1 << 12, 1 << 13
CRASH = "void fall(void) { *(volatile int *)0 = 1; }\nint main(void) { fall(); }\n"


@pytest.mark.boots
def test_a_run_keeps_a_core_file_and_its_logs(tmp_path):
    (tmp_path / "crash.c").write_text(CRASH)
    host("gcc", "-g", "-o", "crash", "crash.c", cwd=tmp_path)
    result = host(*FROM_A_HOST, "run", "--sm", "--logs=kept logs", "--", "./crash",
                  cwd=tmp_path, check=False)
    [core] = tmp_path.glob("core.node0.crash.*")
    assert result.returncode == 139
    assert f"crash crashed with SIGSEGV: its core file is {core}" in result.stderr
    assert " fall () at crash.c:1" in host(
        "gdb", "--batch", "--eval-command=bt", "crash", core, cwd=tmp_path).stdout
    logs = {path.name: path.read_text() for path in (tmp_path / "kept logs").iterdir()}
    assert sorted(logs) == ["cxi-sim.log", "node0-console.log", "node0-opensm.log"]
    assert "segfault" in logs["node0-console.log"] and "SUBNET UP" in logs["node0-opensm.log"]


@pytest.mark.boots
def test_gdb_stops_in_the_modules_source():
    result = host(*FROM_A_HOST, "run", "--gdb", "--timeout=200", "--", "ibv_devices",
                  stdin="info source\nbacktrace 1\ndetach\nquit\n")
    assert re.search(r"Temporary breakpoint 1\S*, .* at src/driver.rs:\d+\n\d+\s+let ",
                     result.stdout, re.S)
    assert "Source language is rust" in result.stdout and "cxi_0" in result.stdout


def test_the_module_taints_only_as_external_and_unsigned(node):
    assert node.run("cat /sys/module/cxiverbs/taint").stdout == "OE\n"
    assert int(node.run("cat /proc/sys/kernel/tainted").stdout) & ~(OUT_OF_TREE | UNSIGNED) == 0


def test_ftrace_sees_the_rdma_core(node):
    trace = node.run("""
        cd /sys/kernel/tracing
        echo ib_query_port >set_ftrace_filter; echo function >current_tracer
        ibv_devinfo >/dev/null
        cat trace
        echo nop >current_tracer; echo >set_ftrace_filter""", 120).stdout
    assert re.search(r"ibv_devinfo-\d+ .*: ib_query_port <-", trace)


def test_perf_names_the_modules_functions(node):
    report = node.run("""
        cd /tmp
        perf record -q -o perf.data -e cpu-clock -- bash -c \
            'for _ in {1..1000}; do read -r _ </sys/class/infiniband/cxi_0/ports/1/state; done'
        perf report -i perf.data --stdio --sort dso,symbol""", 200).stdout
    assert re.search(r"\[k\] .*cxiverbs", report)


def test_bpftrace_reads_an_argument(node):
    probe = 'kprobe:ib_query_port { printf("%s\\n", ((struct ib_device *)arg0)->name); }'
    output = node.run(["bpftrace", "-e", probe, "-c", "/usr/bin/ibv_devinfo"], 200).stdout
    assert "cxi_0" in output.splitlines()
