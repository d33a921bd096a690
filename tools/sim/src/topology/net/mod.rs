// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Net files: the format that `ibnetdiscover` writes and `ibsim` reads.
//!
//! A file has a record for each node: settings, the node's line, and a line for each port that has
//! a cable. Both ends list a cable. Descriptions, widths and speeds are in the comments.
//!
//! ```text
//! caguid=0x2c90300001000
//! Ca  2 "H-0002c90300001000"  # "node1 HCA-1"
//! [1](2c90300001001)  "S-0002c90200400000"[7]  # lid 4 lmc 0 "leaf" lid 2 4xEDR
//! ```

mod cables;
mod guids;
mod masks;
mod records;
mod syntax;
mod write;

use super::limits::check_file_size;
use super::{Topology, TopologyError};
use records::Reader;

/// What precedes the port lines of an unplugged cable. To other programs they are comments.
const UNPLUGGED: &str = "#unplugged";

impl Topology {
    /// Reads the text of a net file.
    pub fn parse(text: &str) -> Result<Self, TopologyError> {
        check_file_size(text.len()).map_err(TopologyError::new)?;
        let mut reader = Reader::default();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            syntax::parse(line)
                .and_then(|line| reader.read(number, line))
                .map_err(|cause| TopologyError::at(number, cause))?;
        }
        let records = reader.finish()?;
        let cables = cables::connect(&records)?;
        let nodes = guids::assign(&records)?;
        Ok(Self { nodes, cables })
    }
}

/// Replaces the control characters that could end or garble a line with spaces, as
/// `ibnetdiscover` does.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', " ")
}
