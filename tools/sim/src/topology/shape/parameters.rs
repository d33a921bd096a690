// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A shape's parameters: `key=value` pairs and bare numbers, separated by commas.

use std::collections::HashMap;

use super::{normalize, Shape};
use crate::topology::error::quote;
use crate::topology::{Speed, Width, MAX_ADAPTERS};

/// A parameter's name, and then its synonyms.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key(pub &'static [&'static str]);

/// The hosts on each edge switch.
pub const HOSTS: Key = Key(&[
    "hosts",
    "host",
    "adapters",
    "nodes",
    "hcas",
    "hostsperleaf",
    "hostsperswitch",
]);
/// The cables where one would do.
pub const LINKS: Key = Key(&["links", "link", "cables"]);
/// The length of each dimension. It alone has several numbers.
pub const SIZE: Key = Key(&["size", "dims", "dimensions", "switches"]);
/// The cables' width.
pub const WIDTH: Key = Key(&["width"]);
/// The cables' speed.
pub const SPEED: Key = Key(&["speed"]);

/// The largest number. No larger one fits the limits, and the product of four cannot overflow.
const MAX_NUMBER: usize = MAX_ADAPTERS;

impl Key {
    /// Returns the name that messages use.
    pub fn name(self) -> &'static str {
        self.0[0]
    }
}

/// The parameters that were given.
pub struct Parameters<'a> {
    /// Their shape.
    shape: &'a Shape,
    /// The numbers of each key. None is zero or above [`MAX_NUMBER`].
    numbers: HashMap<Key, Vec<usize>>,
    /// The cables' width.
    pub width: Width,
    /// The cables' speed.
    pub speed: Speed,
}

impl<'a> Parameters<'a> {
    /// Reads the text after a shape's colon.
    pub fn parse(shape: &'a Shape, text: &str) -> Result<Self, String> {
        let mut this = Self {
            shape,
            numbers: HashMap::new(),
            width: Width::X4,
            speed: Speed::Hdr,
        };
        let mut bare = Vec::new();
        for item in text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            match item.split_once('=') {
                Some((name, value)) => this.set(this.key(name.trim())?, value.trim())?,
                None if item.starts_with(|c: char| c.is_ascii_digit()) => {
                    bare.extend(item.split(['x', 'X']))
                }
                None => return Err(this.refuse(format!("{} is not key=value", quote(item)))),
            }
        }
        if shape.positional == [SIZE] && !bare.is_empty() {
            this.set(SIZE, &bare.join("x"))?;
        } else if bare.len() > shape.positional.len() {
            return Err(this.refuse("too many numbers without a key"));
        } else {
            for (&key, value) in shape.positional.iter().zip(bare) {
                this.set(key, value)?;
            }
        }
        Ok(this)
    }

    /// Returns a key's number, if it was given.
    pub fn get(&self, key: Key) -> Option<usize> {
        self.list(key)?.first().copied()
    }

    /// Returns a key's numbers, if it was given.
    pub fn list(&self, key: Key) -> Option<&[usize]> {
        self.numbers.get(&key).map(Vec::as_slice)
    }

    /// Returns the message for a mistake in the parameters: its cause, and what is valid.
    pub fn refuse(&self, cause: impl AsRef<str>) -> String {
        format!(
            "{}; write for example {}",
            cause.as_ref(),
            self.shape.usage()
        )
    }

    /// Returns the key that has a name or synonym.
    fn key(&self, name: &str) -> Result<Key, String> {
        let normal = normalize(name);
        let key = self
            .shape
            .all_keys()
            .find(|key| key.0.contains(&normal.as_str()));
        key.ok_or_else(|| self.refuse(format!("unknown key {}", quote(name))))
    }

    /// Takes a key's value.
    fn set(&mut self, key: Key, value: &str) -> Result<(), String> {
        let mut numbers = Vec::new();
        if key == WIDTH {
            self.width = value.parse()?;
        } else if key == SPEED {
            self.speed = value.parse()?;
        } else {
            for text in value.split(|c| key == SIZE && matches!(c, 'x' | 'X')) {
                numbers.push(self.number(key, text.trim())?);
            }
        }
        match self.numbers.insert(key, numbers) {
            Some(_) => Err(self.refuse(format!("{} is given twice", key.name()))),
            None => Ok(()),
        }
    }

    /// Reads one of a key's numbers.
    fn number(&self, key: Key, text: &str) -> Result<usize, String> {
        let name = key.name();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            let cause = format!("{name} must be a positive number, not {}", quote(text));
            return Err(self.refuse(cause));
        }
        match text.parse() {
            Ok(number @ 1..=MAX_NUMBER) => Ok(number),
            Ok(0) => Err(self.refuse(format!("{name} must be at least 1"))),
            _ => Err(format!(
                "{name} is too large: the limit is {MAX_NUMBER} or less"
            )),
        }
    }
}
