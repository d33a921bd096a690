// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of the RDMA core's headers and of `helpers.c`.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::indexing_slicing,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::{
    device, module, scatterlist, sg_append_table, sg_table, vm_area_struct,
};
use kernel::ffi;

include!(concat!(env!("CXIVERBS_GENERATED"), "/rdma_generated.rs"));
