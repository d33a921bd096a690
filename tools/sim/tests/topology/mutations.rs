// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Files and shapes with random changes, which are either refused or give a consistent topology.

use cxi_sim::topology::Topology;
use fastrand::Rng;

use crate::{checks, SITE};

/// Returns `text` with a few runs of bytes replaced by one of `words` or by another part of it.
fn mutate(random: &mut Rng, text: &str, words: &[&str]) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..4));
        let new = match random.u8(..4) {
            0 => vec![random.u8(..)],
            1 => text
                .bytes()
                .skip(random.usize(..text.len()))
                .take(random.usize(..60))
                .collect(),
            _ => words[random.usize(..words.len())].into(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

#[test]
fn changed_files_never_panic() {
    let words = [
        "", "\"", "#", "\n", "\n#", "\r", "[", "]", "(", "=", "+", "0", "255", "é", "ffffffff",
        " w=3",
    ];
    let ibsim = "caguid=0xffffffffffffffff\nHca 2 \"a\"\n[2] \"s\"[1] e=4\n\n\
                 Hca 1 \"b\" # old lid 1\n\nSwitch 8 \"s\"\n[1] \"a\"[2]\n";
    let mut random = Rng::with_seed(1);
    for text in [SITE, ibsim] {
        let accepted = (0..1000)
            .filter(|_| checks::fuzz(&mutate(&mut random, text, &words)))
            .count();
        assert!((30..970).contains(&accepted), "{accepted}");
    }
}

#[test]
fn changed_shapes_never_panic() {
    let words = [
        "",
        ",",
        "x",
        "=",
        "0",
        "1",
        "20000",
        "99999999999999999999",
        "é",
        ",k=4",
    ];
    let mut random = Rng::with_seed(1);
    for (name, parameters) in [
        ("fat-tree", "2,2,2,pods=2,cores=2"),
        ("dragonfly", "2,2,1,links=2"),
        ("torus", "2x3x1,hosts=1"),
    ] {
        for _ in 0..500 {
            let parameters = mutate(&mut random, parameters, &words);
            match Topology::load(&format!("{name}:{}", String::from_utf8_lossy(&parameters))) {
                Ok(topology) if topology.nodes.len() < 100 => checks::check(&topology),
                _ => {}
            }
        }
    }
}
