# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The model's decoders under cargo-fuzz. The cargo suite runs the targets on seeded input."""

import re

import pytest

from support.programs import host
from vm import build, cache
from vm.cache import CHECKOUT

CARGO_FUZZ = "0.13.1"
SECONDS = 600


@pytest.mark.soak
@pytest.mark.timeout(3 * SECONDS)
@pytest.mark.parametrize("target", ["commands", "admin", "page_table", "mad", "packet", "topology",
                                    "portals", "tags"])
def test_fuzz(target):
    tool = cache.entry("cargo-fuzz", [CARGO_FUZZ], lambda path: host(
        "cargo", "install", "--locked", "--debug", "--root", path, f"cargo-fuzz@{CARGO_FUZZ}"))
    corpus = build.output("fuzz") / target
    corpus.mkdir(parents=True, exist_ok=True)
    # Debian's compiler has no sanitizers; the code under test reaches memory through vm-memory.
    log = host(tool / "bin/cargo-fuzz", "run", "--sanitizer=none", "--debug-assertions",
               "--release",
               target, corpus, "--", f"-max_total_time={SECONDS}", "-max_len=1024",
               "-len_control=0", "-timeout=60", cwd=CHECKOUT / "tools/sim").stderr
    done = re.search(r"^Done \d+ runs in (\d+) second", log, re.MULTILINE)
    print(target, done[0])
    assert int(done[1]) >= SECONDS
