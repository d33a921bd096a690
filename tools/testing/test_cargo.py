# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The Rust tests of the model, of src/proto and of cxictl. Ignored ones belong to the soak."""

import json
import re
from pathlib import Path

import pytest

from support.programs import host
from vm.cache import CHECKOUT

TOOLS = CHECKOUT / "tools"
CARGO_TEST = ["cargo", "test", "--locked", "--workspace"]


def listed(program, *flags):
    lines = host(program, "--list", "--format=terse", *flags).stdout.splitlines()
    return [line.removesuffix(": test") for line in lines]


def rust_tests():
    built = host(*CARGO_TEST, "--no-run", "--message-format=json-render-diagnostics", cwd=TOOLS)
    for message in map(json.loads, built.stdout.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            program, crate = message["executable"], Path(message["manifest_path"]).parent
            ignored = listed(program, "--ignored")
            for name in listed(program):
                yield pytest.param(program, crate, name, id=f"{message['target']['name']}/{name}",
                                   marks=[pytest.mark.soak] * (name in ignored))


# Cargo reports its programs in any order, and every worker must collect the same.
@pytest.mark.parametrize("program, crate, name", sorted(rust_tests(), key=lambda test: test.id))
def test_rust(program, crate, name):
    assert " 1 passed;" in host(program, "--include-ignored", "--exact", name, cwd=crate).stdout


def test_examples_in_comments():
    output = host(*CARGO_TEST, "--doc", cwd=TOOLS).stdout
    results = re.findall(r"^test (\S+) - .* \.\.\. (\w+)$", output, re.MULTILINE)
    assert ("sim/src/lib.rs", "ok") in results and {result for _, result in results} == {"ok"}
