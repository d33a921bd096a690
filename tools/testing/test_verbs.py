# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The C tests of verbs, which are in c/verbs, c/limits, c/outage and c/migrate."""

import pytest

from support.device import DRIVER, inject, pci_address
from support.programs import cases, client_server, run_case, wait_for_listener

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


def test_migration_while_a_link_loses_everything(pair):
    """Both paths cross the link, which is mended as soon as one end has migrated."""
    server = pair[0].start("cxi-test-migrate -- listen 0 0", 1000)
    wait_for_listener(pair[0], server, EXCHANGE_PORT)
    client = pair[1].start(f"cxi-test-migrate -- {pair[0].name} 0 0", 1000)
    for end in server, client:
        end.wait_for("armed")
    try:
        pair[0].run("cxi-sim link set 1 --loss 100%")
        server.wait_for("migrated")
    finally:
        pair[0].run("cxi-sim link clear 1")
    for end in server, client:
        assert end.wait().stdout.endswith("ok migrates\n")


def test_migration_needs_version_1_3_of_the_device(node):
    address = pci_address(node)
    rebind = f"echo {address} >{DRIVER}/unbind; echo {address} >{DRIVER}/bind; cxivm-port active"
    inject(node, "version 1 2")
    try:
        node.run(rebind)
        assert "AUTO_PATH_MIG" not in node.run("ibv_devinfo -v").stdout
        result = node.run("cxi-test-verbs migration_by_modify_qp_can_be_repeated", check=False)
        assert "gave EOPNOTSUPP" in result.stdout
        run_case(node, "cxi-test-verbs", "exchange_rc")
    finally:
        inject(node, "clear")
        node.run(rebind)
    assert "AUTO_PATH_MIG" in node.run("ibv_devinfo -v").stdout


@pytest.mark.parametrize("case", cases("cxi-test-limits"))
def test_limits(node, case):
    run_case(node, "cxi-test-limits", case, timeout=220, user=1000)


@pytest.mark.parametrize("case", cases("cxi-test-outage"))
def test_outage(node, case):
    run_case(node, "cxi-test-outage", case)
    node.run("cxivm-port active")
