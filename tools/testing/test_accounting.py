# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A process pays for what it takes, and cannot flood the kernel's log."""

import pytest

from support.device import logs_nothing
from support.programs import cases, run_case

PROGRAM = "cxi-test-accounting"


@pytest.mark.parametrize("case", [case for case in cases(PROGRAM) if case != "wide_psns"])
def test_accounting(node, case):
    run_case(node, PROGRAM, case)


def test_a_users_mistakes_are_not_logged(node):
    mistakes = [
        "bad_input_leaves_nothing", "reserved_fields_are_checked_and_read_zero",
        "missing_and_bad_attributes", "keys_of_another_pd_or_of_nothing", "an_overrun_is_an_event",
        "unknown_and_kernel_only_commands_fail", "a_wild_write_pointer_is_a_fatal_qp_event",
        "a_wild_write_pointer_is_an_srq_error", "an_object_in_use_is_busy_and_still_works",
    ]
    with logs_nothing(node):
        for case in mistakes:
            run_case(node, "cxi-test-verbs", case, user=1000)


@pytest.mark.kernel_log("psn overflow")
def test_the_cores_warnings_have_a_rate_limit(debug_node):
    run_case(debug_node, PROGRAM, "wide_psns", user=1000)
    warnings = debug_node.run(["dmesg"]).stdout.count("psn overflow")
    # Of 1,000, the limit passes 20 in five seconds.
    assert 0 < warnings <= 100
