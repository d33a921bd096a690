# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The process of cxi-sim. Its output comes through a pipe, since a trace would fill a file."""

import collections
import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from . import cache
from .child import Child
from .options import Options
from .output import Printer

KEPT_LINES = 200


class Model(Child):
    """A running `cxi-sim serve`, with a NIC for each of the cluster's."""

    def __init__(self, options: Options, sockets: Path, show: bool, wrapper: Sequence[str] = (),
                 more: Sequence[str] = ()) -> None:
        """Starts it, with its sockets in `sockets`. With `show`, its output is printed.

        `wrapper` goes before its command line, and `more` after it.
        """
        self.last_lines: collections.deque[bytes] = collections.deque(maxlen=KEPT_LINES)
        self.serving = False
        pipe, output = os.pipe()
        super().__init__([*wrapper, options.model, "serve", "--dir", sockets,
                          "--nics", str(options.nodes * options.nics),
                          *([f"--topology={options.topology}"] if options.topology else []),
                          *([] if options.sm else ["--static-lids"]), *options.sim, *more], output)
        self.reader = threading.Thread(
            target=self.read, args=[pipe, options.log_file("cxi-sim"), show], daemon=True)
        self.reader.start()

    def read(self, pipe: int, copy: Path | None, show: bool) -> None:
        """Runs in a thread of its own, and reads the model's output.

        Keeps the last lines, copies each to `copy`, and prints it if `show`.
        """
        printer = Printer("cxi-sim: ")
        with open(pipe, "rb") as lines, open(copy or os.devnull, "wb", buffering=0) as file:
            for line in lines:
                self.last_lines.append(line)
                # A full disk must not stop the model.
                with contextlib.suppress(OSError):
                    file.write(line)
                if show and self.serving:
                    printer(1, line)
                self.notice(line)

    def notice(self, line: bytes) -> None:
        """Sets `serving` if a line of its output says that it is ready."""
        self.serving |= line.startswith(b"ready")

    @property
    def log(self) -> str:
        """The last lines that it has printed."""
        if self.poll() is not None:
            self.reader.join(1)
        return b"".join(self.last_lines.copy()).decode(errors="replace")

    def stop(self, grace: float = 0) -> None:
        """Ends the model, and waits until its last output has been read."""
        super().stop(grace)
        cache.call_blocking(self.reader.join)
