# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Forwarding signals into a sandbox. Bubblewrap would instead die, and kill what is in it."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

TERMINATING = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
FORWARDED = TERMINATING | {signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
# How long a command has to end after one of the TERMINATING signals.
GRACE_SECONDS = 5
# The code of a signal that a terminal sent, to all of its foreground process group.
SI_KERNEL = 0x80
SUPERVISOR_NAME = b"cxivm-sandbox"


def descendants_in_our_group(ancestor: int) -> Iterator[int]:
    """Yields the descendants of a process that are in our process group.

    It leaves out what is in an inner sandbox, since that one's supervisor forwards signals itself.
    """
    children: dict[int, list[tuple[int, int, bool]]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = stat.read_bytes().rpartition(b")")
            _, parent, its_group, *_ = rest.split()
            children.setdefault(int(parent), []).append(
                (int(stat.parent.name), int(its_group), name.endswith(SUPERVISOR_NAME)))
    pending = [ancestor]
    while pending:
        for pid, group, supervises in children.get(pending.pop(), []):
            if not supervises:
                pending.append(pid)
            if group == os.getpgrp():
                yield pid


def supervise(argv: list[str], environment: dict[str, str], grace: float) -> int:
    """Runs a sandbox and returns its status. What is in it gets our signals, as from a terminal.

    It starts with those signals blocked, which keeps bubblewrap alive. The cxivm inside unblocks
    them. The sandbox is killed if it still runs `grace` seconds after being told to end.
    """
    Path("/proc/self/comm").write_bytes(SUPERVISOR_NAME)
    awaited = FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawnp(argv[0], argv, environment, setsigmask=FORWARDED)
    deadline, terminated_by = float("inf"), 0
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            return 128 + terminated_by
        caught = signal.sigtimedwait(awaited, 0.2) if terminated_by else signal.sigwaitinfo(awaited)
        # Ctrl-C has reached the command already, and may not be meant to end it: it may be a shell.
        if not caught or caught.si_signo == signal.SIGCHLD or (
                caught.si_code == SI_KERNEL and caught.si_signo != signal.SIGHUP):
            continue
        for pid in descendants_in_our_group(child):
            with contextlib.suppress(OSError):
                os.kill(pid, caught.si_signo)
        ignored = signal.getsignal(caught.si_signo) == signal.SIG_IGN
        if caught.si_signo in TERMINATING and not terminated_by and not ignored:
            deadline, terminated_by = time.monotonic() + grace, caught.si_signo
    status = os.waitstatus_to_exitcode(ended[1])
    return 128 - status if status < 0 else status
