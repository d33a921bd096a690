// SPDX-License-Identifier: GPL-2.0

//! The user ABI: the bindings that bindgen generates from `uapi/rdma/cxiverbs-abi.h`.

#![allow(
    clippy::indexing_slicing,
    dead_code,
    non_camel_case_types,
    non_upper_case_globals,
    unreachable_pub,
    unused_imports
)]

use kernel::ffi;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

include!(concat!(env!("CXIVERBS_GENERATED"), "/abi_generated.rs"));
