# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Formatters, linters and type checkers, each on all the files that it knows."""

import os
import re

import pytest

from support.modules import SAMPLE
from support.programs import host
from vm import build, kernels
from vm.cache import CHECKOUT
from vm.kernels import source

TOOLS = CHECKOUT / "tools"
# What checkpatch expects of kernel code, but user space lacks or spells otherwise.
NOT_FOR_USER_SPACE = [
    "CAMELCASE", "NEW_TYPEDEFS", "PREFER_ALIGNED", "PREFER_DEFINED_ATTRIBUTE_MACRO",
    "PREFER_KERNEL_TYPES", "PREFER_PACKED", "SSCANF_TO_KSTRTO", "STRCPY", "STRLCPY", "STRNCPY",
    "USE_NEGATIVE_ERRNO", "VOLATILE",
    # A test's assertion returns from the test.
    "MACRO_WITH_FLOW_CONTROL",
]
NOT_SOURCE_DIRECTORIES = {".git", "build", "target", "__pycache__", "corpus", "artifacts"}
NOT_SOURCE = re.compile(r"^\.git$|\.(cmd|o|ko|mod|mod\.c|symvers|order)$|_generated")
KERNEL_LICENCE = "GPL-2.0"
UAPI_LICENCE = "(GPL-2.0 WITH Linux-syscall-note) OR BSD-2-Clause"
LICENCE = "GPL-2.0 OR BSD-2-Clause"


def sources():
    """The project's files. The tree may be an archive's, without git."""
    for directory, subdirectories, names in os.walk(CHECKOUT):
        subdirectories[:] = set(subdirectories) - NOT_SOURCE_DIRECTORIES
        for name in names:
            if not NOT_SOURCE.search(name):
                yield os.path.relpath(os.path.join(directory, name), CHECKOUT)


def head(name):
    with open(CHECKOUT / name, errors="replace") as file:
        return "".join(file.readline() for _ in range(3))


def files(suffixes, interpreter=None):
    return sorted(name for name in sources() if name.endswith(suffixes)
                  or interpreter and re.match(rf"#!.*\b{interpreter}\b", head(name)))


def test_rustfmt():
    host("rustfmt", "--check", "--edition=2021", *files(".rs"))


def test_clippy_on_the_tools():
    host("cargo", "clippy", "--locked", "--workspace", "--all-targets", "--", "-Dwarnings",
         cwd=TOOLS)


@pytest.mark.parametrize("flags", [["cxiverbs.o"], [SAMPLE, "rdma_loopback.o"]],
                         ids=["cxiverbs", "sample"])
def test_clippy_on_the_module(flags):
    """Optimising would take most of the time. Without it, the object cannot become a module."""
    host(*build.module_make(kernels.get("stock"), "module-clippy"), *flags, "CLIPPY=1",
         "KRUSTFLAGS=-Dwarnings -Copt-level=0", "KCFLAGS=-Werror")


@pytest.mark.parametrize("space", ["kernel", "user"])
def test_checkpatch(space):
    names = [name for name in files((".c", ".h")) if name.startswith("tools/") == (space == "user")]
    ignored = ["--ignore", ",".join(NOT_FOR_USER_SPACE)] * (space == "user")
    command = ["xargs", "--max-args=8", f"--max-procs={os.process_cpu_count()}",
               source.default() / "scripts/checkpatch.pl", "--no-tree", "--terse", "--show-types",
               "--no-summary", "--quiet", *ignored, "--file"]
    build.refresh(f"checkpatch-{space}", names, str(command),
                  lambda: host(*command, stdin="\n".join(names)))


def test_flake8():
    host("flake8", "--max-line-length=100", *files(".py", "python3"))


def test_mypy():
    names = [name for name in files(".py", "python3") if "/test_" not in name]
    host("env", f"MYPYPATH={TOOLS}:{TOOLS}/testing", "mypy", "--strict", "--scripts-are-modules",
         f"--cache-dir={build.output('mypy')}", *names)


def test_shellcheck():
    host("shellcheck", *files(".sh", "(ba)?sh"))


def test_sphinx():
    host("make", "html", f"OUT={build.output('documents')}")


def test_rustdoc():
    build.refresh("rustdoc", ["src", "include", "uapi", "Kbuild", "Makefile"],
                  build.identity(kernels.get("stock")),
                  lambda: host("make", "rustdoc", f"OUT={build.output('documents')}"))
    assert (build.output("documents") / "rustdoc/cxiverbs/rdma/index.html").exists()


def test_each_file_names_its_licence():
    def licence(name):
        if name.startswith("uapi/"):
            return UAPI_LICENCE
        in_module = re.match(r"src/(?!proto/)|samples/|include/|Kbuild|Kconfig", name)
        return KERNEL_LICENCE if in_module else LICENCE

    exempt = re.compile(r"LICENSES/|COPYING|.*/data/|.*\.(lock|svg|png|json)$|.*\.gitignore$")
    assert [name for name in sources() if not exempt.match(name) and not re.search(
        rf"SPDX-License-Identifier: \(?{re.escape(licence(name))}\)?( \*/| -->)?$", head(name),
        re.MULTILINE)] == []
