# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The module's KUnit suites. Guests boot with a filter that keeps them from running otherwise."""

import re

import pytest

from vm.cache import CHECKOUT

FILTER = "/sys/module/kunit/parameters/filter_glob"
logs = {}


def kunit_cases():
    for path in sorted((CHECKOUT / "src").rglob("*.rs")):
        for suite, body in re.findall(r"kunit_tests\((\w+)\)\](.*?)^}", path.read_text(),
                                      re.DOTALL | re.MULTILINE):
            for case in re.findall(r"#\[test\]\s+(?:#\[.*\]\s+)*fn (\w+)", body):
                yield suite, case


@pytest.mark.parametrize("suite, case", list(kunit_cases()))
def test_kunit(debug_node, cluster, suite, case):
    if suite not in logs:
        start = len(debug_node.log)
        debug_node.run(f"rmmod cxiverbs; printf '*' >{FILTER}; modprobe cxiverbs\n"
                       f"printf none >{FILTER}", timeout=300)
        cluster.bring_up([debug_node])
        debug_node.flush_log()
        logs.update(re.findall(r"# Subtest: (\w+)(.*?ok \d+ \1)$", debug_node.log[start:],
                               re.DOTALL | re.MULTILINE))
    assert re.search(rf"\] +ok \d+ {case}$", logs[suite], re.MULTILINE), logs[suite]
