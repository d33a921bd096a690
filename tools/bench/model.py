# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the model itself costs, with the tests' driver. There are no guests."""

import json
import os
from pathlib import Path

from support.programs import host
from vm.cache import CHECKOUT
from vm.cluster import Cluster

from .results import Results


def measure(_: Cluster, results: Results) -> None:
    host("cargo", "build", "--release", "--locked", "--example", "alone",
         cwd=CHECKOUT / "tools/sim")
    program = Path(os.environ["CARGO_TARGET_DIR"], "release/examples/alone")
    figures = json.loads(host("timeout", "300", program).stdout)
    results.add("Model alone: idle poll (ns)", figures["idle_poll_ns"])
    results.add("Model alone: READ 8 B (ns)", figures["read_ns"])
    results.add("Model alone: READ 8 B from another core (ns)", figures["read_across_cores_ns"])
    results.add("Model alone: SEND 8 B (ns)", figures["send_ns"])
    results.add("Model alone: WRITE 8 B (M/s)", figures["writes_per_s"] / 1e6)
    for key, link in [("perfect", "perfect link"), ("lossy", "packet by packet"),
                      ("delayed", "packet by packet, delayed")]:
        name = f"Model alone: WRITE 1 MiB, {link} (MiB/s)"
        results.add(name, figures[f"{key}_mib_per_s"])
        results.add(name, figures["memcpy_mib_per_s"], "memcpy")
    name = "Model alone: two streams on two threads (MiB/s)"
    results.add(name, figures["two_threads_mib_per_s"])
    results.add(name, figures["two_streams_mib_per_s"], "one thread")
