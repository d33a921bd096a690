// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The names of widths and speeds.

use std::fmt;
use std::str::FromStr;

use super::error::quote;
use super::{Speed, Width};

impl Width {
    /// Returns the number of lanes.
    pub fn lanes(self) -> u8 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{}X", self.lanes()))
    }
}

impl FromStr for Width {
    type Err = String;

    /// Reads `4X`, `4x`, `x4` or `4`.
    fn from_str(text: &str) -> Result<Self, String> {
        let lanes = text.trim_matches(['x', 'X']).parse();
        Self::ALL
            .into_iter()
            .find(|width| lanes == Ok(width.lanes()))
            .ok_or_else(|| unknown("width", text, &Self::ALL))
    }
}

impl Speed {
    /// Returns the name, such as `HDR`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sdr => "SDR",
            Self::Ddr => "DDR",
            Self::Qdr => "QDR",
            Self::Fdr10 => "FDR10",
            Self::Fdr => "FDR",
            Self::Edr => "EDR",
            Self::Hdr => "HDR",
            Self::Ndr => "NDR",
            Self::Xdr => "XDR",
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Speed {
    type Err = String;

    /// Reads a name, in any case.
    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|speed| speed.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| unknown("speed", text, &Self::ALL))
    }
}

/// Returns the message for a `text` that is none of the `valid` values.
fn unknown(what: &str, text: &str, valid: &[impl ToString]) -> String {
    let valid: Vec<_> = valid.iter().map(ToString::to_string).collect();
    format!(
        "unknown {what} {}: use one of {}",
        quote(text),
        valid.join(", ")
    )
}
