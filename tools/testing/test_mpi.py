# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""One-sided MPI, OpenSHMEM and MPI-IO with the guests' defaults, on one NIC and on two."""

import pytest

from support.mpi import built


@pytest.mark.parametrize("program, compiler, launcher, count", [
    ("passive", "mpicc", "mpirun", 100), ("fence", "oshcc", "oshrun", 40),
    ("file", "mpicc", "mpirun", 40)], ids=["one_sided", "openshmem", "io"])
@pytest.mark.parametrize("nics", [
    1, pytest.param(2, marks=[pytest.mark.soak, pytest.mark.cluster(nics=2)])])
def test_program(pair, nics, program, compiler, launcher, count):
    path = built(pair, program, compiler)
    result = pair[0].run(f"cd {pair.shared}; {launcher} -n 2 {path}", 200)
    assert (result.stdout, result.stderr) == (f"{count}\n", "")
