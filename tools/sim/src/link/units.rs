// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Times, rates and percentages, as netem and people write them.

use std::num::NonZeroU64;

use crate::SECOND;

pub(super) const MAX_DELAY: u64 = 60 * SECOND;
pub(super) const MIN_RATE: u64 = 1_000;
pub(super) const MAX_RATE: u64 = 10_000_000_000_000;

/// The units of time, each with its nanoseconds and the words for it. The first word is printed.
const TIMES: [(u64, &[&str]); 4] = [
    (SECOND, &["s", "sec", "second"]),
    (1_000_000, &["ms", "msec", "millisecond"]),
    (1_000, &["us", "µs", "μs", "usec", "microsecond"]),
    (1, &["ns", "nsec", "nanosecond"]),
];

/// The prefixes of a rate, each with its factor. The decimal ones come first, and are printed.
const PREFIXES: [(u64, &str); 9] = [
    (1_000_000_000_000, "T"),
    (1_000_000_000, "G"),
    (1_000_000, "M"),
    (1_000, "k"),
    (1, ""),
    (1 << 40, "Ti"),
    (1 << 30, "Gi"),
    (1 << 20, "Mi"),
    (1 << 10, "Ki"),
];

/// Splits text into a number that is not negative, and what follows it.
fn split<'a>(text: &'a str, example: &str) -> Result<(f64, &'a str), String> {
    let text = text.trim();
    if text.contains(',') {
        return Err(format!(
            "a comma may mark decimals or thousands; write it as in {example}"
        ));
    }
    // The longest start that is a number: "1e-3%" has an exponent, and "1eb" has not.
    let mut starts = (1..=text.len()).rev().filter_map(|end| {
        let (number, unit) = text.split_at_checked(end)?;
        Some((number.parse::<f64>().ok()?, unit.trim_start()))
    });
    match starts.next() {
        Some((number, _)) if number < 0.0 => Err("it cannot be negative".into()),
        Some((number, unit)) if number.is_finite() => Ok((number.abs(), unit)),
        _ => Err(format!("write a number and its unit, as in {example}")),
    }
}

/// Returns the whole number nearest to a product. `f64::round` would be the only use of libm.
fn scale(number: f64, factor: u64) -> u64 {
    (number * factor as f64 + 0.5) as u64
}

/// Parses a delay, and returns it in nanoseconds.
pub fn parse_delay(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text, "1.5ms")?;
    let lower = unit.to_lowercase();
    let names = |word: &&str| lower == *word || (word.len() > 3 && lower == format!("{word}s"));
    let factor = match TIMES.iter().find(|(_, words)| words.iter().any(names)) {
        Some(&(factor, _)) => factor,
        None if lower == "secs" => SECOND,
        None if unit.is_empty() && number == 0.0 => 0,
        None if unit.is_empty() => return Err("it needs a unit: s, ms, us or ns".into()),
        None => return Err(format!("`{unit}` is not one of s, ms, us and ns")),
    };
    match scale(number, factor) {
        0 if number > 0.0 => Err("the shortest delay is 1ns".into()),
        delay @ ..=MAX_DELAY => Ok(delay),
        _ => Err(format!("the longest delay is {}", show_delay(MAX_DELAY))),
    }
}

/// Parses a rate, and returns it in bits per second, or `None` for `unlimited`.
pub fn parse_rate(text: &str) -> Result<Option<NonZeroU64>, String> {
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(None);
    }
    let (number, unit) = split(text, "2.5Gbit")?;
    if unit.is_empty() {
        return Err("it needs a unit, such as mbit or Gbit, or is `unlimited`".into());
    }
    let in_bits = |&(factor, prefix): &(u64, &str)| {
        let (start, rest) = unit.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(())?;
        // Only the case of a "b" tells bits from bytes, and only after a prefix in its right case.
        let bits = match (rest.to_lowercase().as_str(), rest) {
            ("bit" | "bits" | "bit/s" | "bits/s", _) => Ok(1),
            ("byte" | "bytes" | "byte/s" | "bytes/s", _) => Ok(8),
            (_, "b/s") if start == prefix => Ok(1),
            (_, "B/s") if start == prefix => Ok(8),
            ("bps" | "b/s" | "b" | "", _) => Err(format!(
                "`{unit}` means bytes to netem or some people, and bits to others; \
                 write {prefix}bit or {prefix}byte"
            )),
            _ => return None,
        };
        Some(bits.map(|bits| bits * factor))
    };
    let unknown = || format!("`{unit}` is not a unit of rate, such as kbit, mbit or Gbit");
    let factor = PREFIXES.iter().find_map(in_bits).ok_or_else(unknown)??;
    match scale(number, factor) {
        rate @ MIN_RATE..=MAX_RATE => Ok(NonZeroU64::new(rate)),
        _ => Err(format!(
            "a rate is from {} to {}, or `unlimited`",
            show_rate(MIN_RATE),
            show_rate(MAX_RATE)
        )),
    }
}

/// Parses a percentage.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    let (number, unit) = split(text, "0.5%")?;
    match unit.to_lowercase().as_str() {
        "%" | "percent" if number <= 100.0 => Ok(number),
        "%" | "percent" => Err("it is at most 100%".into()),
        "" if number == 0.0 => Ok(0.0),
        "" => Err("it may be a percentage or a fraction; write it with %, as in 0.5%".into()),
        _ => Err(format!("`{unit}` is not %")),
    }
}

/// Formats a delay as [`parse_delay`] reads it.
pub fn show_delay(delay: u64) -> String {
    let (factor, words) = TIMES.iter().find(|it| it.0 <= delay).unwrap_or(&TIMES[0]);
    format!("{}{}", delay as f64 / *factor as f64, words[0])
}

/// Formats a rate as [`parse_rate`] reads it.
pub fn show_rate(rate: u64) -> String {
    let (factor, prefix) = PREFIXES.iter().find(|it| it.0 <= rate).unwrap_or(&(1, ""));
    format!("{}{prefix}bit", rate as f64 / *factor as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that `parse` refuses each text, with a message that has the words beside it.
    fn refuses<T: std::fmt::Debug>(parse: fn(&str) -> Result<T, String>, cases: &[(&str, &str)]) {
        for (text, cause) in cases {
            let message = parse(text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn delays() {
        for text in [
            "3ms",
            "3 ms",
            " 3MS\r",
            "3msec",
            "3 msecs",
            "3 milliseconds",
            "3000us",
            "3000 µs",
            "0.003s",
            ".003 secs",
            "3e6ns",
            "+3ms",
        ] {
            assert_eq!(parse_delay(text), Ok(3_000_000), "{text}");
        }
        assert_eq!(parse_delay("0"), Ok(0));
        let cases = [
            ("3", "needs a unit"),
            ("3m", "`m`"),
            ("1,5ms", "comma"),
            ("-3ms", "negative"),
            ("61s", "60s"),
            ("1e99s", "60s"),
            ("0.1ns", "1ns"),
            ("infs", "number"),
            ("nan", "number"),
            ("", "number"),
        ];
        refuses(parse_delay, &cases);
        assert_eq!([0, 1_500_000].map(show_delay), ["0s", "1.5ms"]);
    }

    #[test]
    fn rates() {
        for text in [
            "200mbit",
            "200Mbit",
            "200 MBIT",
            "200Mbit/s",
            "200 Mb/s",
            "25MB/s",
            "25mbyte",
            "0.2Gbit",
            "200000kbit",
            "2e8bit",
        ] {
            assert_eq!(parse_rate(text), Ok(NonZeroU64::new(200_000_000)), "{text}");
        }
        assert_eq!(parse_rate("1mibit"), Ok(NonZeroU64::new(1 << 20)));
        assert_eq!(parse_rate("Unlimited"), Ok(None));
        let cases = [
            ("200", "needs a unit"),
            ("200mbps", "Mbit or Mbyte"),
            ("25Gbps", "Gbit or Gbyte"),
            ("200mb/s", "Mbit or Mbyte"),
            ("200M", "Mbit or Mbyte"),
            ("3ms", "`ms`"),
            ("3µ", "`µ`"),
            ("0mbit", "1kbit"),
            ("11Tbit", "10Tbit"),
        ];
        refuses(parse_rate, &cases);
        assert_eq!(show_rate(2_500_000_000), "2.5Gbit");
    }

    #[test]
    fn percentages() {
        for text in ["0.5%", "0.5 %", ".5%", "5e-1%", "0.5 Percent"] {
            assert_eq!(parse_percentage(text), Ok(0.5), "{text}");
        }
        assert_eq!(parse_percentage("0"), Ok(0.0));
        let cases = [("0.5", "fraction"), ("101%", "100%"), ("1%%", "`%%`")];
        refuses(parse_percentage, &cases);
    }
}
