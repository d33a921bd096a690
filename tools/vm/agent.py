# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The host's end of the agent, the program in a guest that runs commands for the host.

The agent also relays the model's control socket, so that `cxi-sim` works in a guest.
"""

import contextlib
import itertools
import os
import queue
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from . import frames
from .cache import Failure, say
from .frames import Frame, Kind

# Takes a command's output as it comes: the stream (0 for stdout, 1 for stderr) and the bytes. It
# may wait. If it returns False, the stream has no reader, and the command's next write fails.
Sink = Callable[[int, bytes], bool]


class Timeout(Failure):
    """Something in a guest took longer than it was given."""


class Process:
    """A command in a guest. Its output is kept, unless it goes to a `sink` callback."""

    def __init__(self, agent: "Agent", title: str, sink: Sink | None) -> None:
        self.agent, self.title, self.sink = agent, title, sink
        self.output = (bytearray(), bytearray())
        self.returncode: int | None = None
        self.input_credit, self.owed_credit = frames.WINDOW, 0
        # A sink has a thread of its own, so that one which waits holds up no other command.
        self.for_sink: queue.Queue[Frame] = queue.Queue()
        self.channel = agent.open_channel(self.receive)
        if sink:
            threading.Thread(target=self.feed_sink, daemon=True).start()

    @property
    def stdout(self) -> str:
        """What the command has written to its standard output so far."""
        return self.output[0].decode(errors="replace")

    @property
    def stderr(self) -> str:
        """What the command has written to its standard error so far."""
        return self.output[1].decode(errors="replace")

    @property
    def lost(self) -> bool:
        """Whether the guest died before the command ended."""
        return (not self.agent.alive and not self.for_sink.unfinished_tasks
                and self.returncode is None)

    def send_frame(self, kind: Kind, value: int = 0, data: bytes = b"") -> None:
        """Sends the agent one message about this command."""
        self.agent.connection.send(Frame(kind, self.channel, value, data))

    def receive(self, frame: Frame) -> None:
        """Handles a message from the agent: the command's output, its exit, or room for input."""
        if frame.kind == Kind.CREDIT:
            self.input_credit += frame.value
        elif self.sink:
            self.for_sink.put(frame)
        else:
            self.consume(frame)

    def feed_sink(self) -> None:
        """Runs in a thread of its own, and passes the command's output to the `sink` callback."""
        while True:
            self.consume(self.for_sink.get())
            with self.agent.changed:
                self.for_sink.task_done()
                self.agent.changed.notify_all()

    def consume(self, frame: Frame) -> None:
        """Records the command's exit, or delivers its output and lets the agent send more."""
        if frame.kind == Kind.EXIT:
            self.returncode = frame.value
            return
        stream = int(frame.kind == Kind.STDERR)
        if not self.sink:
            self.output[stream].extend(frame.data)
        elif not self.sink(stream, frame.data):
            self.send_frame(Kind.CLOSE, stream)
        self.owed_credit += len(frame.data)
        if self.owed_credit >= frames.CHUNK:
            self.send_frame(Kind.CREDIT, self.owed_credit)
            self.owed_credit = 0

    def send(self, data: bytes) -> None:
        """Writes to the command's input, as fast as it reads. Empty `data` closes the input."""
        for start in range(0, len(data) or 1, frames.CHUNK):
            chunk = data[start:start + frames.CHUNK]
            with self.agent.changed:
                self.agent.changed.wait_for(lambda: self.input_credit >= len(chunk)
                                            or self.returncode is not None or self.lost)
                if self.input_credit < len(chunk):
                    return
                self.input_credit -= len(chunk)
            self.send_frame(Kind.INPUT, data=chunk)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the command and what it started."""
        self.send_frame(Kind.SIGNAL, number)

    def describe(self, what: str) -> str:
        """Returns a message that says `what` the command did, with the end of its output."""
        output = (self.stdout[-8000:] + self.stderr[-8000:]).rstrip()
        return f"{self.agent.name}: `{self.title}` {what}\n{output}".rstrip()

    def wait_until(self, happened: Callable[[], bool], timeout: float | None, what: str) -> None:
        """Waits until `happened` is true. Fails if the command ends first; a timeout kills it."""
        with self.agent.changed:
            self.agent.changed.wait_for(
                lambda: happened() or self.returncode is not None or self.lost, timeout)
            if happened():
                return
        if self.returncode is not None:
            raise Failure(self.describe(f"ended with status {self.returncode} and did not {what}"))
        if self.lost:
            raise Failure(self.describe("was cut short: the guest died"))
        self.kill()
        raise Timeout(self.describe(f"did not {what} within {timeout:g} s"))

    def wait_for(self, pattern: str, timeout: float = 60) -> None:
        """Waits until the output matches a regular expression."""
        self.wait_until(lambda: bool(re.search(pattern, self.stdout + self.stderr, re.MULTILINE)),
                        timeout, f"print {pattern!r}")

    def wait(self, timeout: float | None = 60,
             check: bool = True) -> subprocess.CompletedProcess[str]:
        """Waits for the command to end. With `check`, a status other than 0 is a failure."""
        self.wait_until(lambda: self.returncode is not None, timeout, "end")
        assert self.returncode is not None
        if check and self.returncode:
            raise Failure(self.describe(f"ended with status {self.returncode}"))
        return subprocess.CompletedProcess(self.title, self.returncode, self.stdout, self.stderr)


class Agent:
    """A connection to an agent, which lasts as long as one boot of its guest."""

    def __init__(self, name: str, stream: socket.socket, control: Path | None = None) -> None:
        self.name, self.connection, self.control = name, frames.Connection(stream), control
        self.ready, self.alive = False, True
        self.changed = threading.Condition()
        self.channels = itertools.count(1)
        self.receivers: dict[int, Callable[[Frame], None]] = {}
        self.processes: dict[int, Process] = {}
        self.control_clients: dict[int, socket.socket] = {}
        self.notice_receivers: list[Callable[[Frame], None]] = []
        self.notices: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self.receive, daemon=True).start()

    def close(self) -> None:
        """Closes the connection."""
        self.connection.close()

    def open_channel(self, receiver: Callable[[Frame], None]) -> int:
        """Returns a new number for one command's messages, and passes those to `receiver`."""
        channel = next(self.channels)
        self.receivers[channel] = receiver
        return channel

    def spawn(self, argv: Sequence[str], user: int, title: str, sink: Sink | None,
              directory: str = "", terminal_size: int | None = None) -> Process:
        """Starts a command in the guest. `terminal_size`, rows << 16 | columns, asks for a tty."""
        process = Process(self, title, sink)
        self.processes[process.channel] = process
        flags = frames.SPAWN_CREDITS | frames.SPAWN_TERMINAL * (terminal_size is not None)
        words = b"".join(os.fsencode(word) + b"\0" for word in [directory, *argv])
        process.send_frame(Kind.SPAWN, user, frames.SPAWN.pack(flags, terminal_size or 0) + words)
        return process

    def forget_processes(self) -> None:
        """Frees what is kept of its commands. Any later output of theirs is dropped."""
        for channel in list(self.processes):
            del self.processes[channel], self.receivers[channel]

    def show_notices(self) -> None:
        """Prints the guest's new messages for the user, such as where a core file is."""
        while not self.notices.empty():
            say(f"{self.name}: {self.notices.get()}")

    def receive(self) -> None:
        """Runs in a thread of its own, and dispatches frames until the connection ends."""
        try:
            for frame in self.connection.receive():
                with self.changed:
                    self.dispatch(frame)
                    self.changed.notify_all()
        finally:
            with self.changed:
                self.alive = False
                self.changed.notify_all()

    def dispatch(self, frame: Frame) -> None:
        """Handles a message from the agent: for a command, the model's socket, or the user."""
        if frame.kind == Kind.READY:
            self.ready = True
        elif frame.kind == Kind.NOTICE:
            for line in os.fsdecode(frame.data).splitlines():
                self.notices.put(line)
            for listener in list(self.notice_receivers):
                listener(frame)
        elif receiver := self.receivers.get(frame.channel):
            receiver(frame)
        elif frame.kind == Kind.CONNECT:
            client = self.control_clients[frame.channel] = socket.socket(socket.AF_UNIX)
            client.connect_ex(str(self.control))
            threading.Thread(target=self.relay_replies, args=[frame.channel], daemon=True).start()
        elif known := self.control_clients.get(frame.channel):
            with contextlib.suppress(OSError):
                if frame.kind == Kind.EXIT:
                    known.shutdown(socket.SHUT_WR)
                else:
                    known.sendall(frame.data)
        elif frame.kind in [Kind.STDOUT, Kind.STDERR]:
            # What an ended command left running may go on writing, though nobody reads.
            self.connection.send(Frame(Kind.CREDIT, frame.channel, len(frame.data)))

    def relay_replies(self, channel: int) -> None:
        """Copies the model's replies to the guest's client of the control socket."""
        with contextlib.suppress(OSError):
            while data := self.control_clients[channel].recv(4096):
                self.connection.send(Frame(Kind.INPUT, channel, data=data))
        self.control_clients.pop(channel).close()
        self.connection.send(Frame(Kind.INPUT, channel))
