# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The driver as an external module, and inside a kernel's tree as a module and built in."""

import shutil

import pytest

from support.programs import client_server, host
from vm import build, cache, kernels, step
from vm.cache import CHECKOUT
from vm.kernels import own
from vm.kernels.kernel import IMAGE

VARIANT = build.output("in-tree")
COMPLETE = {"RUST": "y", "INFINIBAND": "m", "INFINIBAND_USER_ACCESS": "m", "PCI_MSI": "y",
            "MODULES": "y"}


@pytest.mark.parametrize("version, unset, message", [
    ("6.12.48", None, "is Linux 6.12.48, and this driver is for Linux 7.3"),
    ("7.30.0", None, "is Linux 7.30.0"),
    ("7.3.1", "RUST", "lacks Rust: CONFIG_RUST is not set"),
    ("7.3.1", "INFINIBAND", "lacks RDMA: CONFIG_INFINIBAND is not set"),
    ("7.3.0-rc1", None, "lacks Rust's metadata"),
    (None, None, "is not a kernel tree"),
])
def test_an_unfit_tree_is_refused_plainly(tmp_path, version, unset, message):
    if version:
        (tmp_path / "Makefile").write_text(f"kernelversion:\n\t@echo {version}\n")
    (tmp_path / ".config").write_text(
        "".join(f"CONFIG_{name}={value}\n" for name, value in COMPLETE.items() if name != unset))
    result = host("make", f"KDIR={tmp_path}", check=False)
    assert result.returncode and message in result.stderr


def test_external_module(tmp_path):
    """It starts from the crate that the guests' build compiled, whose warnings are for clippy."""
    build.module("stock")
    shutil.copytree(build.output("module-stock"), tmp_path, symlinks=True, dirs_exist_ok=True)
    for linked in tmp_path.glob("cxiverbs.*"):
        linked.unlink()
    result = host("make", f"KDIR={kernels.get('stock').tree}", f"MO={tmp_path}",
                  *build.MODULE_FLAGS)
    assert "warning" not in result.stderr
    assert "pci:v00001AF4d000010FC" in host("modinfo", "-Falias", tmp_path / "cxiverbs.ko").stdout


def build_in_tree(choice, targets):
    """Builds in layers over the debug kernel's trees, so that only the driver is compiled."""
    source, kernel = own.patched_source(), kernels.get("debug")
    tree, make = kernel.tree, " ".join(["make -s", *kernel.make_flags, own.NO_WARNINGS])
    layers = VARIANT / cache.digest([str(tree), choice])
    mounts = ""
    for lower in [source, tree]:
        upper, work = layers / lower.name, layers / f"{lower.name}.work"
        upper.mkdir(parents=True, exist_ok=True)
        work.mkdir(exist_ok=True)
        mounts += (f"mount -t overlay layer {lower} "
                   f"-o userxattr,lowerdir={lower},upperdir={upper},workdir={work}\n")
    host("unshare", "--mount", "sh", "-ec", f"""{mounts}
        make -C {CHECKOUT} in-tree KDIR={source}
        cd {tree}
        {source}/scripts/config --set-val INFINIBAND_CXIVERBS {choice}
        {make} olddefconfig
        grep -qx CONFIG_INFINIBAND_CXIVERBS={choice} .config
        {make} {step.JOBS} {targets}
    """)
    return layers / tree.name


@pytest.mark.soak
@pytest.mark.boots("debug")
def test_module_in_a_kernel_tree():
    module = "drivers/infiniband/hw/cxiverbs/cxiverbs.ko"
    assert host("modinfo", "-Fintree", build_in_tree("m", module) / module).stdout == "Y\n"


@pytest.fixture
def built_in():
    shutil.copy(build_in_tree("y", "bzImage") / IMAGE, VARIANT)


@pytest.mark.cluster(load=False, image=VARIANT / "bzImage", append="kunit.enable=0")
def test_built_in(built_in, debug_node):
    assert "cxiverbs" not in debug_node.run("cxivm-port active; cat /proc/modules").stdout
    _, result = client_server(debug_node, debug_node, "ibv_rc_pingpong -c -n 100")
    assert "100 iters in" in result.stdout
