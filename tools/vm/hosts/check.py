# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The first thing that runs on a host: it says what the host lacks, or else starts the worker.

The head sends this file's text, since the host's checkout may be missing or of another version. So
it imports nothing of cxivm.
"""

import hashlib
import json
import os
import select
import subprocess
import sys
from pathlib import Path

# What begins its one line of output. A login script may print others before it.
GREETING = b"cxivm-host "
# Tells cxivm that it is a worker, and has the descriptors that it reads and writes.
WORKER = "CXIVM_WORKER"
SOURCES = ["src", "include", "uapi", "tools/vm", "tools/sim/src", "tools/sim-mpi/src",
           "tools/provider", "tools/ctl/src"]
END_SECONDS = 5


def version(checkout: str) -> dict[str, str]:
    """Returns a hash of each part of a checkout that a cluster is built from."""
    def digest(top: Path) -> str:
        """Returns a hash of the names and the contents of the files in a directory."""
        files = sorted(path for path in top.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return hashlib.sha256(repr([(str(path), path.read_bytes()) for path in files]).encode()
                              ).hexdigest()

    return {part: digest(Path(checkout, part)) for part in SOURCES}


def lack(checkout: str, expected: dict[str, str], directories: dict[str, str]) -> str:
    """Returns what this host lacks, or "". `directories` has the name of a file in each."""
    if not Path(checkout, "tools/cxivm").exists():
        return f"has no checkout at {checkout}"
    if differing := [part for part, own in version(checkout).items() if own != expected[part]]:
        return f"has another version in {checkout}: {', '.join(differing)} is not the same"
    for directory, mark in directories.items():
        if not os.path.isdir(directory):
            return f"has no directory {directory}"
        if not Path(directory, mark).exists():
            return f"does not share {directory}: it has a directory of its own there"
    return ""


def main() -> int:
    """Reports to the head, waits for its word, and runs the worker until the head has gone."""
    request = json.loads(sys.argv[1])
    problem = lack(request["checkout"], request["version"], request["directories"])
    os.write(1, b"\n" + GREETING + json.dumps(problem).encode() + b"\n")
    if problem or not os.read(0, 1):
        return 1
    channel = os.dup(0), os.dup(1)
    worker = subprocess.Popen(
        [sys.executable, f"{request['checkout']}/tools/cxivm", *request["words"]],
        cwd=request["directory"], stdin=subprocess.DEVNULL, stdout=2, pass_fds=channel,
        env=os.environ | request["variables"] | {WORKER: json.dumps(channel)})
    # A worker that is still building does not read its channel.
    hangup = select.poll()
    hangup.register(0, select.POLLRDHUP)
    while worker.poll() is None and not hangup.poll(100):
        pass
    worker.terminate()
    try:
        return worker.wait(END_SECONDS)
    finally:
        worker.kill()


if __name__ == "__main__":
    sys.exit(main())
