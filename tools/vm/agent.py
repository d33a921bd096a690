# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The host's end of a guest's agent. guest/frame.h defines the frames."""

import contextlib
import enum
import itertools
import re
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from .cache import Failure

HEADER = struct.Struct("<4I")
Kind = enum.IntEnum("Kind", "READY SPAWN INPUT SIGNAL STDOUT STDERR EXIT CONNECT", start=0)
# Takes a command's output as it comes: the stream (0 for stdout, 1 for stderr) and the bytes.
Sink = Callable[[int, bytes], None]


class Timeout(Failure):
    """Something in a guest took longer than it was given."""


class Process:
    """A command in a guest. Its output is kept, unless a sink takes it."""

    def __init__(self, agent: "Agent", channel: int, title: str, sink: Sink | None) -> None:
        self.agent, self.channel, self.title, self.sink = agent, channel, title, sink
        self.output = (bytearray(), bytearray())
        self.returncode: int | None = None

    @property
    def stdout(self) -> str:
        return self.output[0].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.output[1].decode(errors="replace")

    def send(self, data: bytes) -> None:
        """Writes to the command's input. No data closes it."""
        self.agent.send(Kind.INPUT, self.channel, data=data)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the command and what it started."""
        self.agent.send(Kind.SIGNAL, self.channel, number)

    def describe(self, what: str) -> str:
        output = (self.stdout[-8000:] + self.stderr[-8000:]).rstrip()
        return f"{self.agent.name}: `{self.title}` {what}\n{output}".rstrip()

    def wait_until(self, happened: Callable[[], bool], timeout: float | None, what: str) -> None:
        with self.agent.changed:
            self.agent.changed.wait_for(
                lambda: happened() or self.returncode is not None or not self.agent.alive, timeout)
            if happened():
                return
        if self.returncode is not None:
            raise Failure(self.describe(f"ended with status {self.returncode} and did not {what}"))
        if not self.agent.alive:
            raise Failure(self.describe("was cut short: the guest died"))
        self.kill()
        raise Timeout(self.describe(f"did not {what} within {timeout:g} s"))

    def wait_for(self, pattern: str, timeout: float = 60) -> None:
        """Waits until the output matches a regular expression."""
        self.wait_until(lambda: bool(re.search(pattern, self.stdout + self.stderr, re.MULTILINE)),
                        timeout, f"print {pattern!r}")

    def wait(self, timeout: float | None = 60,
             check: bool = True) -> subprocess.CompletedProcess[str]:
        self.wait_until(lambda: self.returncode is not None, timeout, "end")
        assert self.returncode is not None
        if check and self.returncode:
            raise Failure(self.describe(f"ended with status {self.returncode}"))
        return subprocess.CompletedProcess(self.title, self.returncode, self.stdout, self.stderr)


class Agent:
    """A connection to an agent, which lasts as long as one boot of its guest."""

    def __init__(self, name: str, connection: socket.socket, control: Path) -> None:
        self.name, self.connection, self.control = name, connection, control
        self.ready, self.alive = False, True
        self.changed = threading.Condition()
        self.sending = threading.Lock()
        self.channels = itertools.count(1)
        self.processes: dict[int, Process] = {}
        self.relays: dict[int, socket.socket] = {}
        threading.Thread(target=self.receive, daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()

    def send(self, kind: Kind, channel: int, value: int = 0, data: bytes = b"") -> None:
        # Whoever waits for the answer learns that the guest has died.
        with self.sending, contextlib.suppress(OSError):
            self.connection.sendall(HEADER.pack(kind, channel, value, len(data)) + data)

    def spawn(self, argv: Sequence[str], user: int, title: str, sink: Sink | None) -> Process:
        process = Process(self, next(self.channels), title, sink)
        self.processes[process.channel] = process
        words = "".join(f"{word}\0" for word in argv)
        self.send(Kind.SPAWN, process.channel, user, words.encode(errors="surrogateescape"))
        return process

    def receive(self) -> None:
        try:
            with contextlib.suppress(OSError), self.connection.makefile("rb") as stream:
                while len(header := stream.read(HEADER.size)) == HEADER.size:
                    kind, channel, value, size = HEADER.unpack(header)
                    self.dispatch(Kind(kind), channel, value, stream.read(size))
                    with self.changed:
                        self.changed.notify_all()
        finally:
            with self.changed:
                self.alive = False
                self.changed.notify_all()

    def dispatch(self, kind: Kind, channel: int, value: int, data: bytes) -> None:
        if kind == Kind.READY:
            self.ready = True
        elif process := self.processes.get(channel):
            if kind == Kind.EXIT:
                process.returncode = value
            elif process.sink:
                process.sink(kind - Kind.STDOUT, data)
            else:
                process.output[kind - Kind.STDOUT].extend(data)
        elif kind == Kind.CONNECT:
            relay = self.relays[channel] = socket.socket(socket.AF_UNIX)
            relay.connect_ex(str(self.control))
            threading.Thread(target=self.relay_replies, args=[channel], daemon=True).start()
        elif known := self.relays.get(channel):
            with contextlib.suppress(OSError):
                if kind == Kind.EXIT:
                    known.shutdown(socket.SHUT_WR)
                else:
                    known.sendall(data)

    def relay_replies(self, channel: int) -> None:
        with contextlib.suppress(OSError):
            while data := self.relays[channel].recv(4096):
                self.send(Kind.INPUT, channel, data=data)
        self.relays.pop(channel).close()
        self.send(Kind.INPUT, channel)
