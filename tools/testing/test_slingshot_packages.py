# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""How --slingshot fetches and installs its packages, against a mirror on this host."""

import functools
import hashlib
import http.server
import json
import shutil
import subprocess
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest

from support.cxivm import CXIVM
from support.programs import host
from vm import cache, slingshot

LIBCXI = next(iter(slingshot.PACKAGES))


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append(self.path)

    def log_error(self, *_):
        pass


class Mirror(http.server.ThreadingHTTPServer):
    """Serves the packages from `directory`, to a cxivm whose cache has all but those."""

    def __init__(self, top, empty_cache):
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=top))
        self.requests, self.directory, self.cache = [], top / "linux-64", empty_cache
        self.directory.mkdir()
        packages = [slingshot.download(*pin) for pin in slingshot.PACKAGES.items()]
        for package in packages:
            shutil.copy(package, self.directory)
        for entry in set(cache.directory().iterdir()) - {package.parent for package in packages}:
            if entry.is_dir() and not entry.name.startswith(("slingshot-", "build-")):
                (empty_cache / entry.name).symlink_to(entry)
        (empty_cache / cache.build_directory().name).mkdir()

    def exec(self, *words, url=None):
        url = url or f"http://127.0.0.1:{self.server_port}/"
        # cxivm installs a launcher of its cache's QEMU, which must not replace the real one.
        return host("bwrap", "--dev-bind", "/", "/", "--tmpfs", "/usr/local/bin",
                    "env", f"CXIVM_CACHE={self.cache}", "no_proxy=127.0.0.1",
                    f"{slingshot.MIRROR_VARIABLE}={url}", CXIVM, "exec", "--no-build", *words,
                    check=False)

    def refusal(self, url=None):
        result = self.exec("--slingshot", "--", "echo", "ran", url=url)
        assert (result.returncode, result.stdout) == (1, "") and "Traceback" not in result.stderr
        return result.stderr


@pytest.fixture
def mirror(tmp_path):
    with tempfile.TemporaryDirectory(dir=cache.build_directory()) as empty, \
            Mirror(tmp_path, Path(empty)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_packages_are_fetched_once_and_only_when_asked_for(mirror):
    assert mirror.exec("--", "sh", "-c", "! command -v cxi_stat").returncode == 0
    assert mirror.requests == []
    for _ in range(2):
        result = mirror.exec("--slingshot", "--", "sh", "-c", "cxi_service -V; fi_info --version")
        assert "libfabric: 2.3.1" in result.stdout and "cxi_service version" in result.stdout
        assert sorted(mirror.requests) == sorted(f"/linux-64/{name}" for name in slingshot.PACKAGES)
    assert result.stderr == ""


def test_a_package_with_another_hash_is_refused_and_not_kept(mirror):
    package = mirror.directory / LIBCXI
    good = package.read_bytes()
    package.write_bytes(good + b"\0")
    assert f"{LIBCXI}: its SHA-256 is not {slingshot.PACKAGES[LIBCXI]}" in mirror.refusal()
    assert not [*mirror.cache.glob(f"*/{LIBCXI}"), *mirror.cache.glob("slingshot-*/prefix")]
    package.write_bytes(good)
    assert mirror.exec("--slingshot", "--", "cxi_stat", "-V").returncode == 0


def test_a_mirror_that_fails_is_named_with_what_to_do(mirror):
    (mirror.directory / LIBCXI).unlink()
    assert f"{LIBCXI}. Set {slingshot.MIRROR_VARIABLE}" in mirror.refusal()
    assert "'nonsense', which is not a URL" in mirror.refusal("nonsense")
    mirror.shutdown()
    mirror.server_close()
    said = mirror.refusal()
    assert "cannot fetch http://127.0.0.1" in said and slingshot.MIRROR_VARIABLE in said


@pytest.mark.parametrize("name", slingshot.PACKAGES)
def test_no_byte_of_a_package_is_changed(name):
    with zipfile.ZipFile(slingshot.download(name, slingshot.PACKAGES[name])) as package:
        listing = subprocess.check_output(
            ["tar", "--zstd", "-xO", "info/paths.json"],
            input=package.read(f"info-{Path(name).stem}.tar.zst"))
    prefix = Path(slingshot.variables()["CXI_SLINGSHOT"])
    hashes = {file["_path"]: file["sha256"] for file in json.loads(listing)["paths"]
              if file["path_type"] == "hardlink"}
    assert hashes and hashes == {
        path: hashlib.sha256((prefix / path).read_bytes()).hexdigest() for path in hashes}


def test_a_program_builds_against_the_libraries(tmp_path):
    (tmp_path / "version.c").write_text("""
        #include <stdio.h>
        #include <rdma/fabric.h>
        int cxil_is_copy_on_fork(void);
        int main(void) { printf("%x %d", fi_version(), cxil_is_copy_on_fork != 0); }""")
    result = host(CXIVM, "exec", "--no-build", "--slingshot", "--", "sh", "-ec",
                  "gcc version.c -lfabric -lcxi; ./a.out", cwd=tmp_path)
    assert result.stdout == "20003 1" and "warning" not in result.stderr
    assert "no version information" not in result.stderr
