// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A capture in memory, through which a test sees the packets that were sent.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use cxi_sim::capture::{Capture, CaptureOptions};
use cxi_sim::packet::{wire, Extension, Header};

use super::Bed;

/// The bytes of a record before its packet: pcap's header and ERF's.
const RECORD_HEADERS: usize = 32;

/// The records of a capture.
#[derive(Clone, Default)]
pub struct Recording(Arc<Mutex<Vec<Vec<u8>>>>);

impl Write for Recording {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push(record.into());
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Recording {
    /// Takes the packets that have been sent, as bytes.
    pub fn packets(&self) -> Vec<Vec<u8>> {
        let records = std::mem::take(&mut *self.0.lock().unwrap());
        (records.iter().map(|it| it[RECORD_HEADERS..].into())).collect()
    }

    /// Takes the packets that have been sent, and decodes their headers.
    pub fn headers(&self) -> Vec<Header> {
        let decode = |bytes: &Vec<u8>| wire::decode(bytes, Extension::default()).unwrap().header;
        self.packets().iter().map(decode).collect()
    }
}

impl Bed {
    /// Starts to record every packet.
    pub fn record(&mut self) -> Recording {
        let options = CaptureOptions {
            data: true,
            snap_length: u16::MAX,
            epoch: 0,
        };
        let recording = Recording::default();
        let capture = Capture::new(Box::new(recording.clone()), options).unwrap();
        recording.0.lock().unwrap().clear();
        self.fabric.start_capture(capture);
        recording
    }
}
