# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Which tests run, in what order and on which kernels, and the line that counts them."""

import pytest

from vm import kernel
from vm.cache import Failure

from .fixtures import options_of

outcomes: dict[str, str] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--soak", action="store_true", help="run the long tests, and only those")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Puts the host's tests first, and tests that can share a cluster together."""
    soak = config.getoption("soak")
    items[:] = [item for item in items if bool(item.get_closest_marker("soak")) == soak]
    for item in items if soak else []:
        item.add_marker(pytest.mark.timeout(0))

    def rank(item: pytest.Item) -> tuple[bool, bool, str]:
        options = options_of(item)
        return bool(options), bool(options and options.kernel == "debug"), repr(options)

    items.sort(key=rank)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Builds the kernels now, where that shows its progress and counts against no test's time."""
    flavours = {options.kernel for item in session.items if (options := options_of(item))}
    if any(item.get_closest_marker("fast_kernel") for item in session.items):
        flavours.add("fast")
    try:
        for flavour in [] if session.config.option.collectonly else sorted(flavours, reverse=True):
            kernel.ensure(flavour)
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
