# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The host's processes that make up a cluster."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .cache import Failure
from .step import DIE_WITH_PARENT

START_SECONDS = 60


class Child(subprocess.Popen[bytes]):
    """A process on the host with its output in a file. It dies with the thread that started it."""

    def __init__(self, argv: Sequence[str | Path], log: Path | int, name: str = "") -> None:
        """`log` is a file's name, or a descriptor, which is closed here."""
        self.name, self.log_path = name or str(argv[0]), log
        with open(log, "wb") as output:
            super().__init__([*DIE_WITH_PARENT, *argv], stdin=subprocess.PIPE, stdout=output,
                             stderr=output, start_new_session=True)

    @property
    def log(self) -> str:
        """All that it has printed."""
        with open(self.log_path, errors="replace") as file:
            return file.read()

    def wait_until(self, started: Callable[[], bool]) -> None:
        """Polls until `started` is true. Fails if the process exits or takes too long."""
        deadline = time.monotonic() + START_SECONDS
        while not started():
            if self.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.name} did not start\n{self.log}".rstrip())
            time.sleep(0.01)

    def connect(self, path: Path) -> socket.socket:
        """Connects to one of its sockets, as soon as it listens."""
        connection = socket.socket(socket.AF_UNIX)
        self.wait_until(lambda: connection.connect_ex(str(path)) == 0)
        return connection

    def stop(self, grace: float = 0) -> None:
        """Kills the process. With `grace`, first sends SIGTERM and waits that many seconds."""
        try:
            if grace:
                self.terminate()
                self.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()
            self.communicate()
