# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""rdma-core's Python suite, unmodified, against the list of its tests that must pass."""

import functools
import gzip
import json
import sys
from pathlib import Path

import pytest

from support.programs import host
from vm import cache, debian

HERE = Path(__file__).parent
SHIPPED = Path("/usr/share/doc/rdma-core/tests")
MUST_PASS = (HERE / "data/pyverbs-must-pass.txt").read_text().splitlines()[1:]
GENERIC_TESTS = 182
results = {}


@functools.cache
def suite():
    """Returns a copy of the suite without the vendors' tests, unzipped and compiled."""
    def unpack(path):
        (path / "tests").mkdir(exist_ok=True)
        for file in SHIPPED.glob("*.py*"):
            if not file.name.startswith(("test_mlx5", "test_efa")):
                data = file.read_bytes()
                (path / "tests" / file.name.removesuffix(".gz")).write_bytes(
                    gzip.decompress(data) if file.suffix == ".gz" else data)
        host(sys.executable, "-E", "-m", "compileall", "-q", path)

    return cache.entry("pyverbs", [debian.versions("rdma-core")], unpack) / "tests"


def run(node, names):
    output = node.run(["python3", str(HERE / "guest/pyverbs_runner.py"), str(suite()), "cxi_0",
                       *names], timeout=850).stdout
    results.update((result["name"], result) for result in map(json.loads, output.splitlines()))


def check(request, node, name):
    """The first test runs all that were selected with it: importing the suite takes seconds."""
    if name not in results:
        batch = [item.callspec.params["name"] for item in request.session.items
                 if item.function is request.function]
        results.update(dict.fromkeys(batch, {"outcome": "fail", "why": "the batch was cut short"}))
        run(node, batch)
    print(results[name])
    if results[name]["outcome"] != "pass":
        pytest.fail("{outcome}: {why}".format(**results[name]), pytrace=False)


@pytest.mark.parametrize("name", [name for name in MUST_PASS if "rdmacm" not in name])
def test_verbs(request, pair, name):
    check(request, pair[0], name)


@pytest.mark.cluster(sm=True)
@pytest.mark.parametrize("name", [name for name in MUST_PASS if "rdmacm" in name])
def test_with_ipoib(request, node, name):
    check(request, node, name)


def test_no_other_test_fails(pair):
    listed = host(sys.executable, "run_tests.py", "--list-tests", cwd=suite(), check=False).stdout
    names = {name.removeprefix("tests.") for name in listed.split()}
    assert len(names) >= GENERIC_TESTS and names >= set(MUST_PASS)
    others = sorted(names - set(MUST_PASS))
    run(pair[0], others)
    assert [results[name] for name in others if results[name]["outcome"] == "fail"] == []
