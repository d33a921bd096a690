// SPDX-License-Identifier: GPL-2.0

//! The kernel crate's bindings, and what bindgen makes of `helpers.c`.

#![allow(improper_ctypes, unreachable_pub, unused_imports)]

pub use kernel::bindings::*;
use kernel::ffi;

include!(concat!(env!("CXIVERBS_GENERATED"), "/os_generated.rs"));
