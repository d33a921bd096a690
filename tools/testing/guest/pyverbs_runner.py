# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Runs tests of rdma-core's Python suite in a guest, and prints a line of JSON for each.

    pyverbs_runner.py SUITE-DIRECTORY DEVICE TEST...

The suite is imported once, and each test gets a forked process and a time limit: a test that
crashes, or waits for an event that never comes, fails alone.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import time
import unittest

LIMIT_SECONDS = 120


def run(name: str) -> dict[str, str]:
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromName(f"tests.{name}").run(result)
    if not result.wasSuccessful():
        reasons = [why for _, why in result.errors + result.failures]
        return {"outcome": "fail", "why": "".join(reasons)}
    if result.skipped:
        return {"outcome": "skip", "why": result.skipped[0][1]}
    return {"outcome": "pass", "why": ""}


def run_forked(name: str) -> dict[str, str]:
    with open(os.memfd_create("result"), "w+") as report:
        pid = os.fork()
        if not pid:
            os.setpgid(0, 0)
            os.dup2(2, 1)
            json.dump(run(name), report)
            report.flush()
            os._exit(0)
        with open(os.pidfd_open(pid)) as process:
            ended = select.select([process], [], [], LIMIT_SECONDS)[0]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status:
            return {"outcome": "fail", "why": f"ended with {status}" if ended else "timed out"}
        report.seek(0)
        return dict(json.load(report))


def main() -> None:
    suite, device, *names = sys.argv[1:]
    sys.path[:1] = [suite, os.path.dirname(suite)]
    sys.argv[1:] = ["--dev", device]
    importlib.import_module("args_parser").parser.parse_args()
    importlib.import_module("tests")
    gc.freeze()
    for name in names:
        start = time.monotonic()
        result = run_forked(name)
        print(json.dumps({"name": name, "seconds": round(time.monotonic() - start, 1), **result}),
              flush=True)


if __name__ == "__main__":
    main()
