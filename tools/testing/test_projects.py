# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A user's own project, outside the checkout: its packages, its kernel, and the recipe for CI."""

import re
import textwrap

import pytest

from support.cxivm import FROM_A_HOST
from support.programs import host
from vm import cache, kernels
from vm.cache import CHECKOUT

PAGE = (CHECKOUT / "Documentation/testing-your-software.rst").read_text()
# It needs a package that the root lacks, both to build and to run.
CLIENT = r"""
#include <infiniband/verbs.h>
#include <jansson.h>

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    return json_dumpf(json_pack("{s:s}", "device", ibv_get_device_name(*devices)), stdout, 0);
}
"""


@pytest.mark.boots
def test_the_recipe_for_ci(tmp_path):
    recipe = re.search(r"^   #!/bin/sh\n(   .*\n)+", PAGE, re.MULTILINE)[0]
    (tmp_path / "ci.sh").write_text(textwrap.dedent(recipe))
    (tmp_path / "client.c").write_text(CLIENT)
    (tmp_path / "Makefile").write_text("LDLIBS = -libverbs -ljansson\nclient:\n")
    (tmp_path / "test.sh").write_text("#!/bin/sh\n./client\n")
    (tmp_path / "test.sh").chmod(0o755)
    roots = list(cache.directory().glob("root-*/"))
    result = host("env", "-u", "CXI_BUILD", f"CXIVERBS={CHECKOUT}", "sh", "ci.sh", cwd=tmp_path)
    assert {f'node{n}: {{"device": "cxi_0"}}' for n in range(2)} <= set(result.stdout.splitlines())
    assert (tmp_path / "logs/node1-console.log").stat().st_size
    assert list(cache.directory().glob("root-*/")) == roots


def test_packages_are_installed_once_and_only_where_asked_for():
    def look(*options):
        return host(*FROM_A_HOST, "exec", "--no-build", *options, "--",
                    "test", "-e", "/usr/include/jansson.h", check=False)

    assert look("--packages=libjansson-dev").returncode == 0
    again = look("--packages", " LibJansson-dev, make,\r")
    assert (again.returncode, again.stderr) == (0, "")
    assert look().returncode == 1


def test_an_unknown_package_is_named():
    result = host(*FROM_A_HOST, "exec", "--no-build", "--packages=make,no-such-package", "--",
                  "true", check=False)
    assert result.returncode == 1 and "has no package called no-such-package\n" in result.stderr


def test_what_a_users_kernel_lacks_is_named(tmp_path):
    config = (kernels.get("stock").tree / ".config").read_text()
    (tmp_path / ".config").write_text(re.sub(r"CONFIG_(VIRTIO_FS|RUST)=.\n", "", config))
    result = host(*FROM_A_HOST, "run", f"--kernel={tmp_path}", "--", "true", check=False)
    assert result.returncode == 1 and "lacks CONFIG_RUST=y, CONFIG_VIRTIO_FS. " in result.stderr


@pytest.mark.boots("debug")
def test_a_users_kernel_boots():
    result = host(CHECKOUT / "tools/cxivm", "run", f"--kernel={kernels.get('debug').tree}", "--",
                  "sh", "-c", "uname -r; ibv_devinfo")
    assert result.stdout.startswith(kernels.get("debug").release) and "PORT_ACTIVE" in result.stdout
