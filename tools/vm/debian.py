# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the root's packages are, and their sources. Runs inside the root."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import step


@functools.cache
def versions(*packages: str) -> str:
    """Returns a line with the name and version of each installed package."""
    return subprocess.check_output(["dpkg-query", "-W", *packages], text=True)


def mirror() -> str:
    """Returns the address of the archive that the root came from."""
    return next(word for word in Path("/etc/apt/sources.list").read_text().split() if ":/" in word)


def unpack_source(package: str, suite: str, into: Path) -> None:
    """Fetches the upstream source of `package` (a name, or name=version) and unpacks it."""
    title = f"fetching the source of {package}"
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "lists/partial").mkdir(parents=True)
        (work / "sources.list").write_text(f"deb-src {mirror()} {suite} main\n")
        apt = ["apt-get", "-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}",
               "-o", f"Dir::Etc::SourceList={work}/sources.list", "-o", "Dir::Etc::SourceParts=-",
               "-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=3"]
        step.run(title, [*apt, "--error-on=any", "update"])
        step.run(title, [*apt, "source", "--tar-only", "--download-only", package], work)
        shutil.rmtree(into, ignore_errors=True)
        into.mkdir(parents=True)
        archive = next(path for path in work.glob("*.orig.tar.*") if path.suffix != ".asc")
        step.run(title, ["tar", "-xf", archive, "--strip-components=1", "--no-same-owner"], into)
