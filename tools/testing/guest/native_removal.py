# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Unbinds the NIC while a file of /dev/cxi0 has a doorbell mapped and sleeps on a wait object."""

import ctypes
import errno
import mmap
import os
import select
import struct
import threading
from pathlib import Path

LNI_ALLOC, WAIT_ALLOC, CT_ALLOC, CT_FREE = 1, 23, 25, 26
DEFAULT_SERVICE = 1
MARK = b"ordinary"

FILE = os.open("/dev/cxi0", os.O_RDWR)
RESPONSE = ctypes.create_string_buffer(24)
ADDRESS = ctypes.addressof(RESPONSE)


def create_counter(lni: int) -> tuple[int, mmap.mmap]:
    """Returns a new counting event and its doorbell, which has been touched."""
    os.write(FILE, struct.pack("IQIQ", CT_ALLOC, ADDRESS, lni, 0))
    handle, offset, size = struct.unpack("IQQ", RESPONSE)
    doorbell = mmap.mmap(FILE, size, offset=offset)
    assert not is_memory(doorbell)
    return handle, doorbell


def is_memory(page: mmap.mmap) -> bool:
    """Returns whether a page keeps what is stored to it, as a doorbell does not."""
    page[-8:] = MARK
    return page[-8:] == MARK


def main() -> None:
    os.write(FILE, struct.pack("IIQ", LNI_ALLOC, DEFAULT_SERVICE, ADDRESS))
    [lni] = struct.unpack_from("I", RESPONSE)
    (freed, old_doorbell), (kept, doorbell) = create_counter(lni), create_counter(lni)
    os.write(FILE, struct.pack("II", CT_FREE, freed))
    assert is_memory(old_doorbell) and not is_memory(doorbell)

    os.write(FILE, struct.pack("IQII", WAIT_ALLOC, ADDRESS, lni, 0))
    path = "/sys/class/cxi_user/cxi0/clients/{}/wait/{}/intr"
    wait = os.open(path.format(*struct.unpack_from("II", RESPONSE)), os.O_RDONLY)
    os.read(wait, 1)
    poller = select.poll()
    poller.register(wait, select.POLLPRI)
    assert not poller.poll(0)
    sleeper = threading.Thread(target=poller.poll, daemon=True)
    sleeper.start()

    function = Path("/sys/class/cxi/cxi0/device").resolve()
    driver = (function / "driver").resolve()
    (driver / "unbind").write_text(function.name)
    try:
        sleeper.join(10)
        assert not sleeper.is_alive() and is_memory(doorbell)
        assert not os.path.exists("/dev/cxi0") and not (function / "properties").exists()
    finally:
        (driver / "bind").write_text(function.name)
    try:
        os.write(FILE, struct.pack("II", CT_FREE, kept))
    except OSError as error:
        print(errno.errorcode[error.errno or 0])


main()
