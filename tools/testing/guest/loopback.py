# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Opens the sample driver's device, which has no provider, and prints its count of messages."""

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Callable
from pathlib import Path

GET_CONTEXT, ALLOC_PD, ALLOC_MW = 0, 3, 14


def command(device: int, number: int, request: bytes, response_size: int) -> bytes:
    """Runs one of the commands of <rdma/ib_user_verbs.h> that have a response."""
    response = ctypes.create_string_buffer(response_size)
    body = struct.pack("Q", ctypes.addressof(response)) + request
    os.write(device, struct.pack("IHH", number, 2 + len(body) // 4, response_size // 4) + body)
    return response.raw


def main() -> None:
    [entry] = Path("/sys/class/infiniband/loop0/device/infiniband_verbs").iterdir()
    device = os.open(f"/dev/infiniband/{entry.name}", os.O_RDWR)
    command(device, GET_CONTEXT, b"", 8)
    pd = command(device, ALLOC_PD, b"", 4)
    refused: list[tuple[int, Callable[[], object]]] = [
        (errno.EOPNOTSUPP, lambda: command(device, ALLOC_MW, pd + struct.pack("I", 1), 8)),
        (errno.EINVAL, lambda: mmap.mmap(device, 2 * mmap.PAGESIZE)),
        (errno.EINVAL, lambda: mmap.mmap(device, mmap.PAGESIZE, offset=mmap.PAGESIZE)),
    ]
    for expected, attempt in refused:
        try:
            attempt()
        except OSError as error:
            assert error.errno == expected, error
        else:
            raise AssertionError(f"no {errno.errorcode[expected]}")
    print(struct.unpack_from("Q", mmap.mmap(device, mmap.PAGESIZE))[0])


if __name__ == "__main__":
    main()
