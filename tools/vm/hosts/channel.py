# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The connection between the head and a worker, which carries many sockets' bytes at once."""

import contextlib
import enum
import itertools
import json
import os
import queue
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from .. import cache

# A message's kind, the number of its stream, and its length.
HEADER = struct.Struct("<3I")
CHUNK = 65536
HEARTBEAT_SECONDS = 2
SILENCE_SECONDS = 20
# Gives the socket that a request asks for, for as long as its stream lasts.
Opener = Callable[[Any], AbstractContextManager[socket.socket]]


class Kind(enum.IntEnum):
    """The type of a message."""

    HEARTBEAT = 0
    OPEN = 1  # with a request, in JSON
    DATA = 2  # without any, the end of the stream in this direction


class Channel:
    """One end of the connection. The head opens streams, and the worker serves them."""

    def __init__(self, reading: int, writing: int) -> None:
        self.reading, self.writing = reading, writing
        self.lock = threading.Lock()
        self.numbers = itertools.count()
        # What has come for each stream. Their users bound it, by credits or by reading at once.
        self.arrived: dict[int, queue.SimpleQueue[bytes]] = {}
        self.heard, self.closed = False, False
        threading.Thread(target=self.beat, daemon=True).start()

    def send(self, kind: Kind, stream: int = 0, data: bytes = b"") -> None:
        """Sends a message. A failure is ignored: `receive` also ends when the peer has gone."""
        with self.lock, contextlib.suppress(OSError):
            cache.write_all(self.writing, HEADER.pack(kind, stream, len(data)) + data)

    def beat(self) -> None:
        """Runs in a thread of its own, and shows the peer that we can still reach it."""
        while not self.closed:
            self.send(Kind.HEARTBEAT)
            time.sleep(HEARTBEAT_SECONDS)

    def join(self, own: socket.socket, *request: object) -> None:
        """Joins a socket, which it takes, to the one that the worker opens for `request`."""
        stream = next(self.numbers)
        self.arrived[stream] = queue.SimpleQueue()
        if self.closed:
            self.arrived[stream].put(b"")
        else:
            self.send(Kind.OPEN, stream, json.dumps(request).encode())
        threading.Thread(target=self.relay, args=[stream, lambda: own], daemon=True).start()

    def open(self, *request: object) -> socket.socket:
        """Returns a socket that is joined to the one that the worker opens for `request`."""
        ours, theirs = socket.socketpair()
        self.join(theirs, *request)
        return ours

    def relay(self, stream: int, opened: Callable[[], AbstractContextManager[socket.socket]]
              ) -> None:
        """Copies between a stream and a socket until both directions have ended."""
        def send_all(source: socket.socket) -> None:
            """Copies from the socket to the stream."""
            with contextlib.suppress(OSError):
                while data := source.recv(CHUNK):
                    self.send(Kind.DATA, stream, data)
            self.send(Kind.DATA, stream)

        try:
            with opened() as own:
                sender = threading.Thread(target=send_all, args=[own], daemon=True)
                sender.start()
                with contextlib.suppress(OSError):
                    while data := self.arrived[stream].get():
                        own.sendall(data)
                    own.shutdown(socket.SHUT_WR)
                sender.join()
        except (cache.Failure, OSError) as error:
            cache.say(str(error))
            self.send(Kind.DATA, stream)
        del self.arrived[stream]

    def read(self, size: int) -> bytes:
        """Reads `size` bytes. Fails at the end, or if a peer that has spoken falls silent."""
        data = b""
        while len(data) < size:
            timeout = SILENCE_SECONDS if self.heard else None
            if not select.select([self.reading], [], [], timeout)[0]:
                raise TimeoutError(f"has not answered for {SILENCE_SECONDS} s")
            if not (more := os.read(self.reading, size - len(data))):
                raise ConnectionError
            data, self.heard = data + more, True
        return data

    def receive(self, opener: Opener | None = None) -> str:
        """Passes on the peer's messages until it has gone, and returns what became of it."""
        try:
            while True:
                kind, stream, size = HEADER.unpack(self.read(HEADER.size))
                data = self.read(size)
                if kind == Kind.OPEN and opener:
                    self.arrived[stream] = queue.SimpleQueue()
                    threading.Thread(target=self.relay, daemon=True,
                                     args=[stream, lambda it=data: opener(json.loads(it))]).start()
                elif kind == Kind.DATA and (arrived := self.arrived.get(stream)):
                    arrived.put(data)
        except TimeoutError as error:
            return str(error)
        except OSError:
            return "has ended its connection"

    def close(self) -> None:
        """Ends every stream at this end."""
        self.closed = True
        for arrived in list(self.arrived.values()):
            arrived.put(b"")
