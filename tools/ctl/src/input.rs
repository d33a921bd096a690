// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Values as people type them: with blanks or a carriage return around them, or with digit groups.

use std::ffi::OsStr;

use anyhow::{ensure, Result};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};

/// A parser that ignores white space around its value.
#[derive(Clone)]
pub struct Trimmed<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let value = value.to_str().map_or(value, |text| text.trim().as_ref());
        self.0.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// The ids of users, Unix groups or services, from a list with commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdList(pub Vec<u32>);

impl IdList {
    /// Returns a parser that reads each item with `parse`.
    pub fn parser(parse: fn(&str) -> Result<u32>) -> impl TypedValueParser<Value = Self> {
        move |text: &str| -> Result<Self> {
            check_no_digit_groups(text, 3)?;
            let ids = text.split(',').map(|item| parse(item.trim()));
            ids.collect::<Result<_>>().map(Self)
        }
    }
}

/// Refuses a number with a thousands separator, such as `4,096`, which as a list would be 4 and 96.
/// It must have up to `high_digits` digits before the separator, and a 0 right after it.
pub fn check_no_digit_groups(text: &str, high_digits: usize) -> Result<()> {
    let ends_word = |c: char| !c.is_ascii_alphanumeric();
    let digits = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    // The last three are the spaces that spreadsheets and typesetters put between groups.
    for (at, separator) in text.match_indices([',', ' ', '\u{a0}', '\u{2009}', '\u{202f}']) {
        let (before, after) = (&text[..at], &text[at + separator.len()..]);
        let high = before.rsplit(ends_word).next().unwrap_or_default();
        let low = after.split(ends_word).next().unwrap_or_default();
        let grouped = digits(high) && high.len() <= high_digits && digits(low) && low.len() == 3;
        ensure!(
            !(grouped && low.starts_with('0')),
            "'{high}' and '{low}' may be one number: write {high}{low}, or drop the leading zero"
        );
    }
    Ok(())
}
