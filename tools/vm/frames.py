# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The frames of a guest's agent, as guest/frame.h defines them, on a socket."""

import contextlib
import enum
import queue
import socket
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

HEADER = struct.Struct("<4I")
SPAWN = struct.Struct("<2I")
SPAWN_TERMINAL, SPAWN_CREDITS = 1, 2
CHUNK = 32768
WINDOW = 8 * CHUNK


class Kind(enum.IntEnum):
    """The type of a message to or from a guest's agent. guest/frame.h describes each."""

    READY = 0
    SPAWN = 1
    INPUT = 2
    SIGNAL = 3
    STDOUT = 4
    STDERR = 5
    EXIT = 6
    CONNECT = 7
    CREDIT = 8
    CLOSE = 9
    RESIZE = 10
    NOTICE = 11


class Frame(NamedTuple):
    """One message to or from an agent. Its channel says which command it is about."""

    kind: Kind
    channel: int = 0
    value: int = 0
    data: bytes = b""


class Connection:
    """A socket that carries frames: the messages between the host and a guest's agent.

    Sending only queues a frame, so any thread or signal handler may send. Flow control by credits
    bounds the queue.
    """

    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self.outgoing: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self.sender = threading.Thread(target=self.transmit, daemon=True)
        self.sender.start()

    def send(self, frame: Frame) -> None:
        """Queues a frame for sending."""
        self.outgoing.put(frame)

    def transmit(self) -> None:
        """Runs in a thread of its own, and writes the queued frames to the socket."""
        while frame := self.outgoing.get():
            # A failed write is ignored: `receive` also ends when the peer has gone.
            with contextlib.suppress(OSError):
                self.stream.sendall(HEADER.pack(*frame[:3], len(frame.data)) + frame.data)

    def receive(self) -> Iterator[Frame]:
        """Yields the peer's frames, until it goes or sends what is no frame."""
        with contextlib.suppress(OSError, ValueError), self.stream.makefile("rb") as file:
            while len(header := file.read(HEADER.size)) == HEADER.size:
                kind, channel, value, size = HEADER.unpack(header)
                yield Frame(Kind(kind), channel, value, file.read(size))

    def flush(self) -> None:
        """Waits up to a second for the queued frames to be written. Later ones are not sent."""
        self.outgoing.put(None)
        self.sender.join(1)

    def close(self) -> None:
        """Closes the socket, without waiting for queued frames."""
        self.outgoing.put(None)
        with contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)
        self.stream.close()
