# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Running a command in guests as if it were ours: its input, output, terminal and signals."""

import contextlib
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from . import cache, frames, signals
from .agent import Agent, Process
from .cache import say
from .output import Printer

# How long the other nodes may go on after one has failed. They are often waiting for it.
AFTER_FAILURE_SECONDS = 30


class Outcome(NamedTuple):
    """How a command on some nodes ended."""

    status: int  # of the first command that failed
    terminated_by: int  # the signal that told us to end, or 0


def in_background() -> bool:
    """Says whether we are a background job, which reading the terminal would suspend."""
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:
        return False


def terminal_size() -> int:
    """Returns our terminal's size as the agent takes it: rows << 16 | columns."""
    columns, rows = os.get_terminal_size(0)
    return rows << 16 | columns


@contextlib.contextmanager
def raw_terminal() -> Iterator[None]:
    """Puts our terminal in raw mode for a while, so that every key reaches the guest."""
    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, saved)


@contextlib.contextmanager
def signal_handlers(numbers: Set[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    """Handles these signals for a while, apart from those that we were started ignoring."""
    before = {number: signal.signal(number, lambda caught, _: handler(caught))
              for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def forward_input(processes: list[Process]) -> None:
    """Copies our standard input to the commands, and then closes theirs."""
    with contextlib.suppress(OSError):
        while not in_background() and select.select([0], [], []):
            if not (data := os.read(0, frames.CHUNK)):
                break
            for process in processes:
                process.send(data)
    for process in processes:
        process.send(b"")


class Command:
    """One command, started at once on some nodes. With several, each output line names its node."""

    def __init__(self, agents: Sequence[Agent], argv: list[str], directory: str = "",
                 terminal: bool = False) -> None:
        self.terminal = terminal
        self.printers = [Printer(f"{agent.name}: " * (len(agents) > 1)) for agent in agents]
        self.processes = [
            agent.spawn(argv, 0, argv[0], printer, directory, terminal_size() if terminal else None)
            for agent, printer in zip(agents, self.printers)]
        self.status, self.terminated_by, self.deadline = 0, 0, float("inf")

    def forward_signal(self, number: int) -> None:
        """Forwards a signal to the commands. A terminating one limits the time they have left."""
        for process in self.processes:
            process.kill(number)
        if number in signals.TERMINATING and not self.terminated_by:
            self.terminated_by, self.deadline = number, time.monotonic() + signals.GRACE_SECONDS
            cache.note_terminating()

    def resize(self, _: int) -> None:
        """Tells the guest our terminal's new size."""
        self.processes[0].send_frame(frames.Kind.RESIZE, terminal_size())

    def record_exit(self, process: Process) -> None:
        """Reports the command's end on one node.

        The first failure sets the status, and limits the time that the other nodes have left.
        """
        if process.lost:
            say(f"{process.agent.name} died")
        elif process.returncode and len(self.processes) > 1:
            say(f"the command ended with status {process.returncode} on {process.agent.name}")
        if process.returncode != 0 and not self.status:
            self.status = process.returncode or 1
            self.deadline = min(self.deadline, time.monotonic() + AFTER_FAILURE_SECONDS)

    def wait(self, with_input: bool) -> Outcome:
        """Waits until the command has ended on every node, or kills it at the deadline.

        Meanwhile it gets our signals and, if `with_input`, our standard input.
        """
        running = list(self.processes)
        with contextlib.ExitStack() as stack:
            for printer in self.printers:
                stack.callback(printer.finish)
            stack.enter_context(signal_handlers(signals.FORWARDED, self.forward_signal))
            if self.terminal:
                stack.enter_context(raw_terminal())
                stack.enter_context(signal_handlers({signal.SIGWINCH}, self.resize))
            if with_input:
                threading.Thread(target=forward_input, args=[self.processes], daemon=True).start()
            for process in [] if with_input else running:
                process.send(b"")
            while running and time.monotonic() < self.deadline:
                time.sleep(0.02)
                ended = [each for each in running if each.returncode is not None or each.lost]
                for process in self.processes:
                    process.agent.show_notices()
                for process in ended:
                    running.remove(process)
                    self.record_exit(process)

        for process in running:
            process.kill()
            say(f"killing the command on {process.agent.name}, " + (
                f"{signals.GRACE_SECONDS} s after {signal.Signals(self.terminated_by).name}"
                if self.terminated_by else f"{AFTER_FAILURE_SECONDS} s after the first failure"))
            self.status = self.status or 128 + self.terminated_by
        if error := next((printer.error for printer in self.printers if printer.error), None):
            say(f"cannot write the command's output: {error.strerror}")
            self.status = 1
        return Outcome(self.status, self.terminated_by)
