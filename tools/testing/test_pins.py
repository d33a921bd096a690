# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What the build does when Debian's archive has dropped a pinned package."""

import http.server
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from support.programs import host
from vm import archive, cache, kernels, pins

BINARIES = r"/linux-(base|binary|headers|modules)-"


class Mirror(http.server.BaseHTTPRequestHandler):
    """The archive, less the files that are `gone`, and with another text in those `altered`."""

    gone = altered = "^$"

    def do_GET(self):
        if re.search(self.gone, self.path):
            self.send_error(404)
            return
        self.send_response(200 if re.search(self.altered, self.path) else 302)
        self.send_header("Location", archive.mirror() + self.path)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def cxivm(tmp_path):
    """The command of a copy of the checkout, with a cache of its own and the mirror."""
    shutil.copytree(cache.CHECKOUT / "tools/vm", tmp_path / "tools/vm")
    shutil.copy(cache.CHECKOUT / "tools/cxivm", tmp_path / "tools")
    kernels.get("stock")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server, \
            tempfile.TemporaryDirectory(dir=cache.build_directory()) as empty:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # What is slow to make is borrowed. No binary package is, unless a test asks.
        for entry in cache.directory().iterdir():
            if entry.is_dir() and (re.match(r"linux-(?!patched)|kernel-stock|rdma-core", entry.name)
                                   or (entry / "orig").exists()):
                Path(empty, entry.name).symlink_to(entry)
        yield ["env", f"CXIVM_CACHE={empty}", "no_proxy=127.0.0.1",
               f"CXIVM_MIRROR=http://127.0.0.1:{server.server_port}", tmp_path / "tools/cxivm"]
        server.shutdown()


def test_the_newest_kernel_replaces_a_pinned_one(cxivm, tmp_path):
    file, old = tmp_path / "tools/vm/data/pins.toml", f"{pins.SERIES}.0"
    pinned = pins.pinned("linux").version.partition("-")[0]
    text = file.read_text().replace(pinned, old, 1 + 2 * len(pins.pinned("linux").files))
    file.write_text(re.sub(r'"[0-9a-f]{64}"', f'"{"0" * 64}"', text,
                           count=len(pins.pinned("linux").files)))
    for _ in range(2):
        result = host(*cxivm, "kernel")
        assert re.search(rf"no longer has Linux {old}-\S+: using {pins.SERIES}\S+, the newest",
                         result.stderr)
        assert Path(result.stdout.strip(), "rust/libkernel.rmeta").exists()


def test_the_pinned_source_is_built_when_every_binary_is_gone(cxivm, monkeypatch):
    monkeypatch.setattr(Mirror, "gone", BINARIES)
    said = ""
    with subprocess.Popen([*cxivm, "kernel"], stderr=subprocess.PIPE, text=True) as process:
        while "building the fast kernel" not in said and (line := process.stderr.readline()):
            said += line
        process.terminate()
    assert re.search(r"no longer has Linux .*: using the fast kernel, which is built from source"
                     r"(.*\n)+cxivm: building the fast kernel", said), said


def test_without_any_qemu_the_user_is_told_what_to_do(cxivm, monkeypatch):
    monkeypatch.setattr(Mirror, "gone", "/qemu-system-")
    result = host(*cxivm, "run", "--", "true", check=False)
    assert result.returncode == 1 and "no longer has QEMU" in result.stderr
    assert pins.SNAPSHOT_ADVICE in result.stderr


def test_a_file_with_another_hash_is_refused(cxivm, monkeypatch):
    monkeypatch.setattr(Mirror, "altered", BINARIES)
    result = host(*cxivm, "kernel", check=False)
    assert result.returncode == 1 and "its SHA-256 is not" in result.stderr
