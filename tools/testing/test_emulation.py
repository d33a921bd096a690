# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""What an emulated CPU could miss of the model's writes. The C tests are in c/emulation."""

import pytest

from support.programs import cases, run_case

PROGRAM = "cxi-test-emulation"
ATOMICS = "fetch_and_add_loses_nothing_to_the_cpu"


@pytest.mark.parametrize("case", [case for case in cases(PROGRAM) if case != ATOMICS])
def test_executable_memory(node, case):
    run_case(node, PROGRAM, case, user=1000)


def test_atomics_are_global_with_one_cpu(pair):
    assert pair[0].run(["nproc"]).stdout == "1\n"
    run_case(pair[0], PROGRAM, ATOMICS, user=1000)
