// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The kernel's interface: what bindgen makes of `abi.h`.

#![allow(dead_code, non_camel_case_types, non_upper_case_globals)]
#![allow(clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
