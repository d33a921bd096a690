# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The pinned releases of Linux and QEMU, and what takes their place once the archive drops them.

A release is a version and a file for each of its parts. Runs inside the root.
"""

import dataclasses
import json
import re
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import archive, cache, root
from .archive import File, Gone

SERIES = "7.3"
PINS = tomllib.loads((cache.DATA / "pins.toml").read_text())
SNAPSHOT_ADVICE = (f"Set CXIVM_MIRROR to a snapshot of Debian's archive as it was on "
                   f"{PINS['date']}, and run the command again")


@dataclasses.dataclass(frozen=True)
class Release:
    """A version of Linux or QEMU, and the file in Debian's archive for each of its parts."""

    version: str
    files: dict[str, File]


@dataclasses.dataclass(frozen=True)
class Fetched:
    """A release whose files have been downloaded."""

    version: str
    directory: Path  # has a file for each part, under the part's name


def pinned(name: str) -> Release:
    """Returns the release that pins.toml names."""
    parts = dict(PINS[name])
    return Release(parts.pop("version"), {part: File(*file) for part, file in parts.items()})


def in_series(version: str) -> bool:
    """Says whether a Debian version of Linux is of the series that the driver is written for."""
    return bool(re.match(rf"{re.escape(SERIES)}(\.\d+)?-", version))


def linux_sources() -> Iterator[Release]:
    """Yields the source releases of Linux SERIES in Debian's backports, newest first."""
    found = [source for source in archive.backports("deb-src")
             if source["Package"] == "linux" and in_series(source["Version"])]
    for source in archive.newest_first(found):
        yield Release(source["Version"],
                      {kind: archive.source_file(source, kind) for kind in ["orig", "debian"]})


def linux_binaries() -> Iterator[Release]:
    """Yields the builds of Linux SERIES whose packages are all in backports, newest first."""
    parts = list(pinned("linux").files)
    name = re.compile(rf"linux-({'|'.join(parts)})-[\d.]+\+deb\d+-amd64")
    releases: dict[str, dict[str, File]] = {}
    for package in archive.newest_first([package for package in archive.backports("deb") if
                                         name.fullmatch(package["Package"])
                                         and in_series(package["Version"])]):
        part = package["Package"].split("-")[1]
        releases.setdefault(package["Version"], {})[part] = archive.binary_file(package)
    for version, files in releases.items():
        if len(files) == len(parts):
            yield Release(version, {part: files[part] for part in parts})


def qemu_binaries() -> Iterator[Release]:
    """Yields the QEMU that backports has now."""
    parts = pinned("qemu").files
    found = archive.newest_first([package for package in archive.backports("deb")
                                  if package["Package"] in parts])
    newest = {package["Package"]: package for package in reversed(found)}
    if "qemu-system-x86" in newest:
        yield Release(newest["qemu-system-x86"]["Version"],
                      {part: archive.binary_file(package) for part, package in newest.items()})


def fetch(release: Release) -> Fetched:
    """Downloads a release's files, unless the cache has them."""

    def download(path: Path) -> None:
        """Downloads every file of the release into `path`."""
        for part, file in release.files.items():
            archive.download(file, path / part)

    inputs = [file.sha256 for file in release.files.values()]
    return Fetched(release.version, cache.entry("download", inputs, download))


def first_available(releases: Iterable[Release]) -> Release | None:
    """Downloads the first of `releases` that the archive still has, and returns it, or None."""
    for release in releases:
        try:
            fetch(release)
            return release
        except Gone:
            continue
    return None


def choose(name: str, title: str, others: Callable[[], Iterator[Release]]) -> Fetched:
    """Fetches the pinned release, or else the newest of the `others`, and keeps to that choice.

    Raises Gone if there is none.
    """
    def decide(path: Path) -> None:
        """Picks the release, and records the choice in the cache."""
        cache.say(f"fetching {title} {pin.version}")
        chosen = first_available([pin]) or first_available(others())
        if not chosen:
            shutil.rmtree(path)
            raise Gone(f"{root.BACKPORTS} no longer has {title} {pin.version}, or any release "
                       "that could take its place")
        (path / "release.json").write_text(json.dumps(dataclasses.asdict(chosen)))

    pin = pinned(name)
    choice = cache.entry(f"pin-{name}", [repr(pin)], decide)
    kept = json.loads((choice / "release.json").read_text())
    if kept["version"] != pin.version:
        cache.say_once(f"{root.BACKPORTS} no longer has {title} {pin.version}: "
                       f"using {kept['version']}, the newest that it has")
    return fetch(Release(kept["version"],
                         {part: File(*file) for part, file in kept["files"].items()}))
