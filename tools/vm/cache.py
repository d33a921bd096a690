# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The cache outside the checkout: directories named by their inputs, finished exactly once."""

import contextlib
import fcntl
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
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


def digest(inputs: list[str]) -> str:
    return hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Excludes other runs from `path`. The lock goes with the process, however that ends."""
    with open(f"{path}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another cxivm, which is building {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def entry(name: str, inputs: list[str], build: Callable[[Path], None]) -> Path:
    """Returns the directory for `name` and `inputs`, calling `build` on it unless it is finished.

    The mark of completion is written last, so `build` may find what an interrupted call left.
    """
    path = directory() / f"{name}-{digest(inputs)}"
    done = path / ".finished"
    if done.exists():
        return path
    with locked(path, name):
        if not done.exists():
            path.mkdir(exist_ok=True)
            build(path)
            done.touch()
    return path


def build_directory() -> Path:
    """Returns the directory that holds everything built from this checkout."""
    return directory() / f"build-{digest([str(CHECKOUT)])}"
