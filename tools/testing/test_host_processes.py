# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""How cxivm stops and replaces its processes on the host."""

import fcntl
import time

import pytest

from vm import shares, step
from vm.cache import Failure


def test_a_step_that_ignores_sigterm_is_stopped(tmp_path):
    def fail_later():
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        raise Failure("the other job failed")

    start = time.monotonic()
    with pytest.raises(Failure, match="the other job failed"):
        step.together(fail_later, lambda: step.run(
            "sleeping", ["sh", "-c", "trap '' TERM; touch started; sleep 120"], tmp_path))
    assert time.monotonic() - start < 60


def test_a_file_server_starts_while_the_last_one_holds_its_pid_file(tmp_path):
    with open(tmp_path / "shares.sock.pid", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        server = shares.serve((), tmp_path)
        try:
            server.wait_until((tmp_path / "shares.sock").exists)
            assert server.poll() is None
        finally:
            server.stop()
