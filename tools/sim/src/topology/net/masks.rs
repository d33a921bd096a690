// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The widths and speeds that a file allows a port, and those that a cable gets from its two ends.

use super::syntax::{parse_option, PortLine};
use crate::topology::{Speed, Width};

/// The speeds that the option `s` sets. Its bits are those of [`Speed`].
const BASE_SPEEDS: u16 = Speed::Sdr as u16 | Speed::Ddr as u16 | Speed::Qdr as u16;

/// A set of widths or of speeds.
#[derive(Clone, Copy)]
struct Mask {
    /// The values of its members, combined.
    bits: u16,
    /// Whether the port's own line gives it. Otherwise it is a default.
    stated: bool,
}

impl Mask {
    /// Returns a set that a port's line gives.
    fn stated(bits: u16) -> Self {
        Self { bits, stated: true }
    }

    /// Returns the best of `all` that is in both sets; `all` has the best last. If the sets have
    /// nothing in common, a stated one overrides a default, and otherwise the worse one decides.
    fn agree<T: Copy>(self, other: Self, all: &[T], bit: fn(T) -> u16) -> T {
        let best = |bits: u16| all.iter().rposition(|&value| bits & bit(value) != 0);
        let fallback = match (self.stated, other.stated) {
            (true, false) => best(self.bits),
            (false, true) => best(other.bits),
            _ => best(self.bits).min(best(other.bits)),
        };
        all[best(self.bits & other.bits).or(fallback).unwrap_or(0)]
    }
}

/// The widths and speeds that a port allows.
#[derive(Clone, Copy)]
pub struct Masks {
    /// Its widths.
    widths: Mask,
    /// Its speeds.
    speeds: Mask,
}

impl Default for Masks {
    /// Returns ibsim's defaults: 4X SDR.
    fn default() -> Self {
        let mask = |bits| Mask {
            bits,
            stated: false,
        };
        Self {
            widths: mask(Width::X4 as u16),
            speeds: mask(Speed::Sdr as u16),
        }
    }
}

impl Masks {
    /// Applies one of ibsim's options. `w`, `s` and `e` are PortInfo's LinkWidthEnabled,
    /// LinkSpeedEnabled and LinkSpeedExtEnabled. `v`, the number of VLs, has no effect.
    pub fn set(&mut self, letter: char, value: u64) -> Result<(), String> {
        let base = self.speeds.bits & BASE_SPEEDS;
        let extended = self.speeds.bits & !BASE_SPEEDS;
        let bad = |what, range| Err(format!("the mask of {what} is {value}, not from {range}"));
        match (letter, u16::try_from(value)) {
            ('w', Ok(bits @ 1..=31)) => self.widths = Mask::stated(bits),
            ('w', _) => return bad("widths", "1 to 31"),
            // A port that runs at an extended speed may report none of the others.
            ('s', Ok(0)) => self.speeds = Mask::stated(extended | Speed::Qdr as u16),
            ('s', Ok(bits @ 1..=7)) => self.speeds = Mask::stated(extended | bits),
            ('s', _) => return bad("speeds", "0 to 7"),
            ('e', Ok(bits @ 0..=15)) => {
                self.speeds = Mask::stated(base | (bits * Speed::Fdr as u16))
            }
            ('e', _) => return bad("extended speeds", "0 to 15"),
            ('v', _) => {}
            _ => return Err(format!("unknown option {letter}=: use w=, s= or e=")),
        }
        Ok(())
    }

    /// Returns the masks of a port for which these are the defaults. A rate in the comment, such as
    /// `4xEDR`, overrides the options.
    pub fn of_port(mut self, line: &PortLine) -> Result<Self, String> {
        (self.widths.stated, self.speeds.stated) = (false, false);
        for &(letter, value) in &line.options {
            self.set(letter, value)?;
        }
        // `ibnetdiscover --full` writes options in the comment, which may also be any other text.
        for (letter, value) in line.remarks.split_whitespace().filter_map(parse_option) {
            self.set(letter, value).ok();
        }
        let mut previous = ["", ""];
        for word in line.remarks.split_whitespace() {
            match parse_rate(word) {
                Ok((width, speed)) => {
                    self.widths = width.map_or(self.widths, |width| Mask::stated(width as u16));
                    self.speeds = speed.map_or(self.speeds, |speed| Mask::stated(speed as u16));
                }
                // The word after the peer's LID is meant as a rate.
                Err(cause) if previous[0].eq_ignore_ascii_case("lid") => return Err(cause),
                Err(_) => {}
            }
            previous = [previous[1], word];
        }
        Ok(self)
    }

    /// Returns the width and speed of a cable between ports with these masks and `other`.
    pub fn agree(self, other: Self) -> (Width, Speed) {
        (
            self.widths
                .agree(other.widths, &Width::ALL, |width| width as u16),
            self.speeds
                .agree(other.speeds, &Speed::ALL, |speed| speed as u16),
        )
    }
}

/// Returns the width and speed that a word such as `4xEDR` gives, and neither for any other word.
/// `ibnetdiscover` writes `??` for a width that it does not know, and `???` for a speed.
fn parse_rate(word: &str) -> Result<(Option<Width>, Option<Speed>), String> {
    let (width, speed) = match (word.strip_prefix("??"), word.split_once(['x', 'X'])) {
        (Some(speed), _) => (None, speed),
        (_, Some((lanes, speed))) if lanes.parse::<u8>().is_ok() => (Some(lanes.parse()?), speed),
        _ => return Ok((None, None)),
    };
    let known = !speed.trim_matches('?').is_empty();
    Ok((width, known.then(|| speed.parse()).transpose()?))
}
