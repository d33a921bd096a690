# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Copying what guests and the model print to our own standard output and error."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from . import cache

# A longer line is broken, since a line with a prefix is held in memory until it is whole.
MAX_LINE = 64 << 20


class Printer:
    """Copies one command's output to ours. With a prefix, it puts that before each line."""

    lock = threading.Lock()

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix.encode()
        self.partial = (bytearray(), bytearray())
        # Why a write failed, unless it was only that the reader closed its pipe.
        self.error: OSError | None = None

    def __call__(self, stream: int, data: bytes) -> bool:
        """Writes `data` to stream 0 (stdout) or 1 (stderr). Returns False if that fails."""
        if self.prefix:
            data = self.whole_lines(self.partial[stream], data)
        try:
            with self.lock:
                cache.write_all(1 + stream, data)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                self.error = error
            return False
        return True

    def whole_lines(self, partial: bytearray, data: bytes) -> bytes:
        """Returns the lines that `data` completes, prefixed, and leaves the rest in `partial`."""
        head, newline, tail = data.rpartition(b"\n")
        if not newline and len(partial) < MAX_LINE:
            partial += data
            return b""
        lines = (partial + head).replace(b"\n", b"\n" + self.prefix)
        partial[:] = tail
        return self.prefix + lines + b"\n"

    def finish(self) -> None:
        """Prints any last line that has no newline."""
        for stream, rest in enumerate(self.partial):
            if rest:
                cache.call_blocking(self, stream, b"\n")


@contextlib.contextmanager
def following(path: Path, prefix: str = "") -> Iterator[None]:
    """Copies what is appended to the file `path` to our standard error, as `tail -f` does."""
    def follow() -> None:
        """Prints what is added to the file, until `done` is set."""
        printer = Printer(prefix)
        with file:
            while not done.wait(0.1):
                printer(1, file.read())
            printer(1, file.read())

    file, done = open(path, "rb"), threading.Event()
    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        cache.call_blocking(thread.join)
