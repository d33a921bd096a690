# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""HPE's own programs between two guests, and where --slingshot puts them."""

import itertools
import re

import pytest

from support.fabric import each, growth
from support.slingshot import result_rows, run_tools

pytestmark = pytest.mark.cluster(slingshot=True)

ITERATIONS, LIST = 3, 4
# The options of each tool that change what the device is asked to do.
OPTIONS = {
    "cxi_write_bw": ["--no-idc", "--no-hrp", "--unrestricted", "--bidirectional"],
    "cxi_write_lat": ["--no-idc", "--no-ll", "--unrestricted"],
    "cxi_read_bw": ["--unrestricted", "--bidirectional"],
    "cxi_read_lat": ["--no-ll", "--unrestricted"],
    "cxi_send_bw": ["--no-idc", "--rdzv", "--bidirectional"],
    "cxi_send_lat": ["--no-idc", "--no-ll", "--rdzv"],
    "cxi_atomic_bw": ["--no-idc", "--no-hrp", "--unrestricted", "--fetching", "--matching",
                      "--bidirectional"],
    "cxi_atomic_lat": ["--no-idc", "--no-ll", "--unrestricted", "--fetching", "--matching"],
}
INTEGERS = {f"{sign}INT{bits}": bits // 8 for sign in ["", "U"] for bits in [8, 16, 32, 64]}
SIZES = INTEGERS | {"FLOAT": 4, "DOUBLE": 8, "FLOAT_COMPLEX": 8, "DOUBLE_COMPLEX": 16,
                    "UINT128": 16}
# The types that the tools allow with each operation.
ORDERED = [*INTEGERS, "FLOAT", "DOUBLE"]
NUMBERS = [*ORDERED, "FLOAT_COMPLEX", "DOUBLE_COMPLEX"]
ATOMICS = {
    "CSWAP -C EQ": list(SIZES), "CSWAP -C NE": NUMBERS, "SUM": NUMBERS, "SWAP": NUMBERS,
    "MIN": ORDERED, "MAX": ORDERED,
    **{f"CSWAP -C {relation}": ORDERED for relation in ["LE", "LT", "GE", "GT"]},
    **dict.fromkeys(["LOR", "LAND", "LXOR", "BOR", "BAND", "BXOR", "AXOR"], list(INTEGERS)),
}


def command(tool, options=(), sizes="1:262144", list_size=LIST):
    words = [tool, f"-n {ITERATIONS}", *options]
    words.append(f"-l {list_size}" if tool.endswith("bw") else "--warmup 1 --latency-gap 0")
    return " ".join(words + [f"-s {sizes}"] * ("atomic" not in tool))


def option(text, name, otherwise=None):
    match = re.search(rf" {name} (\S+)", text)
    return match[1] if match else otherwise


def check_tools(pair, commands, user=0):
    """Each run must report each of its sizes in full, and that much must have crossed the link."""
    received, least = growth(pair, "rx_bytes"), 0
    for text, output in zip(commands, run_tools(*pair, commands, user), strict=True):
        if "atomic" in text:
            sizes = [SIZES[option(text, "-T", "UINT64")]]
        else:
            bounds = [int(bound) for bound in option(text, "-s").split(":")]
            sizes = [bounds[0] << n for n in range((bounds[-1] // bounds[0]).bit_length())]
        count = ITERATIONS * int(option(text, "-l", 1))
        assert [row[:2] for row in result_rows(output)] == [[size, count] for size in sizes], output
        least += count * sum(sizes)
    assert sum(received()) >= least


def test_the_software_comes_first_on_every_path(pair):
    script = "fi_info --version; cxi_write_bw -V; ldd /usr/bin/fi_info; echo $CXI_SLINGSHOT"
    for start in ["sh -ec", "rsh node1", "su user1001 -c"]:
        output = pair[0].run(f"{start} '{script}'").stdout
        assert "libfabric: 2.3.1" in output and "cxi_write_bw version" in output
        assert re.search(r"libfabric.so.1 => \S+/slingshot-", output)
        assert output.endswith("/prefix\n")
    assert pair[0].run("su -l user1000 -c 'fi_info --version'").stdout.startswith("fi_info: 2.3.1")


def test_it_hides_neither_the_guests_verbs_nor_their_mpi(pair):
    libraries = pair[0].run("ldd $(which fi_info ibv_devinfo ucx_info)").stdout
    theirs = re.findall(r"(?m)^\t(lib(?:ibverbs|rdmacm|uc[mpst]))\S* => (\S+)", libraries)
    assert len(set(theirs)) == 6 and all(path.startswith("/lib/") for _, path in theirs), theirs
    assert pair[0].run("readlink -f $(which mpirun mpicc)").stdout.count("/usr/bin/") == 2
    assert "PORT_ACTIVE" in pair[0].run("ibv_devinfo").stdout


def test_cxi_stat_shows_the_nic(pair):
    for node, lid in zip(pair, each(pair, "lid")):
        shown = dict(re.findall(r"(?m)^ *([\w /]+): (.*)", node.run("cxi_stat", user=1000).stdout))
        assert (shown["Device"], shown["Link state"]) == ("cxi0", "up")
        assert shown["NID"] == f"{lid} (0x{lid:05x})" and shown["PID granule"] == "256"


@pytest.mark.parametrize("tool", OPTIONS)
def test_each_option_of_a_tool(pair, tool):
    # Each size costs the tools several barriers over TCP. These span immediate data and the MTU.
    singly = [command(tool, [word], "128:4096") for word in OPTIONS[tool]]
    check_tools(pair, [command(tool), *singly, command(tool, OPTIONS[tool])])


def test_a_trigger_is_set_before_a_later_send_is_answered(pair):
    # With lists of one, the tool fails unless the device keeps that order between two queues.
    both_ways = command("cxi_send_bw", ["--rdzv", "--bidirectional"], "1:4096", list_size=1)
    check_tools(pair, [both_ways] * 2)


def test_long_lists_and_odd_sizes_as_a_user(pair):
    check_tools(pair, [
        *(f"cxi_{name}_bw -n {ITERATIONS} -l {length} -s {size} --buf-align 1"
          for name in ["write", "read", "send"] for length, size in [(1, 3000001), (1000, 193)]),
        command("cxi_atomic_bw", list_size=4096)], user=1000)


def test_each_atomic_operation_and_each_type(pair):
    unused, commands = set(SIZES), []
    for number, (operation, types) in enumerate(ATOMICS.items()):
        name = next((name for name in reversed(types) if name in unused), types[number % 8])
        unused.discard(name)
        commands.append(command(["cxi_atomic_bw", "cxi_atomic_lat"][number % 2],
                                [f"-A {operation} -T {name}", *["--fetching"] * (number % 3 == 0)]))
    assert not unused
    check_tools(pair, commands)


# The same cluster as in test_slingshot_operations.py.
@pytest.mark.cluster(nics=2, topology="fat-tree:leaves=4,spines=2,hosts=1")
def test_the_tools_cross_a_topology(pair):
    check_tools(pair, [command(tool) for tool in OPTIONS])


@pytest.mark.soak
@pytest.mark.parametrize("tool", OPTIONS)
def test_every_combination_of_a_tools_options(pair, tool):
    check_tools(pair, [command(tool, options, sizes="1:4194304", list_size=length)
                       for count in range(len(OPTIONS[tool]) + 1)
                       for options in itertools.combinations(OPTIONS[tool], count)
                       for length in ([1, 33] if tool.endswith("bw") else [1])])


@pytest.mark.soak
@pytest.mark.parametrize("operation", ATOMICS)
def test_an_atomic_operation_on_every_type(pair, operation):
    check_tools(pair, [command(tool, [f"-A {operation} -T {name}", idc, fetching])
                       for tool in ["cxi_atomic_bw", "cxi_atomic_lat"]
                       for name in ATOMICS[operation]
                       for idc in ["", "--no-idc"] for fetching in ["", "--fetching"]])
