# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the root's packages are, and their sources. Runs inside the root."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import archive, step


@functools.cache
def versions(*packages: str) -> str:
    """Returns a line with the name and installed version of each of `packages`."""
    return subprocess.check_output(["dpkg-query", "-W", *packages], text=True)


def installed() -> set[str]:
    """Returns the names of the packages that are installed."""
    listing = subprocess.check_output(
        ["dpkg-query", "-Wf", "${db:Status-Status} ${Package}\n"], text=True)
    return {line.split()[1] for line in listing.splitlines() if line.startswith("installed ")}


def unpack_source(package: str, suite: str, into: Path) -> None:
    """Replaces the directory `into` with the upstream source of `package` (name[=version])."""
    title = f"fetching the source of {package}"
    with archive.apt_state(f"deb-src {archive.mirror()} {suite} main") as options, \
            tempfile.TemporaryDirectory() as name:
        work = Path(name)
        step.run(title, ["apt-get", *options, "source", "--tar-only", "--download-only", package],
                 work)
        shutil.rmtree(into, ignore_errors=True)
        into.mkdir(parents=True)
        tarball = next(path for path in work.glob("*.orig.tar.*") if path.suffix != ".asc")
        step.run(title, ["tar", "-xf", tarball, "--strip-components=1", "--no-same-owner"], into)
