# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The cache outside the checkout, and the errors and messages that all of cxivm uses.

An entry of the cache is a directory that is named by a hash of its inputs and is built once.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import select
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec

DATA = Path(__file__).resolve().parent / "data"
CHECKOUT = DATA.parents[2]
FINISHED = ".finished"
STALLED_WRITE_SECONDS = 0.5
P = ParamSpec("P")
terminating = False
thread_locks: dict[Path, threading.Lock] = {}


class Failure(Exception):
    """An error whose message is all that the user needs."""


def directory() -> Path:
    """Returns the cache's directory, creating it if need be."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("CXIVM_CACHE") or base / "cxiverbs").resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def write_all(descriptor: int, data: bytes) -> None:
    """Writes all of `data`, and waits for room even if the descriptor is non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest):]
        except BlockingIOError:
            select.select([], [descriptor], [])


def note_terminating() -> None:
    """Records that a signal has told us to exit, so `call_blocking` stops waiting."""
    global terminating
    terminating = True


def call_blocking(write: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
    """Calls `write` in a thread and waits for it, since it blocks while nobody reads our output.

    If a signal tells us to exit, this returns without waiting for it.
    """
    thread = threading.Thread(target=write, args=args, kwargs=kwargs, daemon=True)
    thread.start()
    thread.join(STALLED_WRITE_SECONDS)
    while thread.is_alive() and not terminating:
        thread.join(STALLED_WRITE_SECONDS)


def say(text: str) -> None:
    """Prints a message for the user on standard error."""

    def write() -> None:
        """Writes the message to standard error, and ignores a failure."""
        with contextlib.suppress(OSError):
            write_all(2, f"cxivm: {text}\n".encode(errors="surrogateescape"))

    call_blocking(write)


@functools.cache
def say_once(text: str) -> None:
    """Prints a message, unless this process has printed it before."""
    say(text)


def digest(inputs: list[str]) -> str:
    """Returns a short hash of `inputs`, for use in a file's name."""
    return hashlib.sha256("\0".join(inputs).encode(errors="surrogateescape")).hexdigest()[:12]


@contextlib.contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Holds a lock on `path` against other threads and processes, which may wait for it.

    `what` names the thing for the message that they print. The kernel frees the lock if we die.
    """
    with thread_locks.setdefault(path, threading.Lock()), open(f"{path}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another cxivm, which is building {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def once(path: Path, mark: str, what: str, action: Callable[[], None]) -> None:
    """Has `action` work in the directory `path`, unless the file `mark` there says it is done."""
    done = path / mark
    if done.exists():
        return
    with locked(path, what):
        if not done.exists():
            path.mkdir(exist_ok=True)
            action()
            done.touch()


def entry(name: str, inputs: list[str], build: Callable[[Path], None]) -> Path:
    """Returns the cache's directory for `name` and `inputs`, and has `build` fill it once.

    The mark of completion is written last, so `build` may find what an interrupted call left.
    """
    path = directory() / f"{name}-{digest(inputs)}"
    once(path, FINISHED, name, lambda: build(path))
    return path


def build_directory() -> Path:
    """Returns the directory that holds everything built from this checkout."""
    return directory() / f"build-{digest([str(CHECKOUT)])}"
