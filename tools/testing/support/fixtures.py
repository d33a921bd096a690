# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The fixtures that give a test its guests, and the check that follows each such test."""

import dataclasses
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from vm.node import Node
from vm.options import Options

from .pool import Pool, SharedCluster

# A lone node has two CPUs, for the two ends of a loopback.
SHAPES = {
    "node": Options(cpus=2),
    "debug_node": Options(cpus=2, kernel="debug"),
    "pair": Options(nodes=2),
    "debug_pair": Options(nodes=2, kernel="debug"),
    "fabric": Options(nodes=4, sm=True),
    "cluster": Options(),
}
# For a test that on the debug kernel only the soak has time for.
on_each_kernel = pytest.mark.parametrize("kernel", [
    "stock", pytest.param("debug", marks=[pytest.mark.soak, pytest.mark.cluster(kernel="debug")])])


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--iommu", action="store_true", help="boot every guest with an IOMMU")
    parser.addoption("--kernel", help="boot only this kernel, named as for cxivm")
    parser.addoption("--debug-kernel", dest="kernel", action="store_const", const="debug",
                     help="boot only the debug kernel")


def asked_for(item: pytest.Item) -> Options | None:
    """Returns the cluster that a test needs, if it needs one."""
    names = getattr(item, "fixturenames", [])
    shape = next((options for name, options in SHAPES.items() if name in names), None)
    changes: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("cluster"))):
        changes |= marker.kwargs
    return shape and dataclasses.replace(shape, **changes)


def options_of(item: pytest.Item) -> Options | None:
    """Returns the cluster that a test gets, which the runner's options may change."""
    changes: dict[str, Any] = {}
    if item.config.getoption("iommu"):
        changes["iommu"] = True
    if kernel := item.config.getoption("kernel"):
        changes["kernel"] = kernel
    options = asked_for(item)
    return options and dataclasses.replace(options, **changes)


@pytest.fixture(scope="session")
def pool() -> Iterator[Pool]:
    clusters = Pool()
    yield clusters
    clusters.close()


@pytest.fixture
def cluster(request: pytest.FixtureRequest, pool: Pool) -> SharedCluster:
    """The test's cluster: that of its other fixture, or else the one that its marker describes."""
    options = options_of(request.node)
    assert options
    return pool.get(options)


@pytest.fixture
def node(cluster: SharedCluster) -> Node:
    return cluster[0]


@pytest.fixture
def debug_node(cluster: SharedCluster) -> Node:
    return cluster[0]


@pytest.fixture
def pair(cluster: SharedCluster) -> SharedCluster:
    return cluster


@pytest.fixture
def debug_pair(cluster: SharedCluster) -> SharedCluster:
    return cluster


@pytest.fixture
def fabric(cluster: SharedCluster) -> SharedCluster:
    return cluster


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails a test that left trouble in a kernel's log, or during which a guest died."""
    used = getattr(item, "funcargs", {}).get("cluster")
    try:
        yield
    finally:
        expected = [pattern for mark in item.iter_markers("kernel_log") for pattern in mark.args]
        if used and (troubles := used.troubles(expected)):
            pytest.fail("\n".join(troubles), pytrace=False)
