# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""libfabric's fabtests against the cxi provider, between two guests."""

import errno
import re

import pytest

from support import fabtests

pytestmark = [pytest.mark.soak, pytest.mark.cluster(slingshot=True)]

# What a test exits with if the provider does not offer what it asks for.
NOT_OFFERED = {errno.ENODATA, errno.ENOSYS}
# The tests that do not pass, and why. Each must end as it says: not offered, or failed.
EXCLUDED = {
    r"-e msg|^fi_msg|^fi_cm_data": ("not offered", "the provider has no connected endpoints"),
    r"-e dgram|^fi_dgram": ("not offered", "the provider has no datagram endpoints"),
}


def run(pair, group, command):
    """Runs a test as runfabtests.sh does with -b, and returns its processes' results."""
    line = f"cd /tmp; ulimit -c 0; timeout 120 {fabtests.directory()}/bin/{command} -p cxi"
    if group == "unit":
        line = line.replace("SERVER_ADDR", "cxi0").replace("GOOD_ADDR", "cxi0")
        return [pair[0].run(line, 150, check=False)]
    server = pair[0].start(f"{line} -E")
    client = pair[1].run(f"for _ in $(seq 100); do output=$({line} -E node0 2>&1); status=$?\n"
                         "case $output in *'Connection refused'*) sleep 0.1 ;; *) break ;; esac\n"
                         'done; echo "$output"; exit $status', 150, check=False)
    return [server.wait(150, check=False), client]


def outcome(results):
    statuses = {result.returncode for result in results}
    return "passed" if statuses == {0} else "not offered" if statuses <= NOT_OFFERED else "failed"


@pytest.mark.parametrize("group", ["unit", "functional", "short"])
def test_group(pair, group):
    commands, wrong = fabtests.commands(group), []
    for command in commands:
        expected, reason = next((why for pattern, why in EXCLUDED.items()
                                 if re.search(pattern, command)), ("passed", ""))
        results = run(pair, group, command)
        print(f"{command}: {outcome(results)}", reason, flush=True)
        if outcome(results) != expected:
            wrong.append(command)
            for result in results:
                print(result.returncode, result.stdout[-1500:], result.stderr[-1500:], flush=True)
    assert commands and not wrong
