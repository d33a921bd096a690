// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A send or a receive that owns its buffer. The binding's requests only borrow theirs.

use std::mem::ManuallyDrop;
use std::slice;

use mpi::point_to_point::Message;
use mpi::request::{Request, StaticScope};
use mpi::traits::Destination;

/// A transfer that is under way. One that is dropped before it has finished is leaked, since MPI may
/// still use its buffer.
///
/// # Invariants
///
/// While there is a `request`, only MPI uses the bytes of `buffer`, and they are not freed or moved.
pub struct Transfer {
    request: ManuallyDrop<Option<Request<'static, [u8]>>>,
    buffer: ManuallyDrop<Vec<u8>>,
}

impl Transfer {
    /// Starts to send `buffer`.
    pub fn send(to: &impl Destination, buffer: Vec<u8>) -> Self {
        // SAFETY: These are the vector's bytes, which the invariant keeps for the request.
        let bytes = unsafe { slice::from_raw_parts(buffer.as_ptr(), buffer.len()) };
        Self::new(to.immediate_send(StaticScope, bytes), buffer)
    }

    /// Starts to receive a message into `buffer`, which has its length.
    pub fn receive(message: Message, mut buffer: Vec<u8>) -> Self {
        // SAFETY: These are the vector's bytes, which the invariant keeps for the request alone.
        let bytes = unsafe { slice::from_raw_parts_mut(buffer.as_mut_ptr(), buffer.len()) };
        let request = message.immediate_matched_receive_into(StaticScope, bytes);
        Self::new(request, buffer)
    }

    fn new(request: Request<'static, [u8]>, buffer: Vec<u8>) -> Self {
        Self {
            request: ManuallyDrop::new(Some(request)),
            buffer: ManuallyDrop::new(buffer),
        }
    }

    /// Returns the buffer, once, if the transfer has finished.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        *self.request = self.request.take()?.test().err();
        (self.request.is_none()).then(|| std::mem::take(&mut *self.buffer))
    }
}
