# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The uapi headers: how they compile, where they come from, and that they keep what is released."""

import re

import pytest

from support import release
from support.programs import host
from vm.cache import CHECKOUT

UAPI = CHECKOUT / "uapi"
STRICT = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]

each_header = pytest.mark.parametrize("header", sorted(path.name for path in UAPI.glob("rdma/*.h")))


def source(header):
    """Includes the header twice, so that a missing guard shows."""
    return f"#include <rdma/{header}>\n" * 2


def layouts(header, bits="-m64", uapi=UAPI):
    """Returns each structure's lines in clang's dump: its name, its members, and its size."""
    dump = host("clang-19", "-xc", bits, *STRICT, f"-I{uapi}", "-Xclang",
                "-fdump-record-layouts-complete", "-", stdin=source(header)).stdout
    records = [record.replace(str(uapi), "").strip().splitlines()
               for record in dump.split("*** Dumping AST Record Layout")
               if re.match(r"\s*0 \| (struct|union) cxi", record)]
    return {lines[0]: lines[1:] for lines in records}


@each_header
@pytest.mark.parametrize("bits", ["-m32", "-m64"])
@pytest.mark.parametrize("compiler", ["gcc -xc -std=c11", "gcc -xc -std=gnu89",
                                      "g++ -xc++ -std=c++11", "clang-19 -xc"])
def test_compiles_alone_without_padding(header, compiler, bits):
    host(*compiler.split(), bits, "-Wpadded", *STRICT, f"-I{UAPI}", "-", stdin=source(header))


@each_header
def test_layout_is_the_same_in_32_and_64_bits(header):
    defined = re.findall(r"^(?:struct|union) cxi\w+ {", (UAPI / "rdma" / header).read_text(), re.M)
    assert len(layouts(header)) >= len(defined) > 0
    assert layouts(header, "-m32") == layouts(header, "-m64")


def test_the_hardware_header_is_what_the_source_declares():
    """After a change to src/proto: tools/docs/header >uapi/rdma/cxiverbs-hw.h"""
    assert host("tools/docs/header").stdout == (UAPI / "rdma/cxiverbs-hw.h").read_text()


@pytest.mark.parametrize("header", ["cxiverbs-abi.h", "cxiverbs-hw.h"])
def test_released_members_keep_their_name_type_and_offset(header):
    """A structure may grow at its end, and into its reserved bytes, so neither is compared."""
    def named(members):
        return [member for member in members if not re.search(r" reserved\d*$", member)]

    released, current = layouts(header, uapi=release.source() / "uapi"), layouts(header)
    assert released
    for name, (*members, _size) in released.items():
        assert members and set(named(members)) <= set(current[name])


@pytest.mark.parametrize("header", ["cxiverbs-abi.h", "cxiverbs-hw.h"])
def test_released_macros_and_enumerations_keep_their_values(header, tmp_path):
    def values(uapi):
        host("gcc", "-xc", f"-I{uapi}", "-o", tmp_path / "values", "-", stdin=program)
        return host(tmp_path / "values").stdout.splitlines()

    released = release.source() / "uapi"
    text = re.sub(r"/\*.*?\*/", "", (released / "rdma" / header).read_text(), flags=re.DOTALL)
    names = sorted(set(re.findall(r"\bCXI\w+", text)) - set(re.findall(r"#ifndef (\w+)", text)))
    shown = [*names, *(f"sizeof({name})" for name in names + re.findall(r"enum \w+", text))]
    prints = "".join(f'printf("{each} %lld\\n", (long long)({each}));\n' for each in shown)
    program = f"#include <stdio.h>\n{source(header)}int main(void) {{\n{prints}}}\n"
    assert len(values(released)) == len(shown) > 0
    assert values(UAPI) == values(released)
