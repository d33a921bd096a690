# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""rds.py OWN [PEER]: echoes RDS messages, or with a PEER sends them and checks each echo."""

import random
import socket
import sys

PORT = 4000
SIZES = [1, 100, 4095, 4096, 4097, 65536, 150000] * 5


def main(own: str, peer: str | None = None) -> None:
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as rds:
        rds.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, max(SIZES))
        rds.bind((own, PORT))
        print("bound", flush=True)
        for size in SIZES:
            if peer:
                message = random.randbytes(size)
                rds.sendto(message, (peer, PORT))
                assert rds.recv(max(SIZES)) == message
            else:
                rds.sendto(*rds.recvfrom(max(SIZES)))
        if peer:
            print(sum(SIZES))
        else:
            # Closing would drop an echo that is still queued.
            sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
