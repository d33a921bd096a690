# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running a build step: quiet when it is short, with progress when it is long, loud on failure."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from .cache import Failure, say

PROGRESS_SECONDS = 20
SHOWN_LINES = 200
# Starts a program that cannot outlive the thread that started it.
BOUND = ["setpriv", "--pdeathsig", "KILL"]


def run(title: str, argv: Sequence[str | Path], cwd: Path | None = None) -> None:
    """Runs `argv`. `title` says what it does, as in "building X"."""
    start = time.monotonic()
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        def output() -> str:
            log.seek(0)
            return log.read()

        with subprocess.Popen([*BOUND, *argv], cwd=cwd, stdin=subprocess.DEVNULL, stdout=log,
                              stderr=log, start_new_session=True) as process:
            try:
                while process.poll() is None:
                    try:
                        process.wait(PROGRESS_SECONDS)
                    except subprocess.TimeoutExpired:
                        minutes, seconds = divmod(int(time.monotonic() - start), 60)
                        last = " ".join(output().rstrip().rpartition("\n")[2].split())
                        say(f"{title} [{minutes}:{seconds:02}] {last[:60]}")
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
        if process.returncode:
            print(*output().splitlines()[-SHOWN_LINES:], sep="\n", file=sys.stderr)
            raise Failure(f"{title} failed")
