# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Clusters that stay up: `cxivm up`, `on`, `status` and `down`."""

import json
import os
import signal
import time

import pytest

from support.cxivm import FROM_A_HOST, leaving_nothing, named_cluster
from support.programs import host
from support.waiting import eventually
from vm.named import record

boots = pytest.mark.boots


def listed():
    clusters = json.loads(host(*FROM_A_HOST, "status", "--json").stdout)["clusters"]
    return {cluster["name"]: cluster["state"] for cluster in clusters}


@boots
def test_two_clusters_stay_up_and_keep_apart(tmp_path):
    with leaving_nothing(), named_cluster("first", "--nodes=2", cwd=tmp_path) as first, \
            named_cluster("second", "--nics=0") as second:
        assert listed().items() >= {"first": "up", "second": "up"}.items()
        first.on(0, "touch /mark; ibv_rc_pingpong -c -n 10 >/dev/null 2>&1 &")
        assert "10 iters in" in first.on("Node1", """
            until ibv_rc_pingpong -c -n 10 node0; do sleep 0.2; done""").stdout
        first.on(0, "test -e /mark")
        second.on(0, "test ! -e /mark")

        (tmp_path / "edited").write_text("after the boot")
        assert first.on(1, "cat edited", cwd=tmp_path).stdout == "after the boot"

        def seconds():
            start = time.monotonic()
            first.cxivm("on", "0", "--", "true")
            return time.monotonic() - start

        assert min(seconds() for _ in range(5)) < 1
        assert "is up already" in first.cxivm("up", check=False).stderr
        assert "has no node2" in first.on(2, "true", check=False).stderr

        assert first.on(1, "echo c >/proc/sysrq-trigger", check=False).returncode
        eventually("node1 is known to be dead", lambda: [
            node["state"] for node in first.status()["nodes"]] == ["up", "dead"])
        status = first.cxivm("status", check=False)
        assert "node1: died" in status.stdout and "Kernel panic" in status.stdout
        assert "node1 died" in first.on(1, "true", check=False).stderr
        first.on(0, "true")
    assert not {"first", "second"} & set(record.names())


@boots
def test_down_leaves_nothing_after_a_crash():
    with leaving_nothing(), named_cluster("crashing", "--no-load") as cluster:
        os.kill(cluster.status()["pid"], signal.SIGKILL)
        eventually("the crash is noticed", lambda: cluster.status()["state"] == "crashed")
        assert "has crashed" in cluster.on(0, "true", check=False).stderr
    assert "crashing" not in record.names()


@boots
def test_a_cluster_that_does_not_come_up_leaves_nothing():
    with leaving_nothing():
        result = host(*FROM_A_HOST, "up", "--name=late", "--timeout=1", check=False)
    assert result.returncode == 124 and "late" not in record.names()


def test_a_cluster_that_is_not_there():
    result = host(*FROM_A_HOST, "on", "--name=absent", "0", "--", "true", check=False)
    assert result.returncode == 1 and "no cluster is called absent" in result.stderr
    assert "no cluster is called absent" in host(*FROM_A_HOST, "down", "--name=absent").stderr
