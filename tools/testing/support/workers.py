# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Which tests may run side by side, when pytest-xdist runs a tier in two workers.

Guests that exchange traffic poll, so two such clusters would only slow each other. One worker
therefore has all the clusters that tests share. The other has the rest, which is mostly compilers
and guests that boot, suite by suite.
"""

import collections
import fcntl
from collections.abc import Generator

import pytest

from vm import build

from .fixtures import options_of


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """A worker has a /tmp of its own, without the directory that the controller made for it."""
    if is_worker(config):
        config.option.basetemp = None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Names the groups of tests that go to one worker."""
    if is_worker(config):
        users = collections.Counter(map(options_of, items))
        for item in items:
            options = options_of(item)
            group = "clusters" if options and users[options] > 1 else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group.removeprefix("test_")))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Has the other worker pause between two of its tests, for a test that is marked `alone`."""
    if not is_worker(item.config):
        return (yield)
    with open(build.output("running-test.lock"), "w") as running:
        # Whoever waits holds this second lock, so that the other cannot start test after test.
        with open(build.output("next-test.lock"), "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            alone = item.get_closest_marker("alone")
            fcntl.flock(running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        return (yield)
