// SPDX-License-Identifier: GPL-2.0

//! The admin queue, through which the driver creates, changes and destroys the device's objects.

use kernel::{
    io::poll::read_poll_timeout,
    num::casts::u32_as_usize,
    prelude::*,
    sync::barrier::{dma_mb, Read, Write},
    time::{Delta, Instant, Monotonic},
};

use super::PciFunction;
use crate::os::DmaMemory;
use crate::proto::admin::{
    AdminStatus, Body, Opcode, ReplyHeader, RequestHeader, ENTRY_SIZE, MESSAGE_WORDS,
};
use crate::proto::{layout::Layout, regs::ADMIN_POLL_TIME};

const ENTRIES: u32 = 16;
const HEADER_SIZE: usize = RequestHeader::WORDS * size_of::<u64>();
const REPLY_OFFSET: usize = MESSAGE_WORDS * size_of::<u64>();
const TIMEOUT: Delta = Delta::from_secs(5);
/// How long the device polls the queue after a command.
const POLL_TIME: Delta = Delta::from_nanos(ADMIN_POLL_TIME as i64);
/// How long to wait for a polling device before writing its register: about what that write costs.
const SPIN_TIME: Delta = Delta::from_micros(100);

/// The ring of admin commands and their replies. One command is in flight at a time.
pub(super) struct AdminQueue {
    memory: DmaMemory,
    /// The number of commands submitted, which is also the tag of the last.
    tail: u32,
    /// Whether the device can poll the queue, which spares commands the slow register write.
    can_poll: bool,
    /// When the last command was submitted to such a device.
    last_submitted: Option<Instant<Monotonic>>,
}

impl AdminQueue {
    /// Allocates the queue's DMA memory. The device does not know of it until [`Self::start`].
    pub(super) fn new(function: &PciFunction, can_poll: bool) -> Result<Self> {
        let memory = function.allocate(u32_as_usize(ENTRIES) * ENTRY_SIZE)?;
        Ok(Self {
            memory,
            tail: 0,
            can_poll,
            last_submitted: None,
        })
    }

    /// Enables bus mastering on a device that has been reset, and starts this queue on it.
    pub(super) fn start(&self, function: &PciFunction) -> Result {
        function.start(self.memory.address(), ENTRIES)
    }

    /// Submits a command, polls for its reply, and returns the reply's status and body.
    ///
    /// After an error the state of the device is unknown, so the caller must stop it.
    pub(super) fn execute(
        &mut self,
        function: &PciFunction,
        opcode: Opcode,
        body: &Body,
    ) -> Result<(AdminStatus, Body)> {
        let request = u32_as_usize(self.tail % ENTRIES) * ENTRY_SIZE;
        let reply = request + REPLY_OFFSET;
        self.tail = self.tail.wrapping_add(1);
        let header = RequestHeader {
            opcode: opcode as u8,
            tag: self.tail,
        };
        self.memory.write_words(reply, &[0; MESSAGE_WORDS])?;
        self.memory.write_words(request + HEADER_SIZE, body)?;
        // A polling device takes the command as soon as it sees the header.
        dma_mb(Write);
        let [word] = header.encode();
        self.memory.write64(request, word)?;
        if !self.is_answered_by_polling(reply)? {
            dma_mb(Write);
            function.ring_admin(self.tail, self.can_poll)?;
        }

        let answer = || match self.memory.read64(reply)? {
            0 if !function.is_running() => Err(EIO),
            word => Ok(word),
        };
        let word = read_poll_timeout(answer, |&word| word != 0, Delta::from_millis(1), TIMEOUT)?;
        dma_mb(Read);
        let status = reply_status(&header, word).ok_or(EPROTO)?;
        Ok((status, self.memory.read_words(reply + HEADER_SIZE)?))
    }

    /// Spins briefly if the device should still be polling the queue. Returns whether it wrote the
    /// reply at offset `reply` meanwhile.
    fn is_answered_by_polling(&mut self, reply: usize) -> Result<bool> {
        let now = Instant::now();
        let last = core::mem::replace(&mut self.last_submitted, self.can_poll.then_some(now));
        if last.is_none_or(|last| now - last > POLL_TIME) {
            return Ok(false);
        }
        while self.memory.read64(reply)? == 0 {
            if now.elapsed() > SPIN_TIME {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns the status in a reply's header, or `None` if the header is malformed or belongs to
/// another request.
fn reply_status(request: &RequestHeader, reply: u64) -> Option<AdminStatus> {
    let reply = ReplyHeader::decode(&[reply])?;
    (reply.opcode == request.opcode && reply.tag == request.tag).then_some(reply.status)
}

/// Converts the status of an admin reply to an errno.
pub(super) fn status_to_result(status: AdminStatus) -> Result {
    Err(match status {
        AdminStatus::Ok => return Ok(()),
        AdminStatus::Unsupported => EOPNOTSUPP,
        AdminStatus::Invalid | AdminStatus::NotFound | AdminStatus::BadState => EINVAL,
        AdminStatus::Exists => EEXIST,
        AdminStatus::Busy => EBUSY,
        AdminStatus::NoSpace => ENOMEM,
        AdminStatus::Denied => EPERM,
    })
}

#[kunit_tests(cxiverbs_admin)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_must_match_opcode_and_tag() {
        let request = RequestHeader { opcode: 3, tag: 17 };
        let status = AdminStatus::Busy;
        let reply = |opcode, tag| {
            let [word] = ReplyHeader {
                opcode,
                status,
                tag,
            }
            .encode();
            word
        };
        assert_eq!(reply_status(&request, reply(3, 17)), Some(status));
        assert_eq!(reply_status(&request, reply(3, 17 - ENTRIES)), None);
        assert_eq!(reply_status(&request, reply(4, 17)), None);
        assert_eq!(reply_status(&request, reply(3, 17) | 0xff00), None);
    }
}
