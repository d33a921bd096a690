# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running a build step: quiet when it is short, with progress when it is long, loud on failure."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from . import cache
from .cache import Failure, say

PROGRESS_SECONDS = 20
SHOWN_LINES = 200
JOBS = f"-j{len(os.sched_getaffinity(0))}"
# Put before a command, this has the kernel kill it when the thread that started it ends.
DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
POLL_SECONDS = 0.2
STOP_SECONDS = 3
T = TypeVar("T")
# Set while `together` waits for its other jobs to stop, after one has failed or a signal has come.
cancelled = threading.Event()


class Cancelled(Exception):
    """A step was stopped because another that ran in parallel failed, or a signal has come."""


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ends a command and its group. One that began while we were exiting ignores SIGTERM."""
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)


def run(title: str, argv: Sequence[str | Path], cwd: Path | None = None) -> None:
    """Runs a build command, whose output is shown if it fails. `title` is like "building X"."""
    start = time.monotonic()
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        def output() -> str:
            """Returns what the command has printed so far."""
            log.seek(0)
            return log.read()

        with subprocess.Popen([*DIE_WITH_PARENT, *argv], cwd=cwd, stdin=subprocess.DEVNULL,
                              stdout=log, stderr=log, start_new_session=True) as process:
            try:
                shown = start
                while process.poll() is None:
                    if cancelled.is_set() or cache.terminating:
                        raise Cancelled
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_SECONDS)
                    if time.monotonic() - shown >= PROGRESS_SECONDS:
                        shown = time.monotonic()
                        minutes, seconds = divmod(int(shown - start), 60)
                        last = " ".join(output().rstrip().rpartition("\n")[2].split())
                        say(f"{title} [{minutes}:{seconds:02}] {last[:60]}")
            finally:
                if process.poll() is None:
                    stop(process)
        if process.returncode:
            print(*output().splitlines()[-SHOWN_LINES:], sep="\n", file=sys.stderr)
            raise Failure(f"{title} failed")


def together(*jobs: Callable[[], T]) -> list[T]:
    """Runs jobs in parallel and returns their results. If one fails, the others are stopped."""
    outermost = threading.current_thread() is threading.main_thread()
    try:
        with ThreadPoolExecutor(len(jobs) or 1) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                if outermost:
                    cancelled.set()
                raise
    finally:
        if outermost:
            cancelled.clear()
    return [future.result() for future in futures]
