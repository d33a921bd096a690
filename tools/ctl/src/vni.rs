// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Lists of VNIs, as people type them: decimal or hexadecimal, with ranges, commas and spaces.

use std::fmt;
use std::num::IntErrorKind;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{bail, ensure, Result};

use crate::input::check_no_digit_groups;

/// A list of VNIs as ranges. Each VNI is in it once, in the order in which they were first named.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VniList(Vec<RangeInclusive<u16>>);

impl VniList {
    /// Makes a list of `vnis`, with consecutive ones joined into ranges and repeats dropped.
    pub fn new(vnis: impl IntoIterator<Item = u16>) -> Self {
        let mut seen = vec![false; 1 << u16::BITS];
        let mut ranges = Vec::<RangeInclusive<u16>>::new();
        for vni in vnis {
            if std::mem::replace(&mut seen[usize::from(vni)], true) {
                continue;
            }
            match ranges.last_mut() {
                Some(last) if last.end().checked_add(1) == Some(vni) => *last = *last.start()..=vni,
                _ => ranges.push(vni..=vni),
            }
        }
        Self(ranges)
    }

    /// Returns the VNIs as ranges of consecutive numbers.
    pub fn ranges(&self) -> &[RangeInclusive<u16>] {
        &self.0
    }

    /// Returns each VNI, in order.
    pub fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        self.0.iter().cloned().flatten()
    }

    /// Whether `vni` is one of them.
    pub fn contains(&self, vni: u16) -> bool {
        self.0.iter().any(|range| range.contains(&vni))
    }

    /// Returns the same VNIs in rising order.
    pub fn sorted(&self) -> Self {
        Self::new((0..=u16::MAX).filter(|&vni| self.contains(vni)))
    }
}

impl FromStr for VniList {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        check_no_digit_groups(text, 2)?;
        let spaced = text.replace('-', " - ");
        let mut ranges = Vec::new();
        for item in spaced.split(',') {
            let words: Vec<_> = item.split_whitespace().collect();
            ensure!(!words.is_empty(), "a VNI is missing");
            let mut rest = &words[..];
            while !rest.is_empty() {
                let (first, last);
                (first, last, rest) = match rest {
                    ["-", ..] | [_, "-"] | [_, "-", "-", ..] => {
                        bail!("a range needs a VNI at each end")
                    }
                    [first, "-", last, rest @ ..] => (parse_vni(first)?, parse_vni(last)?, rest),
                    _ => (parse_vni(rest[0])?, parse_vni(rest[0])?, &rest[1..]),
                };
                ensure!(first <= last, "the range {first}-{last} runs backwards");
                ranges.push(first..=last);
            }
        }
        Ok(Self::new(ranges.into_iter().flatten()))
    }
}

/// The value of `--vni`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VniChoice {
    /// One that no service has.
    Auto,
    List(VniList),
}

impl FromStr for VniChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_auto = |word: &str| word.trim().eq_ignore_ascii_case("auto");
        if is_auto(text) {
            return Ok(Self::Auto);
        }
        ensure!(!text.split([',', ' ']).any(is_auto), AUTO_STANDS_ALONE);
        text.parse().map(Self::List)
    }
}

/// The message for `auto` among other VNIs.
pub const AUTO_STANDS_ALONE: &str = "'auto' chooses the service's only VNI, so give no other";

/// Parses one VNI from 1 to 65535, in decimal or with `0x` in hexadecimal.
fn parse_vni(word: &str) -> Result<u16> {
    let (digits, radix) = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (word, 10),
    };
    match u16::from_str_radix(digits, radix).map_err(|error| error.kind().clone()) {
        Ok(0) | Err(IntErrorKind::PosOverflow) => bail!("VNI {word} is not from 1 to 65535"),
        Ok(vni) if !digits.starts_with('+') => Ok(vni),
        _ => bail!(
            "'{}' is not a VNI: write it as in 42, 0x2a or 42-45,50",
            word.escape_debug()
        ),
    }
}

impl fmt::Display for VniList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, range) in self.0.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, range.start())?;
            if range.end() != range.start() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepted() {
        for (typed, meant) in [
            ("42", "42"),
            ("042", "42"),
            (" 0x2a\r\n", "42"),
            ("0X2A", "42"),
            ("1-65535", "1-65535"),
            ("65535,1", "65535,1"),
            ("43,42", "43,42"),
            ("42, 43 ,44", "42-44"),
            ("42 50\t60\n70\u{a0}80", "42,50,60,70,80"),
            ("42 - 45 50 -0x33,7", "42-45,50-51,7"),
            ("44,42-46,42", "44,42-43,45-46"),
            ("10,100", "10,100"),
        ] {
            assert_eq!(
                typed.parse::<VniList>().unwrap().to_string(),
                meant,
                "{typed:?}"
            );
        }
    }

    #[test]
    fn refused() {
        for (typed, reason) in [
            ("", "missing"),
            ("42,", "missing"),
            ("42,,43", "missing"),
            ("0", "VNI 0 is not from 1 to 65535"),
            ("0-5", "VNI 0 is not"),
            ("65536", "VNI 65536 is not"),
            ("0x1002a", "VNI 0x1002a is not"),
            ("99999999999999999999999", "is not from"),
            ("-42", "each end"),
            ("42-", "each end"),
            ("42--45", "each end"),
            ("1-2-3", "each end"),
            ("45-42", "45-42 runs backwards"),
            ("2a", "'2a' is not a VNI"),
            ("0x", "not a VNI"),
            ("+42", "not a VNI"),
            ("0x+2a", "not a VNI"),
            ("42.0", "not a VNI"),
            ("42;43", "not a VNI"),
            ("42\u{2013}45", "not a VNI"),
            ("4,096", "write 4096"),
            ("4 096", "write 4096"),
            ("4,096\r", "write 4096"),
            ("4\u{a0}096", "write 4096"),
            ("7,1,024-2000", "write 1024"),
        ] {
            let error = typed.parse::<VniList>().unwrap_err().to_string();
            assert!(error.contains(reason), "{typed:?}: {error}");
        }
    }

    #[test]
    fn sorting_gives_one_form() {
        assert_eq!(
            "44,50,42-43"
                .parse::<VniList>()
                .unwrap()
                .sorted()
                .to_string(),
            "42-44,50"
        );
    }
}
