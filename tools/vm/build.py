# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Building the checkout's parts into its own directory of the cache. Runs inside the root.

What is installed goes to /usr/local and /etc, which the sandbox mounts from this checkout's stage.
A part is skipped, without asking make or cargo, while none of its files has changed.
"""

import functools
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from . import cache, debian, kernels, qemu_binary, rdma_core, sandbox, step
from .kernels import Kernel, initramfs, stock

CHECKOUT = cache.CHECKOUT
PARTS = ["module", "siw", "provider", "sim", "ctl", "tests", "bench"]
# Those that are built only when they are named, or needed.
EXTRA_PARTS = ["sim-mpi"]
CRATES = {"sim": "cxi-sim", "ctl": "cxictl", "sim-mpi": "cxi-sim-mpi"}
SHARED_SOURCES = {"sim": ["src/proto", "tools/manpage"], "ctl": ["uapi", "tools/manpage"],
                  "sim-mpi": ["tools/sim", "src/proto", "tools/manpage"]}
C_DIRECTORIES = {"provider": "tools/provider", "tests": "tools/testing/c", "bench": "tools/bench"}
NOT_SOURCE = re.compile(r"/(target|fuzz|sim/tests)/")
KEPT_PRODUCTS = 16
# This saves 90 KiB of the model's memory. It is not in the crate, since an older libc lacks it.
PROGRAM_FLAGS = ["-Clink-arg=-Wl,-z,pack-relative-relocs"]
# With relative names of sources, the module's debugging information suits any checkout.
MODULE_FLAGS = ["KCFLAGS=-g", f"KRUSTFLAGS=-Cdebuginfo=2 --remap-path-prefix={CHECKOUT}/="]


def output(name: str) -> Path:
    """Returns a path in this checkout's build directory."""
    return cache.build_directory() / name


def modules_prefix(kernel: Kernel) -> Path:
    """Returns the directory under which a kernel's modules are installed for guests."""
    return output(f"modules-{kernel.name}")


def modules_directory(kernel: Kernel) -> Path:
    """Returns what a guest has as /lib/modules/RELEASE."""
    return modules_prefix(kernel) / "lib/modules" / kernel.release


def module_file(kernel: Kernel) -> Path:
    """Returns the cxiverbs.ko that guests load."""
    return modules_directory(kernel) / "updates/cxiverbs.ko"


def module_symbols(kernel: Kernel) -> Path:
    """Returns the module with its debugging information, which a guest would be slow to read."""
    return output(f"module-{kernel.name}") / "cxiverbs.debug"


def initramfs_file(kernel: Kernel) -> Path:
    """Returns where the kernel's initramfs is, if it needs one."""
    return modules_prefix(kernel) / "initramfs"


def module_make(kernel: Kernel, name: str, source: Path = CHECKOUT) -> list[str]:
    """Returns the command that builds an external module in the output directory `name`."""
    return ["make", "-C", str(kernel.tree), f"M={source}", f"MO={output(name)}", step.JOBS,
            *kernel.make_flags]


def source_files(sources: Iterable[str]) -> list[Path]:
    """Returns the files under `sources`, paths in the checkout, that a build depends on."""
    tops = [CHECKOUT / source for source in sources]
    return sorted(path for top in tops for path in [top, *top.rglob("*")]
                  if path.is_file() and not NOT_SOURCE.search(str(path.relative_to(CHECKOUT))))


def refresh(name: str, sources: list[str], given: str, build: Callable[[], None]) -> None:
    """Calls `build` if the part `name` is out of date.

    It is out of date if a file under `sources` has changed since `build` last succeeded, or if
    `given` has, a text that stands for its other inputs.
    """
    stamp = output(f"{name}.stamp")
    with cache.locked(output(name), name):
        state = cache.digest([given, *(f"{path} {path.stat().st_mtime_ns}"
                                       for path in source_files(sources))])
        if not stamp.exists() or stamp.read_text() != state:
            stamp.unlink(missing_ok=True)
            output(name).mkdir(exist_ok=True)
            cache.say(f"building {name}")
            build()
            stamp.write_text(state)


def identity(kernel: Kernel) -> str:
    """Returns a text that changes when a kernel is built again, as a user's own may be."""
    listed = kernel.tree / "modules.order"
    objects = listed.read_text().split() if listed.exists() else []
    products = [kernel.tree / name for name in [
        "vmlinux", "Module.symvers", *(name.removesuffix("o") + "ko" for name in objects)]]
    return str([kernel.tree, [path.stat().st_mtime_ns for path in products if path.exists()]])


def depmod(kernel: Kernel) -> None:
    """Updates the index by which a guest's modprobe finds modules."""
    with cache.locked(modules_prefix(kernel) / "depmod", "the index of modules"):
        step.run("indexing the modules", ["depmod", "-b", modules_prefix(kernel), kernel.release])


def kernel_modules(kernel: Kernel) -> None:
    """Installs the kernel's own modules for guests, and writes its initramfs if it needs one."""
    def install_kernel_modules() -> None:
        """Replaces the stage's modules with those that came with the kernel."""
        shutil.rmtree(modules_prefix(kernel))
        modules_directory(kernel).mkdir(parents=True)
        for name in ["module", "siw"]:
            output(f"{name}-{kernel.name}.stamp").unlink(missing_ok=True)
        if kernel.modules:
            for child in kernel.modules.iterdir():
                (modules_directory(kernel) / child.name).symlink_to(child)
            depmod(kernel)
        else:
            step.run("installing the kernel's modules", [
                "make", "-C", kernel.tree, *kernel.make_flags, "modules_install",
                f"INSTALL_MOD_PATH={modules_prefix(kernel)}"])
        initramfs.write(modules_prefix(kernel), kernel.release, initramfs_file(kernel))

    refresh(f"modules-{kernel.name}", ["tools/vm/kernels/initramfs.py"], identity(kernel),
            install_kernel_modules)


def qemu() -> None:
    """Installs QEMU's launcher in /usr/local/bin, and fetches QEMU if the cache lacks it."""
    program = qemu_binary.ensure()
    refresh("qemu", [], str(program),
            lambda: install(program, Path("/usr/local/bin", program.name)))


def guest(choice: str = "stock") -> None:
    """Builds what any guest needs: QEMU, the kernel, its own modules, and the agent."""
    def agent() -> None:
        """Builds the agent and the other programs in tools/vm/guest."""
        step.run("building the guests' agent",
                 ["make", "-C", CHECKOUT / "tools/vm/guest", f"O={output('guest')}"])

    qemu()
    kernel_modules(kernels.get(choice))
    refresh("guest", ["tools/vm/guest"], "", agent)


def cached_product(name: str, sources: list[str], given: str, build: Callable[[], Path]) -> Path:
    """Returns the file that `build` makes, or a copy that was built from the same sources.

    All checkouts share these copies, so a second checkout need not compile what the first has.
    """
    def source_digest() -> str:
        """Returns a hash of the sources' contents and of `given`."""
        return cache.digest([given, *(f"{path.relative_to(CHECKOUT)} {path.read_bytes()!r}"
                                      for path in source_files(sources))])

    products = cache.directory() / "products"
    products.mkdir(exist_ok=True)
    before = source_digest()
    kept = products / f"{name}-{before}"
    if kept.exists():
        kept.touch()
        return kept
    made = build()
    if source_digest() == before:
        install(made, kept)
    for old in sorted(products.glob(f"{name}-*"), key=os.path.getmtime)[:-KEPT_PRODUCTS]:
        old.unlink(missing_ok=True)
    return made


def install(source: Path, target: Path) -> None:
    """Copies `source` over `target` atomically, since another run may be using `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copy(source, target.with_name(f".{uuid.uuid4()}"))).rename(target)


def module(choice: str) -> None:
    """Builds and installs cxiverbs.ko, unless the kernel has the driver built in."""

    def compile_module() -> Path:
        """Builds cxiverbs.ko with debugging information, and returns its path."""
        step.run("building the module", [*module_make(kernel, name), *MODULE_FLAGS])
        return output(name) / "cxiverbs.ko"

    def install_module() -> None:
        """Installs the module stripped, and keeps its symbols for gdb."""
        built = cached_product("module", sources, identity(kernel), compile_module)
        install(built, module_symbols(kernel))
        stripped = output(name) / "stripped/cxiverbs.ko"
        stripped.parent.mkdir(exist_ok=True)
        step.run("installing the module",
                 ["strip", "--strip-debug", "-o", stripped, module_symbols(kernel)])
        install(stripped, module_file(kernel))
        depmod(kernel)

    kernel = kernels.get(choice)
    kernel_modules(kernel)
    name, sources = f"module-{kernel.name}", ["Kbuild", "include", "src", "uapi"]
    if kernel.config.get("INFINIBAND_CXIVERBS") != "y":
        refresh(name, sources, identity(kernel), install_module)


def siw(choice: str) -> None:
    """Builds and installs Soft-iWARP's module for the stock kernel. Does nothing for others."""
    def install_siw() -> None:
        """Adds siw to the stage's modules."""
        install(stock.siw(kernel), modules_directory(kernel) / "updates/siw.ko")
        depmod(kernel)

    kernel = kernels.get(choice)
    kernel_modules(kernel)
    if kernel.name == "stock":
        refresh("siw-stock", [], identity(kernel), install_siw)


def crate(part: str) -> None:
    """Builds and installs one of the Rust programs."""

    def compile_crate() -> Path:
        """Builds the crate's program for release, and returns its path."""
        step.run(f"building {name}", ["cargo", "rustc", "--release", "--locked", f"--bin={name}",
                                      "--", *PROGRAM_FLAGS], CHECKOUT / "tools" / part)
        return Path(os.environ["CARGO_TARGET_DIR"], "release", name)

    def install_program() -> None:
        """Installs the crate's program, which is built unless the cache has it."""
        install(cached_product(name, sources, rustc, compile_crate), Path("/usr/local/bin", name))

    name, rustc = CRATES[part], debian.versions("rustc")
    sources = ["tools/Cargo.toml", "tools/Cargo.lock", f"tools/{part}", *SHARED_SOURCES[part]]
    refresh(part, sources, rustc, install_program)


def c_part(part: str) -> None:
    """Builds and installs one of the C parts: the provider, the tests or the benchmarks."""

    def make_install() -> None:
        """Builds a part that is written in C, and installs it."""
        step.run(f"building {part}", [
            "make", "-C", CHECKOUT / C_DIRECTORIES[part], step.JOBS, f"O={output(part)}",
            *variables, "PREFIX=/usr/local", "install"])

    variables = [f"{name}={value}" for name, value in rdma_core.ensure().items()]
    refresh(part, [C_DIRECTORIES[part], "tools/provider", "uapi"], str(variables), make_install)
    index_libraries()


def index_libraries() -> None:
    """Updates the sandbox's ld.so.cache if it lacks a library that the checkout has installed."""
    index = Path(sandbox.LIBRARIES)
    if any(path.name.encode() not in index.read_bytes()
           for path in Path("/usr/local/lib").glob("lib*.so.[0-9]")):
        with tempfile.TemporaryDirectory() as work:
            step.run("indexing the libraries", ["ldconfig", "-X", "-C", f"{work}/index"])
            # The file is a mount point, which ldconfig cannot replace.
            with open(index, "r+b") as libraries:
                libraries.write(Path(work, "index").read_bytes())


def parts(names: Iterable[str], choice: str = "stock") -> None:
    """Builds and installs those of the named PARTS that are stale, for the --kernel `choice`."""
    def build_group(builder: Callable[[str], None], group: Iterable[str]) -> None:
        """Calls `builder` with each wanted part that is listed in `group`, one after another."""
        for part in filter(wanted.__contains__, group):
            builder(part)

    wanted = set(names)
    if wanted & set(C_DIRECTORIES):
        wanted.add("provider")
    step.together(
        functools.partial(build_group, lambda part: KERNEL_PARTS[part](choice), KERNEL_PARTS),
        functools.partial(build_group, crate, CRATES),
        functools.partial(build_group, c_part, C_DIRECTORIES))


KERNEL_PARTS = {"module": module, "siw": siw}
