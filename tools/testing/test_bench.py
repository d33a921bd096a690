# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""`make bench` runs to its end. What it measures is not judged here."""

import json
import shutil

import pytest

from bench.targets import TARGETS
from support.programs import host
from vm.cache import CHECKOUT


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_new_checkout_measures_every_target(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(CHECKOUT, checkout, symlinks=True,
                    ignore=shutil.ignore_patterns(".git", "build", "target"))
    # Without this variable, cxivm makes the copy a sandbox of its own, where nothing is built.
    host("env", "-u", "CXI_BUILD", "make", "bench", "BENCH=--repeat 1", cwd=checkout)
    report = json.loads((checkout / "build/bench.json").read_text())
    assert [target["name"] for target in report["targets"]] == [target.name for target in TARGETS]
