// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The lines that `--trace` prints about commands, matches and events.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// The function that takes each line of the trace.
type Sink = Box<dyn FnMut(fmt::Arguments) + Send>;

/// A handle to the trace's output, which all NICs share. It is empty if tracing is off.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<Arc<Mutex<Sink>>>);

impl Trace {
    pub(crate) fn new(sink: Sink) -> Self {
        Self(Some(Arc::new(Mutex::new(sink))))
    }

    /// Whether lines are being written.
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Writes one line, with the NIC's name before it.
    #[cold]
    pub(crate) fn write(&self, nic: usize, line: fmt::Arguments) {
        if let Some(sink) = &self.0 {
            sink.lock().unwrap_or_else(PoisonError::into_inner)(format_args!("nic{nic}: {line}"));
        }
    }
}

/// Traces a line about a NIC. The arguments are not evaluated unless tracing is on.
macro_rules! trace {
    ($nic:expr, $($line:tt)*) => {
        if $nic.trace.is_on() {
            $nic.trace.write($nic.number, format_args!($($line)*));
        }
    };
}
pub(crate) use trace;
