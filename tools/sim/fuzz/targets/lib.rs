// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The fuzz targets are shared with the model's tests, which run them on seeded input.

#[path = "../../tests/model/bed/mod.rs"]
pub mod bed;
#[path = "../../tests/model/fuzz_tags.rs"]
pub mod fuzz_tags;
#[path = "../../tests/model/fuzz_targets.rs"]
pub mod fuzz_targets;
#[path = "../../tests/topology/checks.rs"]
pub mod topology;
