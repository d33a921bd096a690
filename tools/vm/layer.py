# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""More Debian packages, installed in an overlay on the root.

Runs inside the plain root, since the host may have no means to mount one.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from . import archive, cache, debian, host, root, sandbox, step
from .cache import Failure

NO_SERVICES = "#!/bin/sh\nexit 101\n"


def missing(names: Iterable[str]) -> set[str]:
    """Returns those of the named packages that this sandbox lacks.

    A virtual package counts as present if the sandbox's layer was built with its name.
    """
    absent = set(names) - set(os.environ.get(sandbox.LAYER_PACKAGES, "").split())
    return absent and absent - debian.installed()


def mount(at: Path, layers: str) -> None:
    """Moves this process to a mount namespace of its own, and mounts an overlay there."""
    at.mkdir(exist_ok=True)
    os.unshare(os.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    if subprocess.call(["mount", "-t", "overlay", "-o", f"userxattr,{layers}", "layer", at]):
        raise Failure("more packages need overlayfs, and a cache on a local disk, not on NFS or in "
                      "a container's own files: set CXIVM_CACHE to such a directory")


def install(path: Path, names: list[str]) -> None:
    """Installs packages into the upper directory of an overlay on the root, under `path`."""
    for name in ["upper", "work"]:
        shutil.rmtree(path / name, ignore_errors=True)
        (path / name).mkdir()
    policy = path / "upper/usr/sbin/policy-rc.d"
    policy.parent.mkdir(parents=True)
    policy.write_text(NO_SERVICES)
    policy.chmod(0o755)
    cache.say(f"installing {', '.join(names)} over the root, once")
    with archive.apt_state(*Path("/etc/apt/sources.list").read_text().splitlines()) as options:
        known = subprocess.check_output(["apt-cache", *options, "pkgnames", "--all-names"],
                                        text=True)
        if unknown := sorted(set(names) - set(known.split())):
            shutil.rmtree(path)
            raise Failure(f"Debian {root.SUITE} has no package called {', '.join(unknown)}")
        mount(path / "tree", f"lowerdir={root.ensure()},upperdir={path}/upper,workdir={path}/work")
        step.run("installing packages", [
            "bwrap", "--die-with-parent", "--unshare-pid", "--bind", path / "tree", "/",
            "--dev", "/dev", "--proc", "/proc", "--bind", "/tmp", "/tmp", "--tmpfs", "/run",
            *(word for name in sandbox.FROM_HOST for word in ["--ro-bind-try", name, name]),
            "--chdir", "/", "env", "DEBIAN_FRONTEND=noninteractive",
            # Packages give their files to other users.
            *["FAKEROOTDONTTRYCHOWN=1", "fakeroot"] * host.has_one_id(),
            "apt-get", *options, "-oDPkg::Options::=--force-unsafe-io", "install", "--yes",
            "--no-install-recommends", "--no-remove", *names])
    subprocess.run(["umount", path / "tree"], check=True)
    policy.unlink()
    shutil.rmtree(path / "work")


def ensure(names: Iterable[str]) -> sandbox.Layer:
    """Builds once, and mounts, the layer with these packages and those of the current layer."""
    wanted = sorted({*missing(names), *os.environ.get(sandbox.LAYER_PACKAGES, "").split()})
    path = cache.entry("packages", [str(root.ensure()), *wanted],
                       lambda path: install(path, wanted))
    mount(path / "tree", f"lowerdir={path}/upper:{root.ensure()}")
    return sandbox.Layer(path / "tree", wanted)
