// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The RDMA layer as a crate of its own, against which its examples are compiled.

#[path = "../../../src/os"]
mod os {
    pub(crate) mod callback;
}
#[path = "../../../src/rdma/mod.rs"]
pub mod rdma;
