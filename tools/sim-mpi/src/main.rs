// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! `cxi-sim` with MPI. `cxi-sim serve --hosts` runs it in its own place.

fn main() -> std::process::ExitCode {
    cxi_sim::program::main(Some(|| Ok(Box::new(cxi_sim_mpi::Mpi::start()?))))
}
