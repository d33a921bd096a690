# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the host itself must have: a few packages, and the right to make namespaces."""

import functools
import os
import platform
import pwd
import shutil
import subprocess
from pathlib import Path

from .cache import Failure, say

# Packages, each with a program or a file that shows that it is installed.
TO_ENTER = {"bubblewrap": "bwrap"}
TO_BOOTSTRAP = {
    "mmdebstrap": "mmdebstrap",
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    # Without it mmdebstrap ignores that keyring, which the apt of Ubuntu does not trust by itself.
    "gpg": "gpg",
}
TO_BOOTSTRAP_UNPRIVILEGED = {"uidmap": "newuidmap"}


@functools.cache
def update_lists(*apt: str) -> None:
    """Runs `apt-get update`, once."""
    subprocess.run([*apt, "update"], stdout=2)


def install(packages: dict[str, str]) -> None:
    """Installs the missing ones of `packages` on the host with apt, through sudo if need be."""
    missing = [name for name, sign in packages.items()
               if not (Path(sign).exists() if "/" in sign else shutil.which(sign))]
    if not missing:
        return
    sudo = [] if not os.geteuid() else ["sudo"] if os.isatty(0) else ["sudo", "-n"]
    apt = [*sudo, "apt-get", "-qq", "-y", "--no-install-recommends"]
    if shutil.which("apt-get") and shutil.which(apt[0]):
        say("installing " + " ".join(missing))
        update_lists(*apt)
        if not subprocess.run([*apt, "install", *missing], stdout=2).returncode:
            return
    raise Failure("ask this machine's administrator to install " + " ".join(missing))


def root_user_options() -> list[str]:
    """Returns bubblewrap's options for being root in the sandbox."""
    return "--unshare-user --uid 0 --gid 0 --cap-add ALL".split() if os.geteuid() else []


def has_one_id() -> bool:
    """Says whether our user namespace maps only one user id, as when cxivm is not run by root."""
    return Path("/proc/self/uid_map").read_text().split()[2:] == ["1"]


def check_can_enter() -> None:
    """Fails, with advice, unless this host can run the sandbox. Installs bubblewrap if need be."""
    if platform.machine() != "x86_64":
        raise Failure(f"the root and the guests are for x86-64, not {platform.machine()}")
    install(TO_ENTER)
    trial = ["bwrap", *root_user_options(), "--unshare-pid", "--ro-bind", "/", "/", "true"]
    probe = subprocess.run(trial, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if probe.returncode:
        raise Failure(
            f"cannot make namespaces ({probe.stderr.strip()}). A container must be privileged. A "
            "user who is not root needs user namespaces: see the sysctls user.max_user_namespaces, "
            "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns")


def check_can_bootstrap() -> None:
    """Fails, with advice, unless this user can build the Debian root. Installs the tools for it."""
    if not os.geteuid():
        install(TO_BOOTSTRAP)
        return
    user = pwd.getpwuid(os.geteuid()).pw_name
    for table in [Path("/etc/subuid"), Path("/etc/subgid")]:
        if not table.exists() or f"\n{user}:" not in f"\n{table.read_text()}":
            raise Failure(f"building the root needs a range of ids for {user} in {table}: "
                          "see --add-subuids and --add-subgids in usermod(8)")
    install(TO_BOOTSTRAP | TO_BOOTSTRAP_UNPRIVILEGED)
