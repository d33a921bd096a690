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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from . import cache, host, root, signals

# Where the cache appears inside the root, so that builds do not depend on its place on the host.
CACHE = Path("/var/cache/cxiverbs")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
STAGED = ["usr/local", "etc/libibverbs.d"]
LIBRARIES = "/etc/ld.so.cache"
FROM_HOST = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt"]
SCRATCH = ["/tmp", "/var/tmp", "/run", "/root"]
RESERVED = ["/usr/bin", "/usr/lib", "/usr/local", "/etc", "/dev", "/proc", "/sys", "/run"]
# The host's environment variables that the sandbox inherits.
INHERITED = re.compile(r"(?i:(https?|all|no)_proxy)|TERM|NO_COLOR|CXI.*|SLINGSHOT_.*|RUST_.*"
                       r"|(OMPI|PRTE)_MCA_.*")
# Names the packages of the layer that a sandbox has.
LAYER_PACKAGES = "CXIVM_LAYER"


class Layer(NamedTuple):
    """An overlay on the root, in which some more packages are installed."""

    tree: Path
    packages: list[str]


def entered() -> bool:
    """Says whether this process runs inside the sandbox."""
    return "CXI_BUILD" in os.environ


def check_share(path: Path) -> Path:
    """Returns the real path of a directory to share. Fails if it would hide part of the root."""
    path = Path(os.path.realpath(path))
    if not path.is_dir():
        raise cache.Failure(f"cannot share {path}: not a directory")
    if any(Path(name).is_relative_to(path) for name in [*RESERVED, str(CACHE)]):
        raise cache.Failure(f"cannot share {path}, or work in it: the root has its own")
    return path


def git_directories() -> list[Path]:
    """Returns where git keeps the checkout's history, if that is outside it, as for a worktree."""
    pointer = cache.CHECKOUT / ".git"
    if not pointer.is_file():
        return []
    own = cache.CHECKOUT / pointer.read_text().removeprefix("gitdir:").strip()
    common = own / "commondir"
    path = (own / common.read_text().strip() if common.exists() else own).resolve()
    return [path] if (path / "objects").is_dir() else []


def read_only_mounts(tree: Path, at: Path, needed: list[Path]) -> Iterator[str]:
    """Yields bubblewrap's options that mount the directory `at` of `tree` read-only.

    A directory above one of the `needed` mount points is mounted child by child, so that the mount
    point can be created in it.
    """
    source = tree / at.relative_to("/")
    if source.is_symlink():
        yield from ["--symlink", os.readlink(source), str(at)]
    elif any(path.is_relative_to(at) for path in needed):
        yield from ["--dir", str(at)]
        for child in sorted(source.iterdir()):
            yield from read_only_mounts(tree, at / child.name, needed)
    else:
        yield from ["--ro-bind", str(source), str(at)]


def register_build_directory(build: Path) -> None:
    """Marks a new build directory as this checkout's, and removes those whose checkout is gone."""
    for other in cache.directory().glob("build-*"):
        if (other / "checkout").is_symlink() and not (other / "checkout").exists():
            shutil.rmtree(other, ignore_errors=True)
    build.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (build / "checkout").symlink_to(cache.CHECKOUT)


def prepare_stage(tree: Path) -> Path:
    """Creates the checkout's stage, with its /usr/local, if need be, and returns its path."""
    stage = cache.build_directory() / "stage"
    if not (stage / "libraries").exists():
        register_build_directory(stage.parent)
        (stage / "usr/local").mkdir(parents=True, exist_ok=True)
        (stage / "etc/libibverbs.d").mkdir(parents=True, exist_ok=True)
        # libibverbs loads every provider named here, which is slow on an emulated CPU.
        for peer in ["rxe", "siw"]:
            shutil.copy(tree / f"etc/libibverbs.d/{peer}.driver", stage / "etc/libibverbs.d")
        (stage / "libraries").mkdir(exist_ok=True)
    return stage


def library_index(stage: Path, tree: Path, packages: str) -> Path:
    """Returns the ld.so.cache for this root and layer: a copy in the stage, made on first use."""
    index = stage / "libraries" / cache.digest([*root.packages(), packages])
    if not index.exists():
        shutil.copy(tree / LIBRARIES.lstrip("/"), index)
    return index


def enter(argv: list[str], shared: list[Path], umask: int, grace: float,
          layer: Layer | None = None, files: Sequence[Path] = ()) -> int:
    """Runs `argv` in the root, and returns its status.

    It has the `shared` directories, and the `files` to read.
    """
    host.check_can_enter()
    tree = layer.tree if layer else root.ensure()
    stage = prepare_stage(tree)
    build = CACHE / cache.build_directory().name
    directories = sorted({cache.CHECKOUT, *shared})
    history = git_directories()
    missing = [path for path in [CACHE, *history, *directories, *files]
               if not (tree / path.relative_to("/")).exists()]
    inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    environment = inherited | {
        "PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", "CXIVM_CACHE": str(CACHE),
        "CXI_BUILD": str(build), "CARGO_HOME": str(CACHE / "cargo"),
        "CARGO_TARGET_DIR": str(build / "cargo"), "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
        LAYER_PACKAGES: " ".join(layer.packages) if layer else "",
    }

    command = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc"]
    command += host.root_user_options()
    command += read_only_mounts(tree, Path("/"), missing)
    command += ["--dev", "/dev", "--proc", "/proc"]
    for device in ["/dev/kvm", "/dev/net/tun"]:
        command += ["--dev-bind-try", device, device]
    for name in SCRATCH:
        command += ["--perms", "1777" if name.endswith("tmp") else "755", "--tmpfs", name]
    for name in STAGED:
        command += ["--bind", str(stage / name), f"/{name}"]
    command += ["--bind", str(library_index(stage, tree, environment[LAYER_PACKAGES])), LIBRARIES]
    for name in FROM_HOST:
        command += ["--ro-bind-try", name, name]
    # bwrap would let only root through the parents that it makes for a mount.
    for path in directories:
        command += ["--dir", str(path.parent)]
    for path in history:
        command += ["--ro-bind", str(path), str(path)]
    for path in directories:
        command += ["--bind", str(path), str(path)]
    for path in files:
        command += ["--ro-bind", str(path), str(path)]
    command += ["--bind", str(cache.directory()), str(CACHE), "--chdir", os.getcwd(), "--", *argv]
    os.umask(umask)
    return signals.supervise(command, environment, grace)
