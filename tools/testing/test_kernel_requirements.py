# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A kernel for another kind of machine is refused before anything is compiled."""

import pytest

from support.programs import host

FIT = ["RUST", "INFINIBAND", "INFINIBAND_USER_ACCESS", "PCI_MSI", "MODULES", "64BIT",
       "PAGE_SIZE_4KB", "INFINIBAND_ON_DEMAND_PAGING"]


@pytest.mark.parametrize("removed, added, message", [
    (None, None, None),
    ("PAGE_SIZE_4KB", "PAGE_SIZE_64KB", "lacks 4 KiB pages: CONFIG_PAGE_SIZE_4KB is not set"),
    ("64BIT", None, "lacks 64-bit addresses"),
    ("INFINIBAND_ON_DEMAND_PAGING", None, "lacks on-demand paging"),
    (None, "CPU_BIG_ENDIAN", "is big-endian"),
])
def test_the_machine_is_checked(tmp_path, removed, added, message):
    (tmp_path / "Makefile").write_text("kernelversion:\n\t@echo 7.3.1\n")
    (tmp_path / "rust").mkdir()
    (tmp_path / "rust/libkernel.rmeta").touch()
    (tmp_path / ".config").write_text(
        "".join(f"CONFIG_{name}=y\n" for name in {*FIT, added} - {removed, None}))
    result = host("tools/packaging/check-kernel", tmp_path, check=False)
    if message:
        assert result.returncode and message in result.stderr
    else:
        assert (result.returncode, result.stderr) == (0, "")
