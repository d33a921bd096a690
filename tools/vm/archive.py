# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Debian's archive: its signed indexes, and files that are fetched by their hash.

Runs inside the root.
"""

import contextlib
import email
import email.message
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from . import root, step
from .cache import Failure

ATTEMPTS = 3
STALL_SECONDS = 60
Stanza = email.message.Message


class File(NamedTuple):
    """A file of Debian's archive, and the hash that it must have."""

    path: str  # from the top of the archive
    sha256: str


class Gone(Failure):
    """An archive answered that it does not have a file or a release."""


def mirror() -> str:
    """Returns the archive's address: $CXIVM_MIRROR, or the one that the root came from."""
    words = f"{os.environ.get('CXIVM_MIRROR', '')} {Path('/etc/apt/sources.list').read_text()}"
    return next(word for word in words.split() if ":/" in word).rstrip("/")


def download(file: File, target: Path) -> None:
    """Downloads a file and checks its hash. Raises Gone if the archive lacks it."""
    download_url(f"{mirror()}/{urllib.parse.quote(file.path, safe='/+')}", file.sha256, target,
                 "http_proxy or CXIVM_MIRROR")


def download_url(url: str, sha256: str, target: Path, settings: str) -> None:
    """Does `download` from any server. `settings` names the variables that may cure a failure."""
    for _ in range(ATTEMPTS):
        try:
            with urllib.request.urlopen(url, timeout=STALL_SECONDS) as reply, \
                    open(target, "w+b") as copy:
                shutil.copyfileobj(reply, copy, 1 << 20)
                copy.seek(0)
                if hashlib.file_digest(copy, "sha256").hexdigest() == sha256:
                    return
            problem = f"its SHA-256 is not {sha256}"
        except (OSError, HTTPException) as error:
            if (getattr(error, "code", None) in [HTTPStatus.NOT_FOUND, HTTPStatus.GONE]
                    or isinstance(getattr(error, "reason", None), FileNotFoundError)):
                raise Gone(f"there is no {url}") from None
            problem = str(error)
    target.unlink(missing_ok=True)
    raise Failure(f"cannot fetch {url}: {problem}. Try again, or set {settings}")


@contextlib.contextmanager
def apt_state(*sources: str) -> Iterator[list[str]]:
    """Downloads the indexes for these lines of a sources.list; yields apt's options to use them."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "lists/partial").mkdir(parents=True)
        (work / "sources.list").write_text("\n".join(sources) + "\n")
        options = [f"-o{setting}" for setting in [
            f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}",
            f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=-",
            "APT::Sandbox::User=root", "Acquire::Retries=3", "Acquire::Languages=none"]]
        step.run("reading the index of Debian's archive",
                 ["apt-get", *options, "--error-on=any", "update"])
        yield options


@functools.cache
def backports(kind: str) -> list[Stanza]:
    """Returns the index of Debian's backports: packages for "deb", sources for "deb-src"."""
    with apt_state(f"{kind} {mirror()} {root.BACKPORTS} main") as options:
        index = subprocess.check_output(
            ["apt-get", *options, "indextargets", "--format", "$(FILENAME)"], text=True).split()
        text = subprocess.check_output(["/usr/lib/apt/apt-helper", "cat-file", *index], text=True)
    return [email.message_from_string(stanza) for stanza in text.split("\n\n") if stanza.strip()]


def newest_first(stanzas: list[Stanza]) -> list[Stanza]:
    """Sorts an index's entries by their Debian version."""

    def compare(a: Stanza, b: Stanza) -> int:
        """Orders the later version first."""
        older = subprocess.call(["dpkg", "--compare-versions", a["Version"], "gt", b["Version"]])
        return 1 if older else -1

    return sorted(stanzas, key=functools.cmp_to_key(compare))


def binary_file(package: Stanza) -> File:
    """Returns the .deb file of an entry in the index of packages."""
    return File(package["Filename"], package["SHA256"])


def source_file(source: Stanza, kind: str) -> File:
    """Returns the "orig" or the "debian" tarball of a source package."""
    rows = map(str.split, source["Checksums-Sha256"].strip().splitlines())
    return next(File(f"{source['Directory']}/{name}", sha256) for sha256, _, name in rows
                if f".{kind}.tar." in name and not name.endswith(".asc"))
