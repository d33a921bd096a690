// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The buffers of bursts that have to wait.
//!
//! The allocator gives large ones back to the system, so that each burst would fault its pages in.

use crate::packet::{Packet, SourceFault};

/// The least size of a buffer that is kept, and the most that are.
const MIN_BYTES: usize = 16 << 10;
const MAX_BUFFERS: usize = 16;

/// Empty buffers, the latest used last.
#[derive(Default)]
pub(super) struct SpareBuffers(Vec<Vec<u8>>);

impl SpareBuffers {
    /// Returns a copy of a burst that has its own data. Its buffer is at most twice as large as
    /// that.
    pub(super) fn copy(&mut self, burst: &Packet) -> Result<Packet<'static>, SourceFault> {
        let len = burst.payload.len() as usize;
        let fits = |buffer: &Vec<u8>| (len..=2 * len).contains(&buffer.capacity());
        let mut bytes = match self.0.iter().rposition(fits) {
            Some(index) => self.0.remove(index),
            None => Vec::with_capacity(len),
        };
        burst.payload.append_to(&mut bytes)?;
        Ok(Packet {
            header: burst.header,
            payload: bytes.into(),
        })
    }

    /// Keeps the buffer of a burst that has arrived, if it is large, in place of the oldest.
    pub(super) fn recycle(&mut self, burst: Packet<'static>) {
        if burst.payload.len() as usize >= MIN_BYTES {
            let mut bytes = burst.payload.into_bytes().unwrap_or_default().into_owned();
            bytes.clear();
            if self.0.len() == MAX_BUFFERS {
                self.0.remove(0);
            }
            self.0.push(bytes);
        }
    }
}
