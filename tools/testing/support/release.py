# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The released commit's source, taken from git, and the parts that are built from it.

Each is an entry of the cache, which every checkout shares.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from vm import build, cache, debian, kernels, rdma_core, step

COMMIT = "b9fddfd546eb99087f7bade157a89a1872942e01"
# The released C tests that are built, by their directories in tools/testing/c.
TEST_PROGRAMS = ["verbs", "isolation", "ru"]
# The provider and the library of direct verbs are one file.
LIBRARY = "/usr/local/lib/libcxidv.so.1"
PROVIDER = "/usr/local/lib/libcxidv-rdmav*.so"


def source() -> Path:
    """Returns the released tree. Fails if the checkout's history lacks the commit."""
    def extract(path: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            git = subprocess.run(["git", f"--git-dir={cache.CHECKOUT}/.git", "archive", COMMIT],
                                 stdout=archive, stderr=subprocess.PIPE, text=True)
            if git.returncode:
                raise cache.Failure(
                    f"this test needs the released commit, {COMMIT}, and git cannot read it "
                    f"({git.stderr.strip()}). Run it in a clone that has the whole history: "
                    "`git fetch --unshallow` completes a shallow one")
            step.run("unpacking the release",
                     ["tar", "--extract", "--no-same-owner", "--file", archive.name], path)

    return cache.entry("release-source", [COMMIT], extract)


def module(choice: str) -> Path:
    """Returns the released module, built for the kernel that `choice` names."""
    def compile_module(path: Path) -> None:
        step.run("building the released module", [
            "make", "-C", kernel.tree, f"M={source()}", f"MO={path}", step.JOBS,
            *kernel.make_flags])
        step.run("building the released module", ["strip", "--strip-debug", path / "cxiverbs.ko"])

    kernel = kernels.get(choice)
    inputs = [COMMIT, build.identity(kernel)]
    return cache.entry("release-module", inputs, compile_module) / "cxiverbs.ko"


def c_parts() -> Path:
    """Returns a prefix with the released libcxidv in lib, and its examples and tests in bin.

    The programs were linked against that library, but load the one that is installed.
    """
    def compile_parts(path: Path) -> None:
        step.run("building the released provider", [
            "make", "-C", source() / "tools/provider", step.JOBS, f"O={path}/provider", *variables,
            f"PREFIX={path}", f"DRIVERDIR={path}/etc", "install"])
        programs = [path / f"tests/cxi-test-{name}" for name in TEST_PROGRAMS]
        step.run("building the released tests", [
            "make", "-C", source() / "tools/testing/c", step.JOBS, f"O={path}/tests", "CFLAGS=-O1",
            f"CPPFLAGS=-I{path}/include", f"LDFLAGS=-L{path}/lib", *programs])
        for program in programs:
            shutil.copy(program, path / "bin")

    variables = [f"{name}={value}" for name, value in rdma_core.ensure().items()]
    return cache.entry("release-c", [COMMIT, *variables, *TEST_PROGRAMS], compile_parts)


def rust_program(directory: str, name: str, optimised: bool) -> Path:
    """Returns the released program that is built in a directory of tools."""
    def compile_crate(path: Path) -> None:
        with tempfile.TemporaryDirectory() as target:
            step.run(f"building the released {name}",
                     ["cargo", "build", "--locked", f"--target-dir={target}",
                      *["--release"] * optimised], source() / "tools" / directory)
            built = Path(target, "release" if optimised else "debug", name)
            step.run(f"building the released {name}", ["strip", "-o", path / name, built])

    inputs = [COMMIT, debian.versions("rustc")]
    return cache.entry(f"release-{name}", inputs, compile_crate) / name


def cxictl() -> Path:
    """Returns the released cxictl, built without optimisation, which is quicker."""
    return rust_program("ctl", "cxictl", optimised=False)


def model() -> Path:
    """Returns the released cxi-sim."""
    return rust_program("sim", "cxi-sim", optimised=True)


def provider_mount() -> str:
    """Returns the command that gives a node the released provider, until LIBRARY is unmounted."""
    library = c_parts() / "lib/libcxidv.so.1"
    return f"mount --bind {library} {LIBRARY}; cmp {library} {PROVIDER}"


def build_all(choice: str) -> None:
    """Builds every part side by side, since the module's compiler uses one core."""
    source()
    step.together(lambda: module(choice), c_parts, cxictl)
