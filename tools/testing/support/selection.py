# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Which tests run, in what order and on which kernels, and the line that counts them."""

import os

import pytest

from vm import build
from vm.cache import Failure
from vm.kernels import own
from vm.options import Options

from .fixtures import asked_for, options_of

outcomes: dict[str, str] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--soak", action="store_true", help="run the long tests, and only those")
    parser.addoption("--tier", choices=["host", "stock", "debug"],
                     help="run the tests that need no guest, no debug kernel, or that kernel")


def kernel_of(item: pytest.Item, options: Options | None) -> str | None:
    """Returns the kernel that a test boots, if it boots one."""
    if marker := item.get_closest_marker("boots"):
        return str(marker.args[0]) if marker.args else "stock"
    return options.kernel if options else None


def keep_tier(config: pytest.Config, items: list[pytest.Item]) -> None:
    tiers: dict[str, list[str | None]] = {
        "host": [None], "stock": [None, "stock"], "debug": ["debug"]}
    if tier := config.getoption("tier"):
        kept = [item for item in items if kernel_of(item, asked_for(item)) in tiers[tier]]
        # Whoever names only tests of the debug kernel wants them run.
        if kept or tier != "stock":
            config.hook.pytest_deselected(items=list(set(items) - set(kept)))
            items[:] = kept


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Puts the host's tests first, and tests that can share a cluster together."""
    soak = config.getoption("soak")
    items[:] = [item for item in items if bool(item.get_closest_marker("soak")) == soak]
    keep_tier(config, items)
    for item in items if soak else []:
        item.add_marker(pytest.mark.timeout(0))

    def rank(item: pytest.Item) -> tuple[bool, bool, str, bool]:
        options, alone = options_of(item), bool(item.get_closest_marker("alone"))
        return bool(options), bool(options and options.kernel == "debug"), repr(options), alone

    items.sort(key=rank)


def pytest_configure(config: pytest.Config) -> None:
    """On the debug kernel, only the soak uses storage."""
    if config.getoption("tier") == "debug" and not config.getoption("soak"):
        os.environ[own.IPOIB_ONLY] = "1"


def pytest_collection_finish(session: pytest.Session) -> None:
    """Builds the kernels now, where that shows its progress and counts against no test's time."""
    used = {kernel for item in session.items if (kernel := kernel_of(item, options_of(item)))}
    try:
        for kernel in [] if session.config.option.collectonly else sorted(used, reverse=True):
            build.guest(kernel)
    except Failure as failure:
        pytest.exit(str(failure), pytest.ExitCode.TESTS_FAILED)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        outcomes[report.nodeid] = report.outcome


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Counts each test once, as failed if its set-up or its teardown failed."""
    if outcomes.get(report.nodeid) != "failed" and (report.when == "call" or not report.passed):
        outcomes[report.nodeid] = report.outcome


def pytest_unconfigure() -> None:
    counted = list(outcomes.values())
    print(", ".join(f"{counted.count(name)} {name}" for name in ["passed", "failed", "skipped"]))
