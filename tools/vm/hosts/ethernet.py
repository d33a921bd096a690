# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A cable between the management networks of two hosts: a port of a VDE switch, on a socket."""

import contextlib
import ctypes
import os
import socket
import struct
import threading
from pathlib import Path

from ..cache import Failure

LENGTH = struct.Struct("!H")
MAX_FRAME = 9234
INTERFACE_VERSION = 1


def plug(switch: Path, cable: socket.socket) -> None:
    """Carries the frames of a new port of `switch` on `cable`, each after its length."""
    def send_frames() -> None:
        """Copies frames from the switch to the cable."""
        frame = ctypes.create_string_buffer(MAX_FRAME)
        with contextlib.suppress(OSError):
            while (size := vde.vde_recv(port, frame, MAX_FRAME, 0)) > 0:
                cable.sendall(LENGTH.pack(size) + frame[:size])  # type: ignore[operator]

    def receive_frames() -> None:
        """Copies frames from the cable to the switch."""
        with contextlib.suppress(OSError, struct.error), cable.makefile("rb") as stream:
            while frame := stream.read(*LENGTH.unpack(stream.read(LENGTH.size))):
                vde.vde_send(port, frame, len(frame), 0)

    vde = ctypes.CDLL("libvdeplug.so.2")
    vde.vde_open_real.restype = ctypes.c_void_p
    for call in [vde.vde_send, vde.vde_recv]:
        call.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int]
        call.restype = ctypes.c_ssize_t
    # The library writes to the name that it is given.
    name = ctypes.create_string_buffer(os.fsencode(switch))
    if not (port := vde.vde_open_real(name, b"cxivm", INTERFACE_VERSION, None)):
        raise Failure("cannot join the management network")
    for copy in [send_frames, receive_frames]:
        threading.Thread(target=copy, daemon=True).start()
