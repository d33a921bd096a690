# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Building the checkout's parts into its own directory of the cache. Runs inside the root.

What is installed goes to /usr/local and /etc, which the sandbox mounts from this checkout's stage.
A part is skipped, without asking make or cargo, while none of its files has changed.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import cache, debian, kernel, rdma_core, step

CHECKOUT = cache.CHECKOUT
PARTS = ["module", "provider", "sim", "ctl", "tests", "bench"]
CRATES = {"sim": "cxi-sim", "ctl": "cxictl"}
C_DIRECTORIES = {"provider": "tools/provider", "tests": "tools/testing/c", "bench": "tools/bench"}


def output(name: str) -> Path:
    return cache.build_directory() / name


def module_file(flavour: str) -> Path:
    return output(f"module-{flavour}") / "cxiverbs.ko"


def module_make(flavour: str, name: str) -> list[str]:
    """Returns the command that builds the module in the output directory `name`."""
    return ["make", "-C", str(kernel.ensure(flavour)), f"M={CHECKOUT}", f"MO={output(name)}",
            kernel.JOBS, *kernel.MAKE_FLAGS[flavour]]


def fingerprint(sources: Iterable[str]) -> Iterator[str]:
    for source in sources:
        top = CHECKOUT / source
        for path in [top] if top.is_file() else sorted(top.rglob("*")):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                yield "" if path.is_dir() else f"{path} {status.st_mtime_ns} {status.st_size}"


def refresh(name: str, sources: list[str], given: str, build: Callable[[], None]) -> None:
    """Calls `build` unless it has succeeded with these `sources` and this `given` before."""
    stamp = output(f"{name}.stamp")
    with cache.locked(output(name), name):
        state = cache.digest([given, *fingerprint(sources)])
        if not stamp.exists() or stamp.read_text() != state:
            stamp.unlink(missing_ok=True)
            output(name).mkdir(exist_ok=True)
            cache.say(f"building {name}")
            build()
            stamp.write_text(state)


def guest(flavour: str) -> None:
    """Builds what any guest needs: the kernel, its own modules, and the agent."""
    tree = kernel.ensure(flavour)

    def modules() -> None:
        step.run("installing the kernel's modules", [
            "make", "-C", tree, *kernel.MAKE_FLAGS[flavour], "modules_install",
            f"INSTALL_MOD_PATH={output(f'modules-{flavour}')}"])

    def agent() -> None:
        step.run("building the guests' agent",
                 ["make", "-C", CHECKOUT / "tools/vm/guest", f"O={output('guest')}"])

    refresh(f"modules-{flavour}", [], str(tree), modules)
    refresh("guest", ["tools/vm/guest"], "", agent)


def module(flavour: str) -> None:
    def build() -> None:
        step.run("building the module", module_make(flavour, f"module-{flavour}"))
        release = (tree / "include/config/kernel.release").read_text().strip()
        base = output(f"modules-{flavour}")
        install(module_file(flavour), base / "lib/modules" / release / "updates")
        step.run("installing the module", ["depmod", "-b", base, release])

    tree = kernel.ensure(flavour)
    guest(flavour)
    refresh(f"module-{flavour}", ["Kbuild", "include", "src", "uapi"], str(tree), build)


def install(source: Path, directory: Path) -> None:
    """Replaces a file in one step, since a run from this checkout may be using it."""
    directory.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(source, directory / f".{source.name}")).rename(directory / source.name)


def crate(part: str) -> None:
    def build() -> None:
        step.run(f"building {CRATES[part]}",
                 ["cargo", "build", "--release", "--locked"], CHECKOUT / "tools" / part)
        install(Path(os.environ["CARGO_TARGET_DIR"], "release", CRATES[part]),
                Path("/usr/local/bin"))

    sources = ["tools/Cargo.toml", "tools/Cargo.lock", f"tools/{part}", "src/proto", "uapi"]
    refresh(part, sources, debian.versions("rustc"), build)


def c_part(part: str) -> None:
    def build() -> None:
        step.run(f"building {part}", [
            "make", "-C", CHECKOUT / C_DIRECTORIES[part], kernel.JOBS, f"O={output(part)}",
            *variables, "PREFIX=/usr/local", "install"])
        # The file is a mount point, which ldconfig cannot replace.
        step.run(f"installing {part}", ["ldconfig", "-X", "-C", output(part) / "ld.so.cache"])
        with open("/etc/ld.so.cache", "r+b") as libraries:
            libraries.write((output(part) / "ld.so.cache").read_bytes())

    variables = [f"{name}={value}" for name, value in rdma_core.ensure().items()]
    refresh(part, [C_DIRECTORIES[part], "tools/provider", "uapi"], str(variables), build)


def parts(names: Iterable[str], flavour: str = "fast") -> None:
    wanted = set(names)
    if wanted & set(C_DIRECTORIES):
        wanted.add("provider")
    for part in filter(wanted.__contains__, PARTS):
        if part == "module":
            if (CHECKOUT / "Kbuild").exists():
                module(flavour)
        elif part in CRATES:
            if (CHECKOUT / "tools" / part / "Cargo.toml").exists():
                crate(part)
        elif (CHECKOUT / C_DIRECTORIES[part] / "Makefile").exists():
            c_part(part)
