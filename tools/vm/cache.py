# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The cache outside the checkout: directories named by their inputs, finished exactly once."""

import fcntl
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

DATA = Path(__file__).resolve().parent / "data"
CHECKOUT = DATA.parents[2]


class Failure(Exception):
    """An error whose message is all that the user needs."""


def directory() -> Path:
    """Returns the cache's directory, creating it if need be."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("CXIVM_CACHE") or base / "cxiverbs").resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def say(text: str) -> None:
    print(f"cxivm: {text}", file=sys.stderr, flush=True)


def entry(name: str, inputs: list[str], build: Callable[[Path], None]) -> Path:
    """Returns the directory for `name` and `inputs`, calling `build` on it unless it is finished.

    The mark of completion is written last, so `build` may find what an interrupted call left.
    """
    key = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]
    path = directory() / f"{name}-{key}"
    done = path / ".finished"
    if done.exists():
        return path
    with open(directory() / f"{path.name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another cxivm, which is building {name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            path.mkdir(exist_ok=True)
            build(path)
            done.touch()
    return path
