# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The C tests of verbs, which are in c/verbs, c/limits and c/outage."""

import pytest

from support.programs import cases, client_server, run_case

EXCHANGE_PORT = 18600


@pytest.mark.parametrize("case", cases("cxi-test-verbs"))
def test_verbs(node, case):
    run_case(node, "cxi-test-verbs", case, user=1000)


@pytest.mark.parametrize("case", [case for case in cases("cxi-test-verbs")
                                  if case.startswith("exchange_")])
def test_between_two_guests(pair, case):
    for result in client_server(*pair, f"CXI_TEST_PEER=listen cxi-test-verbs {case}",
                                f"CXI_TEST_PEER={pair[0].name} cxi-test-verbs {case}",
                                port=EXCHANGE_PORT, user=1000):
        assert result.stdout == f"ok {case}\n"


@pytest.mark.parametrize("case", cases("cxi-test-limits"))
def test_limits(node, case):
    run_case(node, "cxi-test-limits", case, timeout=220, user=1000)


@pytest.mark.parametrize("case", cases("cxi-test-outage"))
def test_outage(node, case):
    run_case(node, "cxi-test-outage", case)
    node.run("cxivm-port active")
