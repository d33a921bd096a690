# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Entering the root, with bubblewrap.

The root is shared by every checkout and is never written. What a checkout builds is mounted over
it from that checkout's stage. Mounts, processes and temporary files are private to the sandbox, so
they all end with it, however it ends.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from . import cache, host, root

# Where the cache appears inside the root, so that builds do not depend on its place on the host.
CACHE = Path("/var/cache/cxiverbs")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
STAGED = ["usr/local", "etc/libibverbs.d", "etc/ld.so.cache"]
FROM_HOST = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt"]
SCRATCH = ["/tmp", "/var/tmp", "/run", "/root"]
RESERVED = ["/usr/bin", "/usr/lib", "/usr/local", "/etc", "/dev", "/proc", "/sys", "/run"]
PASSED = re.compile(r"(?i:(https?|all|no)_proxy)|TERM|NO_COLOR|CXI.*|SLINGSHOT_.*|RUST_.*")


def entered() -> bool:
    return "CXI_BUILD" in os.environ


def check_share(path: Path) -> Path:
    path = path.resolve()
    if not path.is_dir():
        raise cache.Failure(f"cannot share {path}: not a directory")
    if any(Path(name).is_relative_to(path) for name in [*RESERVED, str(CACHE)]):
        raise cache.Failure(f"cannot share {path}, or work in it: the root has its own")
    return path


def mirror(tree: Path, at: Path, needed: list[Path]) -> Iterator[str]:
    """Mounts `at` from `tree`, read-only, but so that the `needed` mount points can be made."""
    source = tree / at.relative_to("/")
    if source.is_symlink():
        yield from ["--symlink", os.readlink(source), str(at)]
    elif any(path.is_relative_to(at) for path in needed):
        yield from ["--dir", str(at)]
        for child in sorted(source.iterdir()):
            yield from mirror(tree, at / child.name, needed)
    else:
        yield from ["--ro-bind", str(source), str(at)]


def claim(build: Path) -> None:
    """Marks a new build directory as this checkout's, and removes those whose checkout is gone."""
    for other in cache.directory().glob("build-*"):
        if (other / "checkout").is_symlink() and not (other / "checkout").exists():
            shutil.rmtree(other, ignore_errors=True)
    build.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (build / "checkout").symlink_to(cache.CHECKOUT)


def prepare_stage(tree: Path) -> Path:
    stage = cache.build_directory() / "stage"
    if not (stage / "etc/ld.so.cache").exists():
        claim(stage.parent)
        (stage / "usr/local").mkdir(parents=True, exist_ok=True)
        (stage / "etc/libibverbs.d").mkdir(parents=True, exist_ok=True)
        # libibverbs loads every provider named here, which is slow on an emulated CPU.
        for peer in ["rxe", "siw"]:
            shutil.copy(tree / f"etc/libibverbs.d/{peer}.driver", stage / "etc/libibverbs.d")
        shutil.copy(tree / "etc/ld.so.cache", stage / "etc")
    return stage


def enter(argv: list[str], shared: list[Path], umask: int) -> NoReturn:
    """Replaces this process with `argv`, run in the root with the `shared` directories."""
    host.check_can_enter()
    tree = root.ensure()
    stage = prepare_stage(tree)
    build = CACHE / cache.build_directory().name
    directories = sorted({cache.CHECKOUT, *shared})
    missing = [path for path in [CACHE, *directories]
               if not (tree / path.relative_to("/")).exists()]
    environment = {name: value for name, value in os.environ.items() if PASSED.fullmatch(name)} | {
        "PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", "CXIVM_CACHE": str(CACHE),
        "CXI_BUILD": str(build), "CARGO_HOME": str(CACHE / "cargo"),
        "CARGO_TARGET_DIR": str(build / "cargo"), "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
    }

    command = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc", *host.as_root()]
    command += mirror(tree, Path("/"), missing)
    command += ["--dev", "/dev", "--dev-bind-try", "/dev/kvm", "/dev/kvm", "--proc", "/proc"]
    for name in SCRATCH:
        command += ["--perms", "1777" if name.endswith("tmp") else "755", "--tmpfs", name]
    for name in STAGED:
        command += ["--bind", str(stage / name), f"/{name}"]
    for name in FROM_HOST:
        command += ["--ro-bind-try", name, name]
    for path in directories:
        command += ["--bind", str(path), str(path)]
    command += ["--bind", str(cache.directory()), str(CACHE), "--chdir", os.getcwd(), "--", *argv]
    os.umask(umask)
    os.execve(shutil.which("bwrap") or "bwrap", command, environment)
