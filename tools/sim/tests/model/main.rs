// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The NIC, driven as a driver would drive it, through plain memory and a test clock.

mod admin;
mod bed;
mod congestion;
mod datagram;
mod events;
mod executable;
mod failures;
mod fuzz_tags;
mod fuzz_targets;
mod hosts;
mod isolation;
mod links;
mod lossy;
mod migration;
mod paging;
mod path_bits;
mod port;
mod portals;
mod recovery;
mod reference;
mod scheduling;
mod shared;
mod speed;
mod switches;
mod transfer;
mod transport;
mod vectors;
mod watch;
mod windows;
mod wire;

/// A small seeded random number generator (SplitMix64).
pub struct Random(pub u64);

impl Random {
    /// Returns 64 random bits.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Returns a random number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() % limit as u64) as usize
    }

    /// Returns one of `items`, at random.
    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// Returns `len` random bytes.
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.word() as u8).collect()
    }
}

/// The fuzz targets, on seeded input. Most bytes are zero, since the targets mix them into valid
/// input.
#[test]
fn the_fuzz_targets_pass_on_seeded_input() {
    assert!(!fuzz_tags::tags(&[0; 1024]).contains(&0));
    let mut random = Random(1);
    for target in [
        fuzz_targets::commands,
        fuzz_targets::admin,
        fuzz_targets::page_table,
        fuzz_targets::mad,
        fuzz_targets::packet,
        fuzz_targets::portals,
        |input: &[u8]| _ = fuzz_tags::tags(input),
    ] {
        for round in 0..250 {
            let density = 2 + round % 30;
            let input: Vec<u8> = (0..1024)
                .map(|_| {
                    if random.below(density) == 0 {
                        random.word() as u8
                    } else {
                        0
                    }
                })
                .collect();
            target(&input);
        }
    }
}
