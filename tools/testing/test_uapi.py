# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The uapi headers compile alone, have no implicit padding, and are the same in 32 and 64 bits."""

import re

import pytest

from support.programs import host
from vm.cache import CHECKOUT

UAPI = CHECKOUT / "uapi"
STRICT = ["-Wall", "-Wextra", "-Werror", f"-I{UAPI}", "-fsyntax-only"]

pytestmark = pytest.mark.parametrize("header", sorted(path.name for path in UAPI.glob("rdma/*.h")))


def source(header):
    """Includes the header twice, so that a missing guard shows."""
    return f"#include <rdma/{header}>\n" * 2


@pytest.mark.parametrize("bits", ["-m32", "-m64"])
@pytest.mark.parametrize("compiler", ["gcc -xc -std=c11", "gcc -xc -std=gnu89",
                                      "g++ -xc++ -std=c++11", "clang-19 -xc"])
def test_compiles_alone_without_padding(header, compiler, bits):
    host(*compiler.split(), bits, "-Wpadded", *STRICT, "-", stdin=source(header))


def test_layout_is_the_same_in_32_and_64_bits(header):
    def layouts(bits):
        dump = host("clang-19", "-xc", bits, *STRICT, "-Xclang", "-fdump-record-layouts-complete",
                    "-", stdin=source(header)).stdout
        return [record.strip() for record in dump.split("*** Dumping AST Record Layout")
                if re.match(r"\s*0 \| (struct|union) cxi", record)]

    defined = re.findall(r"^(?:struct|union) cxi\w+ {", (UAPI / "rdma" / header).read_text(), re.M)
    assert len(layouts("-m64")) >= len(defined) > 0
    assert layouts("-m32") == layouts("-m64")
