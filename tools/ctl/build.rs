// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Generates the bindings of the uverbs ABI with the `bindgen` program, as the module's build does.

use std::{env, path::Path, process::Command};

const INPUT: &str = "src/abi.h";
const UAPI: &str = "../../uapi";

fn main() {
    println!("cargo::rerun-if-changed={INPUT}");
    println!("cargo::rerun-if-changed={UAPI}");
    println!("cargo::rerun-if-env-changed=BINDGEN");

    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new(env::var_os("BINDGEN").unwrap_or("bindgen".into()))
        .args([INPUT, "--output"])
        .arg(Path::new(&out_dir).join("abi.rs"))
        .args(["--rust-target", "1.85", "--no-doc-comments"])
        .args(["--no-prepend-enum-name", "--with-derive-default"])
        .args(["--allowlist-file", ".*/rdma/.*|.*abi.h", "--", "-I", UAPI])
        .status()
        .expect("cxictl's build needs the bindgen program");
    assert!(status.success(), "bindgen failed on {INPUT}");
}
