// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim` for one host, which needs no MPI.

fn main() -> std::process::ExitCode {
    cxi_sim::program::main(None)
}
