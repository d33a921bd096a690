# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Waiting, with a deadline, for what happens in its own time."""

import time
from collections.abc import Callable

import pytest

PATIENCE_SECONDS = 90


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            pytest.fail(f"not within {PATIENCE_SECONDS} s: {what}")
        time.sleep(0.1)
