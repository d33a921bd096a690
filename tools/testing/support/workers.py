# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Which tests may run side by side, when pytest-xdist runs a tier in two workers.

Guests that exchange traffic poll, so two such clusters would only slow each other. One worker
therefore starts with all the shared clusters whose tests are mostly traffic. The other starts on
the rest: compilers, guests that boot, and clusters that mostly wait for their subnet manager or
compute in the debug kernel.
"""

import collections
import fcntl
import functools
from collections.abc import Generator
from typing import TextIO

import pytest

from vm import build
from vm.child import Child

from .cxivm import CXIVM
from .fixtures import options_of
from .selection import kernel_of


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """A worker has a /tmp of its own, without the directory that the controller made for it."""
    if is_worker(config):
        config.option.basetemp = None


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Starts to build the guests' parts, whose last steps use one core, while workers collect.

    If that fails, the first test that needs a part builds it again and reports why.
    """
    config = session.config
    if config.getoption("tx") and not is_worker(config) and config.getoption("tier") == "stock":
        builder = Child([CXIVM, "build"], build.output("build.log"))
        config.add_cleanup(functools.partial(builder.stop, grace=5))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Names the groups of tests that go to one worker. The largest is the first to start."""
    if not is_worker(config):
        return
    users = collections.Counter(map(options_of, items))
    for item in items:
        options = options_of(item)
        if not kernel_of(item, options) and config.getoption("tier") == "stock":
            # These have work for a core while the guests' parts are being built.
            group = "host"
        elif options and options.kernel == "debug" and not options.iommu:
            # One of these links a kernel. As a group of its own it would run last, and alone.
            group = "debug"
        elif not options:
            group = item.path.stem.removeprefix("test_")
        elif users[options] == 1:
            group = "unshared"
        elif options.sm or options.kernel == "debug":
            group = f"cluster{list(users).index(options)}"
        else:
            group = "polling"
        item.add_marker(pytest.mark.xdist_group(group))


def is_alone(item: pytest.Item | None) -> bool:
    return bool(item and item.get_closest_marker("alone"))


@functools.cache
def lock(name: str) -> TextIO:
    return open(build.output(f"{name}.lock"), "w")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item,
                            nextitem: pytest.Item | None) -> Generator[None, object, object]:
    """Has the other worker pause between two of its tests, for those that are marked `alone`."""
    if not is_worker(item.config):
        return (yield)
    running, turn = lock("running-test"), lock("next-test")
    # Whoever waits holds `turn`, so that the other cannot start test after test.
    fcntl.flock(turn, fcntl.LOCK_EX)
    fcntl.flock(running, fcntl.LOCK_EX if is_alone(item) else fcntl.LOCK_SH)
    if not is_alone(item):
        fcntl.flock(turn, fcntl.LOCK_UN)
    try:
        return (yield)
    finally:
        if not (is_alone(item) and is_alone(nextitem)):
            fcntl.flock(running, fcntl.LOCK_UN)
            fcntl.flock(turn, fcntl.LOCK_UN)
