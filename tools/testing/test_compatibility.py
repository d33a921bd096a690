# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The released module, provider and programs, each with this checkout's other parts.

The model is always this checkout's.
"""

import contextlib
import json
import re

import pytest

from support import release
from support.programs import client_server

EXAMPLES = ["cxidv_ru_pingpong", "cxidv_rma"]
# It expects EOPNOTSUPP for on-demand paging, dma-buf, device memory and tag matching.
OUTDATED = "bad_input_leaves_nothing"


@pytest.fixture
def programs(cluster):
    """Builds the release, and returns the directory of its C programs."""
    release.build_all(cluster.options.kernel)
    return release.c_parts() / "bin"


@contextlib.contextmanager
def installed(node, part):
    """Gives a node the released "module" or "provider" for a while. For "programs", neither."""
    load = "rmmod cxiverbs; insmod {}; cxivm-port active"
    install, restore = {
        "module": (load.format(release.module(node.options.kernel)), load.format("$CXI_MODULE")),
        "provider": (release.provider_mount(), f"umount --lazy {release.LIBRARY}"),
        "programs": (":", ":"),
    }[part]
    try:
        node.run(install, timeout=120)
        yield
    finally:
        # A program that a failed test left running would keep the module in use.
        for process in list(node.agent.processes.values()):
            if process.returncode is None:
                process.kill()
                process.wait(check=False)
        node.run(restore, timeout=120)


@pytest.mark.parametrize("part, step", [
    ("programs", 1), ("module", 5), ("provider", 5),
    *(pytest.param(part, 1, marks=pytest.mark.soak) for part in ["module", "provider"])])
def test_the_released_tests_pass(node, programs, part, step):
    """They check their data, and between them use every transport, opcode and direct verb."""
    with installed(node, part):
        for name in release.TEST_PROGRAMS:
            program = programs / f"cxi-test-{name}"
            cases = [case for case in node.run(f"{program} --list").stdout.split()
                     if case != OUTDATED][::step]
            result = node.run([str(program), *cases], timeout=600, user=1000 * (name == "verbs"))
            assert cases and re.findall(r"^ok (\S+)$", result.stdout, re.MULTILINE) == cases


@pytest.mark.parametrize("part", ["programs", "module", "provider"])
def test_a_node_with_a_released_part_talks_to_a_new_one(pair, programs, part):
    old, new = pair
    directory = f"{programs}/" * (part == "programs")
    with installed(old, part):
        for example in EXAMPLES:
            command = f"{example} -s 70001 -n 20"
            for result in client_server(old, new, directory + command, f"{command} {old.name}",
                                        user=1000):
                assert "all data correct" in result.stdout
        for result in client_server(old, new, "ibv_rc_pingpong -c -e -n 20", user=1000):
            assert "20 iters in" in result.stdout and "invalid data" not in result.stdout


@pytest.mark.parametrize("part", ["programs", "module"])
def test_cxictl_runs_a_job(node, programs, part):
    """The released cxictl with the new module, and the new cxictl with the released module."""
    cxictl = release.cxictl() if part == "programs" else "cxictl"
    with installed(node, part):
        job = f"{cxictl} run --vni 42 --uid 1000 --"
        assert " vni 42\n" in node.run(f"{job} cxi-test-admit").stdout
        for result in client_server(node, node, f"{job} cxidv_rma -s 70001 -n 20"):
            assert "all data correct" in result.stdout

        number = int(node.run(f"{cxictl} service create --vni 50-52 --uid 1000").stdout)
        [service] = json.loads(node.run(f"{cxictl} service show {number} --json").stdout)
        node.run(f"{cxictl} service delete {number}")
        assert service["vnis"] == [{"first": 50, "last": 52}]
        assert service["members"] == [{"type": "uid", "id": 1000}]
