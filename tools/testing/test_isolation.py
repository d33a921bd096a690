# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Keys, rings, limits and RU QPs. Each case creates its services and then drops its privileges."""

import pytest

from support.programs import cases, run_case


@pytest.mark.parametrize("case", cases("cxi-test-isolation"))
def test_isolation(node, case):
    run_case(node, "cxi-test-isolation", case, timeout=200)


@pytest.mark.parametrize("case", cases("cxi-test-ru"))
def test_ru(node, case):
    run_case(node, "cxi-test-ru", case)
