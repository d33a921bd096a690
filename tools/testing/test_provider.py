# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The provider: its encoder and parser, its manual, its build in rdma-core, and its examples."""

import os
import re
import shutil

import pytest

from support.programs import client_server, host
from vm import build, debian, rdma_core
from vm.cache import CHECKOUT

PROVIDER = CHECKOUT / "tools/provider"
EXAMPLES = ["cxidv_ru_pingpong", "cxidv_rma"]


def declared():
    return set(re.findall(r"\b(cxidv_\w+)\([^7)]", (PROVIDER / "cxidv.h").read_text()))


def test_encoder_and_variables():
    variables = [f"{name}={value}" for name, value in rdma_core.ensure().items()]
    out = host("make", "-s", "-C", PROVIDER, f"O={build.output('provider')}", *variables,
               "check").stdout
    for kind in ["le", "command", "event"]:
        vectors = CHECKOUT / f"tools/testing/data/{kind}-vectors.tsv"
        assert f"{vectors.name}: {len(vectors.read_text().splitlines()) - 1} rows match" in out
    assert re.search(r"^([1-9]\d*) of \1 settings hold$", out, re.MULTILINE)


def test_the_library_exports_what_the_header_declares():
    build.parts(["provider"])
    symbols = host("nm", "-D", "--defined-only", build.output("provider") / "libcxidv.so").stdout
    assert set(re.findall(r" T (\w+)@@CXIDV_1\.0", symbols)) == declared()


@pytest.mark.parametrize("compiler", ["gcc -xc -std=gnu99", "g++ -xc++ -std=c++11"])
def test_the_header_compiles_alone(compiler):
    host(*compiler.split(), "-Wall", "-Wextra", "-Wpadded", "-Werror", "-fsyntax-only",
         PROVIDER / "cxidv.h")


def test_every_call_has_a_manual_page():
    pages = sorted(PROVIDER.glob("man/*.[1-9]"))
    assert {page.stem for page in pages} == {*declared(), *EXAMPLES, "cxidv"}
    for page in pages:
        if alias := re.search(r"^\.so man\d/(.*)", page.read_text(), re.MULTILINE):
            assert page.stem in (page.parent / alias[1]).read_text()
        else:
            assert host("groff", "-man", "-ww", "-z", page).stderr == ""


def build_inside(tree, *programs):
    for _ in range(2):
        host(PROVIDER / "add-to-rdma-core", tree)
    host(*rdma_core.CMAKE, "-DCMAKE_BUILD_TYPE=Debug", "-DENABLE_RESOLVE_NEIGH=0", "-DIN_PLACE=1",
         "-S", tree, "-B", tree / "build")
    out = host("ninja", "-C", tree / "build", *EXAMPLES, *programs).stdout
    assert not re.search(r"providers/cxidv/.*warning", out)
    assert list(tree.glob("build/lib/libcxidv-rdmav*.so"))
    assert "Usage" in host(tree / "build/bin/cxidv_rma", "-h").stdout


def test_it_builds_inside_rdma_core(tmp_path):
    shutil.copytree(os.environ["RDMA_CORE_SRC"], tmp_path / "tree", symlinks=True)
    build_inside(tmp_path / "tree")


@pytest.mark.parametrize("version, usable", [("9.0", False), ("44.3", False), ("45.0", True),
                                             ("100.0", True)])
def test_the_version_of_rdma_core_is_checked(tmp_path, version, usable):
    (tmp_path / "CMakeLists.txt").write_text(f'set(PACKAGE_VERSION "{version}")\n')
    result = host(PROVIDER / "check-rdma-core", tmp_path, check=False)
    assert (result.returncode == 0) == usable


def test_neither_build_starts_on_an_old_rdma_core(tmp_path):
    (tmp_path / "providers/efa").mkdir(parents=True)
    (tmp_path / "providers/efa/CMakeLists.txt").touch()
    (tmp_path / "CMakeLists.txt").write_text('set(PACKAGE_VERSION "44.0")\n')
    for command in [[PROVIDER / "add-to-rdma-core", tmp_path],
                    ["make", "-C", PROVIDER, f"O={tmp_path}/out", f"RDMA_CORE_SRC={tmp_path}",
                     f"RDMA_CORE_BUILD={os.environ['RDMA_CORE_BUILD']}"]]:
        result = host(*command, check=False)
        assert result.returncode and "rdma-core 44; the provider needs 45 or later" in result.stderr
    assert not (tmp_path / "out").exists() and not (tmp_path / "providers/cxidv").exists()


@pytest.mark.soak
def test_it_works_with_the_newest_rdma_core(node, cluster):
    tree = cluster.shared / "rdma-core"
    if given := os.environ.get("CXI_TEST_RDMA_CORE"):
        shutil.copytree(CHECKOUT / given, tree, symlinks=True)
    else:
        debian.unpack_source("rdma-core", "sid", tree)
    build_inside(tree, "ibv_rc_pingpong")
    # Outside the tree, where warnings are errors.
    host("make", "-s", "-C", PROVIDER, f"O={tree}/outside", f"RDMA_CORE_SRC={tree}",
         f"RDMA_CORE_BUILD={tree}/build", f"LDFLAGS=-L{tree}/build/lib")

    programs = tree / "build/bin"
    assert f"{tree}/build/lib/libibverbs.so" in host("ldd", programs / "ibv_rc_pingpong").stdout
    for options in ["-c", "-c -e", "-c -N"]:
        _, client = client_server(node, node, f"{programs}/ibv_rc_pingpong -n 50 {options}")
        assert "50 iters in" in client.stdout
    for example in EXAMPLES:
        for result in client_server(node, node, f"{programs}/{example} -s 70001 -n 20"):
            assert "all data correct" in result.stdout


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_between_two_guests(pair, example):
    for result in client_server(*pair, f"{example} -s 70001 -n 20", user=1000):
        assert "all data correct" in result.stdout


def test_a_malformed_variable_stops_a_stock_program(node):
    result = node.run("SLINGSHOT_VNIS=42,x ibv_devinfo", check=False)
    assert result.returncode and 'SLINGSHOT_VNIS="42,x" is not a list of VNIs' in result.stderr
