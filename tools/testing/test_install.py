# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""`make install`, `make uninstall`, `make deb` and `cargo install`."""

import os
import shutil

import pytest

from support.programs import client_server, host
from support.waiting import eventually
from vm import build
from vm.cache import CHECKOUT

INSTALLED = [
    "**/udev/rules.d/61-cxiverbs.rules",
    "etc/libibverbs.d/*.driver", "lib/modules/7.3*/updates/cxiverbs.ko",
    *(f"opt/cxi/{name}" for name in [
        "bin/cxi-sim", "bin/cxictl", "include/infiniband/cxidv.h", "include/rdma/cxiverbs-abi.h",
        "include/rdma/cxiverbs-hw.h", "lib/libcxidv.so", "lib/**/lib*-rdmav34.so",
        "lib/pkgconfig/*cxidv.pc", "share/man/man1/cxi-sim.1", "share/man/man1/cxictl.1",
        "share/man/man3/cxidv_*.3", "share/bash-completion/completions/cxictl",
        "share/zsh/site-functions/_cxi-sim", "share/fish/vendor_completions.d/cxictl.fish"])]


def test_install_and_uninstall(tmp_path):
    foreign, earlier = tmp_path / "opt/cxi/bin/another", "lib/modules/other/updates/cxiverbs.ko"
    for path, text in [(foreign, ""), (tmp_path / earlier, ""),
                       (tmp_path / "opt/cxi/share/cxiverbs/installed-files", f"{earlier}\n")]:
        path.parent.mkdir(parents=True)
        path.write_text(text)
    # Without these variables it enters the root by itself, as it does on a host.
    host("env", "-u", "CXI_BUILD", "-u", "RDMA_CORE_SRC", f"HOME={tmp_path.parent}",
         "make", "install", f"DESTDIR=~/{tmp_path.name}", "PREFIX=/opt/cxi")
    assert [name for name in INSTALLED if not any(p.exists() for p in tmp_path.glob(name))] == []
    assert ".TH cxictl 1 " in (tmp_path / "opt/cxi/share/man/man1/cxictl.1").read_text()
    flags = host("env", f"PKG_CONFIG_PATH={tmp_path}/opt/cxi/lib/pkgconfig",
                 "pkg-config", "--libs", "libcxidv").stdout.split()
    assert {"-L/opt/cxi/lib", "-lcxidv"} <= set(flags)

    host("make", "uninstall", f"DESTDIR={tmp_path}", "PREFIX=/opt/cxi")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == [foreign]
    again = host("make", "uninstall", f"DESTDIR={tmp_path}", "PREFIX=/opt/cxi", check=False)
    assert again.returncode and "nothing is installed" in again.stderr


@pytest.mark.parametrize("prefix", ["", "opt", "/opt/a b"])
def test_a_bad_prefix_is_refused(tmp_path, prefix):
    result = host("make", "install", f"DESTDIR={tmp_path}", f"PREFIX={prefix}", check=False)
    assert result.returncode and "PREFIX must be" in result.stderr


@pytest.mark.cluster(load=False)
def test_packages_work_in_a_root_without_the_checkout(node, cluster):
    cluster.discard()
    host("make", "deb", f"OUT={cluster.shared}")
    provider = next(cluster.shared.glob("deb/cxiverbs-provider_*.deb"))
    libibverbs = host("dpkg-query", "-Wf", "${Version}", "libibverbs1").stdout
    assert f"libibverbs1 (= {libibverbs})" in host("dpkg-deb", "-f", provider, "Depends").stdout

    node.run(f"""
        cp -a /lib/modules/ /lib/stock; rm -r /lib/modules /lib/stock/*/updates
        mv /lib/stock /lib/modules
        # The package runs depmod, which would take a minute to read all of Debian's modules.
        cd /lib/modules/*; mv kernel all; mkdir -p kernel/drivers kernel/fs
        cp -r all/drivers/infiniband kernel/drivers; cp -r all/fs/configfs kernel/fs; rm all
        for hidden in /usr/local {CHECKOUT} {build.output("modules-stock")}; do
            mount -t tmpfs empty $hidden
        done
        rm /etc/libibverbs.d/cxi*
        cd /
        dpkg --install {cluster.shared}/deb/*.deb
        rmmod ib_umad
    """, timeout=300)
    # From here on it is as on any machine: udev finds the NIC, and systemd loads what it needs.
    node.start("exec unshare --pid --fork --mount-proc --cgroup env container=test "
               "/usr/lib/systemd/systemd --unit=sysinit.target")
    eventually("the modules are loaded", lambda: not node.run(
        "test -e /sys/module/ib_umad -a -e /sys/class/net/ib0 && udevadm settle",
        check=False).returncode)
    assert node.run("ls /sys/class/infiniband").stdout == "cxi_0\n"
    assert "ib0" in node.run("ls /sys/class/net").stdout.split()
    node.run("cxivm-port active; ibstat cxi_0")
    _, result = client_server(node, node, "cd /; cxictl run --vni 42 -- ibv_rc_pingpong -c -n 100")
    assert "100 iters in" in result.stdout
    node.run("cxi-sim --version; pkg-config --exists libcxidv; man -w cxidv_query_device")


def test_cargo_install_from_a_git_url(tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(CHECKOUT, repository, ignore=shutil.ignore_patterns(".git", "build", "target"))
    host("sh", "-ec", "git init -q; git add .; git -c user.name=test -c user.email= commit -qm all",
         cwd=repository)
    # The tests' own profile has compiled the dependencies already.
    host("cargo", "install", "--locked", "--debug", f"--git=file://{repository}", "cxi-sim",
         f"--root={tmp_path}", f"--target-dir={os.environ['CARGO_TARGET_DIR']}", cwd=tmp_path)
    assert host(tmp_path / "bin/cxi-sim", "--version").stdout.startswith("cxi-sim ")
