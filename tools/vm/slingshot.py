# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""HPE's Slingshot software, from conda-forge, for --slingshot. Runs inside the root.

The packages are unpacked, with no byte changed, into a *prefix* in the cache. The prefix also has
an MPI and a UCX that must not hide the root's, so the search paths get a *view* of it: a directory
of links to the files that EXPORTED names.
"""

import functools
import os
import shutil
import tempfile
import tomllib
import zipfile
from pathlib import Path

from . import archive, cache, sandbox, step

CHANNEL = "https://conda.anaconda.org/conda-forge"
MIRROR_VARIABLE = "CXIVM_CONDA_MIRROR"
PACKAGES: dict[str, str] = tomllib.loads((cache.DATA / "slingshot.toml").read_text())
# libcxi's other programs need Cassini's own registers, sensors or firmware.
TOOLS = ["cxi_stat", "cxi_service", "cxi_device_list",
         *(f"cxi_{operation}_{measure}" for operation in ["read", "write", "send", "atomic"]
           for measure in ["bw", "lat"])]
EXPORTED = [
    *(f"bin/{tool}" for tool in TOOLS), *(f"share/man/man1/{tool}.1" for tool in TOOLS),
    "share/man/man7/cxi_*", "lib/libcxi.so*", "include/libcxi",
    "bin/fi_info", "bin/fi_pingpong", "bin/fi_strerror", "lib/libfabric.so*", "include/rdma",
    # libfabric looks for these beside the name by which it was loaded.
    "lib/libxpmem.so.0", "lib/libnl*.so.200",
]


def download(name: str, sha256: str) -> Path:
    """Returns the file of a package, which is downloaded unless the cache has it."""
    def fetch(path: Path) -> None:
        """Downloads the package into `path`."""
        cache.say(f"fetching {name}, once")
        channel = (os.environ.get(MIRROR_VARIABLE) or CHANNEL).rstrip("/")
        if "://" not in channel:
            raise cache.Failure(f"{MIRROR_VARIABLE} is {channel!r}, which is not a URL")
        try:
            archive.download_url(f"{channel}/linux-64/{name}", sha256, path / name,
                                 f"https_proxy or {MIRROR_VARIABLE}")
        except archive.Gone as gone:
            raise cache.Failure(f"{gone}. Set {MIRROR_VARIABLE} to a copy of conda-forge that "
                                "has it") from None

    return cache.entry("download", [sha256], fetch) / name


def unpack(package: Path, into: Path) -> None:
    """Unpacks a .conda file, which is a ZIP archive with the files in a compressed tar archive."""
    with zipfile.ZipFile(package) as outer, tempfile.TemporaryDirectory() as work:
        files = outer.extract(f"pkg-{package.stem}.tar.zst", work)
        step.run(f"unpacking {package.name}", ["tar", "-xf", files, "--no-same-owner"], into)


def install(path: Path) -> None:
    """Fills a directory of the cache with the prefix and its view."""
    packages = [download(name, sha256) for name, sha256 in PACKAGES.items()]
    for name in ["prefix", "view"]:
        shutil.rmtree(path / name, ignore_errors=True)
        (path / name).mkdir()
    for package in packages:
        unpack(package, path / "prefix")
    for pattern in EXPORTED:
        for file in (path / "prefix").glob(pattern):
            link = path / "view" / file.relative_to(path / "prefix")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)


@functools.cache
def view() -> Path:
    """Returns the view, and installs the packages if the cache lacks them."""
    return cache.entry("slingshot", [*PACKAGES.values(), *EXPORTED], install) / "view"


def variables() -> dict[str, str]:
    """Returns the variables by which compilers, man and scripts find the software."""
    return {"CPATH": f"{view()}/include", "LIBRARY_PATH": f"{view()}/lib",
            "MANPATH": f"{view()}/share/man:", "CXI_SLINGSHOT": str(view().with_name("prefix"))}


def exec_variables() -> dict[str, str]:
    """Returns the variables for `cxivm exec`, whose root cannot be written."""
    return variables() | {"PATH": f"{view()}/bin:{os.environ['PATH']}",
                          "LD_LIBRARY_PATH": f"{view()}/lib"}


def guest_command() -> list[str]:
    """Returns the command that puts the programs first on the PATH of each of a guest's users."""
    return ["ln", "-sf", *map(str, sorted((view() / "bin").iterdir())), "/usr/local/bin"]


def write_guest_libraries(etc: Path) -> None:
    """Writes the files of a guest's /etc by which ld.so takes the view's libraries first.

    Unlike a variable, they also hold after su, sudo and `env -i`.
    """
    def index(path: Path) -> None:
        """Indexes the view's libraries, and then the root's."""
        step.run("indexing the libraries",
                 ["ldconfig", "-X", "-C", path / "ld.so.cache", view() / "lib"])

    others = Path(sandbox.LIBRARIES).read_bytes().hex()
    shutil.copy(cache.entry("libraries", [str(view()), others], index) / "ld.so.cache", etc)
    (etc / "ld.so.conf.d").mkdir(exist_ok=True)
    (etc / "ld.so.conf.d/00-slingshot.conf").write_text(f"{view()}/lib\n")
