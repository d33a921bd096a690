# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""libfabric's fabtests against the cxi provider, between two guests."""

import re

import pytest

from support import fabtests
from support.programs import wait_for_listener

pytestmark = [pytest.mark.soak, pytest.mark.cluster(slingshot=True)]

CONTROL_PORT = 3000
NO_DATA, NOT_IMPLEMENTED = "ret=-61", "ret=-38"
# The tests that do not pass: what each must print when it fails, and why it does.
EXCLUDED = {
    r"^fi_msg_sockets": ("Source address (-s) is required", "it needs IP addresses"),
    r"-e msg|^fi_msg|^fi_cm_data": (NO_DATA, "the provider has no connected endpoints"),
    r"-e dgram|^fi_dgram": (NO_DATA, "the provider has no datagram endpoints"),
    r"^fi_av_test": (NO_DATA, "it needs IP addresses"),
    r"^fi_shared_ctx": (NO_DATA, "the provider has no shared contexts"),
    r"^fi_rdm_shared_av": (NO_DATA, "the provider has no shared address vectors"),
    r"^fi_scalable_ep": (NOT_IMPLEMENTED, "the provider has no scalable endpoints"),
    r"writedata": (NOT_IMPLEMENTED, "the provider has no writes with immediate data"),
    r"^fi_rdm_tagged_peek": ("FI_PEEK | FI_DISCARD()", "the provider has no FI_DISCARD"),
    r"^fi_getinfo_test": (
        "Summary: 4 tests failed",
        "the provider needs FI_MR_ENDPOINT, and offers capabilities that were not asked for"),
    r"^fi_rdm_rma_event": (
        "Received a completion event for RMA write",
        "it binds a counter of remote writes to an endpoint, where the provider ignores it"),
    r"^fi_rdm_rma_trigger": (
        "fi_cntr_wait()", "it waits on a counter with no wait object, which the provider refuses"),
    r"^fi_rdm_atomic.* -U": (
        "FI_BXOR atomic operation on FI_UINT128\ntimeout: the monitored command dumped core",
        "the provider follows a null counter in its first fetch with FI_DELIVERY_COMPLETE"),
    r"^fi_multi_mr": ("PTLTE_NOT_FOUND", "it does not enable its regions, as FI_MR_ENDPOINT asks"),
    r"^fi_multi_ep": ("PASSED multi ep sends", "it binds its regions to the wrong endpoint"),
}


def run(pair, group, command):
    """Runs a test with its addresses exchanged over TCP, and returns its processes' results."""
    # For its default sizes this one allocates more than a guest has. Its operands stay the same.
    command += " -S 1024" * command.startswith("fi_rdm_atomic")
    line = f"cd /tmp; ulimit -c 0; exec timeout 120 {fabtests.directory()}/bin/{command} -p cxi"
    if group == "unit":
        line = line.replace("SERVER_ADDR", "cxi0").replace("GOOD_ADDR", "cxi0")
        return [pair[0].run(line, 150, check=False)]
    server = pair[0].start(f"{line} -E")
    try:
        wait_for_listener(pair[0], server, CONTROL_PORT)
    except pytest.fail.Exception:
        return [server.wait(check=False)]
    client = pair[1].run(f"{line} -E node0", 150, check=False)
    if client.returncode:
        pair[0].run("sleep 0.3")
        server.kill()
    return [server.wait(150, check=False), client]


@pytest.mark.parametrize("group", ["unit", "functional", "short"])
def test_group(pair, group):
    commands, wrong = fabtests.commands(group), []
    for command in commands:
        sign, reason = next((why for pattern, why in EXCLUDED.items()
                             if re.search(pattern, command)), ("", ""))
        results = run(pair, group, command)
        passed = not any(result.returncode for result in results)
        output = "".join(result.stdout + result.stderr for result in results)
        print(f"{command}:", "passed" if passed else f"failed: {reason}", flush=True)
        if passed == bool(reason) or sign not in output:
            wrong.append(command)
            print([result.returncode for result in results], output[-2000:], flush=True)
    assert commands and not wrong
