# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Building the checkout's parts into its own directory of the cache. Runs inside the root.

What is installed goes to /usr/local and /etc, which the sandbox mounts from this checkout's stage.
A part is skipped, without asking make or cargo, while none of its files has changed.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from . import cache, debian, kernel, rdma_core, step

CHECKOUT = cache.CHECKOUT
PARTS = ["module", "provider", "sim", "ctl", "tests", "bench"]
CRATES = {"sim": "cxi-sim", "ctl": "cxictl"}
ALSO_COMPILED = {"sim": ["src/proto"], "ctl": ["uapi"]}
C_DIRECTORIES = {"provider": "tools/provider", "tests": "tools/testing/c", "bench": "tools/bench"}
NOT_SOURCE = re.compile(r"/(target|fuzz|sim/tests)/")
KEPT_PRODUCTS = 16


def output(name: str) -> Path:
    return cache.build_directory() / name


def module_file(flavour: str) -> Path:
    return output(f"modules-{flavour}/lib/modules/{kernel.release(flavour)}/updates/cxiverbs.ko")


def module_make(flavour: str, name: str) -> list[str]:
    """Returns the command that builds the module in the output directory `name`."""
    return ["make", "-C", str(kernel.ensure(flavour)), f"M={CHECKOUT}", f"MO={output(name)}",
            kernel.JOBS, *kernel.MAKE_FLAGS[flavour]]


def files(sources: Iterable[str]) -> list[Path]:
    tops = [CHECKOUT / source for source in sources]
    return sorted(path for top in tops for path in [top, *top.rglob("*")]
                  if path.is_file() and not NOT_SOURCE.search(str(path.relative_to(CHECKOUT))))


def refresh(name: str, sources: list[str], given: str, build: Callable[[], None]) -> None:
    """Calls `build` unless it has succeeded with these `sources` and this `given` before."""
    stamp = output(f"{name}.stamp")
    with cache.locked(output(name), name):
        state = cache.digest([given, *(f"{path} {path.stat().st_mtime_ns}"
                                       for path in files(sources))])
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


def product(name: str, sources: list[str], given: str, build: Callable[[], Path]) -> Path:
    """Returns the file that `build` makes, or that any checkout made from the same text."""
    def state() -> str:
        return cache.digest([given, *(f"{path.relative_to(CHECKOUT)} {path.read_bytes()!r}"
                                      for path in files(sources))])

    products = cache.directory() / "products"
    products.mkdir(exist_ok=True)
    before = state()
    kept = products / f"{name}-{before}"
    if kept.exists():
        kept.touch()
        return kept
    made = build()
    if state() == before:
        install(made, kept)
    for old in sorted(products.glob(f"{name}-*"), key=os.path.getmtime)[:-KEPT_PRODUCTS]:
        old.unlink(missing_ok=True)
    return made


def install(source: Path, target: Path) -> None:
    """Replaces a file in one step, since another run may be using it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(source, target.with_name(f".{uuid.uuid4()}"))).rename(target)


def module(flavour: str) -> None:
    def compile_module() -> Path:
        step.run("building the module", module_make(flavour, name))
        return output(name) / "cxiverbs.ko"

    def build() -> None:
        install(product(name, sources, tree, compile_module), module_file(flavour))
        step.run("installing the module",
                 ["depmod", "-b", output(f"modules-{flavour}"), kernel.release(flavour)])

    name, tree = f"module-{flavour}", str(kernel.ensure(flavour))
    sources = ["Kbuild", "include", "src", "uapi"]
    guest(flavour)
    refresh(name, sources, tree, build)


def crate(part: str) -> None:
    def compile_crate() -> Path:
        step.run(f"building {name}",
                 ["cargo", "build", "--release", "--locked"], CHECKOUT / "tools" / part)
        return Path(os.environ["CARGO_TARGET_DIR"], "release", name)

    def build() -> None:
        install(product(name, sources, rustc, compile_crate), Path("/usr/local/bin", name))

    name, rustc = CRATES[part], debian.versions("rustc")
    sources = ["tools/Cargo.toml", "tools/Cargo.lock", f"tools/{part}", *ALSO_COMPILED[part]]
    refresh(part, sources, rustc, build)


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
            module(flavour)
        elif part in CRATES:
            crate(part)
        else:
            c_part(part)
