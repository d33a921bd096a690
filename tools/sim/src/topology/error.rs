// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Why a file or a shape is refused.

use std::fmt;

/// Why a file or a shape is refused. It reads like `site.net: line 12: unknown line "foo"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopologyError {
    /// The file's path or the shape's text, if it is known.
    origin: Option<String>,
    /// The number of the line at fault, from 1 on.
    line: Option<usize>,
    /// What is wrong.
    cause: String,
}

impl TopologyError {
    /// Returns an error in the input as a whole.
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self {
            origin: None,
            line: None,
            cause: cause.into(),
        }
    }

    /// Returns an error in one line.
    pub(super) fn at(line: usize, cause: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            ..Self::new(cause)
        }
    }

    /// Adds the file's path or the shape's text.
    pub(super) fn within(self, origin: &str) -> Self {
        Self {
            origin: Some(origin.into()),
            ..self
        }
    }

    /// Returns the number of the line at fault, if one line is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for TopologyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for TopologyError {}

/// Returns input as a message shows it: in quotes, with control characters escaped, and cut short
/// if it is long.
pub(super) fn quote(text: &str) -> String {
    let text = text.replace('\t', " ");
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
