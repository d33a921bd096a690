# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Services and counters in a guest, as cxictl shows them."""

import json
from typing import Any

from vm.node import Node

KERNEL_SERVICE, DEFAULT_SERVICE = 0, 1


def cxictl(node: Node, arguments: str, user: int = 0) -> Any:
    """Runs cxictl and returns its JSON."""
    return json.loads(node.run(f"cxictl {arguments} --json", user=user).stdout)


def counters(node: Node) -> dict[str, int]:
    """Returns the first NIC's counters."""
    return dict(cxictl(node, "counters")[0]["counters"])


def job_services(node: Node) -> list[dict[str, Any]]:
    """Returns the services other than the two that always exist."""
    return [entry for entry in cxictl(node, "service list") if entry["id"] > DEFAULT_SERVICE]


def restore_services(node: Node) -> None:
    """Leaves the services as they are when the driver is loaded."""
    commands = [f"cxictl -d {entry['device']} service delete {entry['id']}"
                for entry in job_services(node) if entry["kind"] == "persistent"]
    node.run("\n".join([*commands, f"cxictl service enable {DEFAULT_SERVICE}"]))
