# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""rdma-core's Python suite, unmodified, against the list of its tests that must pass."""

import functools
import gzip
import json
import sys
from pathlib import Path

import pytest

from support.fixtures import options_of
from support.programs import host
from vm import cache, debian

HERE = Path(__file__).parent
SHIPPED = Path("/usr/share/doc/rdma-core/tests")
MUST_PASS = (HERE / "data/pyverbs-must-pass.txt").read_text().splitlines()[1:]
SKIPPED = dict(line.split("\t") for line in
               (HERE / "data/pyverbs-skipped.txt").read_text().splitlines()[1:])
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


def others():
    """Returns the names of the generic tests that need not pass."""
    listed = host(sys.executable, "run_tests.py", "--list-tests", cwd=suite(), check=False).stdout
    names = {name.removeprefix("tests.") for name in listed.split()}
    assert len(names) >= GENERIC_TESTS and names >= set(MUST_PASS)
    return sorted(names - set(MUST_PASS))


def result_of(request, node, name):
    """The first test on a cluster runs all that were selected: importing the suite is slow."""
    if name not in results:
        batch = []
        for item in request.session.items:
            if item.module is request.module and options_of(item) == options_of(request.node):
                batch += [item.callspec.params["name"]] if hasattr(item, "callspec") else others()
        results.update(dict.fromkeys(batch, {"outcome": "fail", "why": "the batch was cut short"}))
        output = node.run(["python3", str(HERE / "guest/pyverbs_runner.py"), str(suite()), "cxi_0",
                           *batch], timeout=850).stdout
        results.update((result["name"], result) for result in map(json.loads, output.splitlines()))
    return results[name]


def must_pass(result):
    if result["outcome"] != "pass":
        pytest.fail("{outcome}: {why}".format(**result), pytrace=False)


@pytest.mark.parametrize("name", [name for name in MUST_PASS if "rdmacm" not in name])
def test_verbs(request, pair, name):
    must_pass(result_of(request, pair[0], name))


def test_the_others_are_skipped_for_the_listed_reasons(request, pair):
    outcomes = [result_of(request, pair[0], name) for name in others()]
    assert [result for result in outcomes if result["outcome"] != "skip"] == []
    assert {result["name"]: result["why"] for result in outcomes} == SKIPPED


@pytest.mark.cluster(sm=True)
@pytest.mark.parametrize("name", [name for name in MUST_PASS if "rdmacm" in name])
def test_with_ipoib(request, node, name):
    must_pass(result_of(request, node, name))
