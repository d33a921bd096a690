// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    cxi_sim_fuzz::fuzz_tags::tags(input);
});
