// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The requests of a transmit queue that are under way, and their PSNs.
//!
//! PSNs have 64 bits here, so that they can be compared. Packets carry the low 24.

use std::collections::VecDeque;
use std::ops::Range;

use crate::nic::request::{Message, Work, WorkRequest};
use crate::nic::CompletionError;
use crate::packet::{packet_count, psn, Mtu};
use crate::proto::code::ReturnCode;

/// The most requests that are under way.
const MAX_REQUESTS: usize = 256;

/// A request that has been fetched and has not completed.
pub(super) struct Outstanding {
    pub(super) request: WorkRequest,
    /// The PSNs of its packets or, for a READ, of the responses. Only a message has any.
    pub(super) psns: Range<u64>,
    pub(super) mtu: Mtu,
    /// How it has ended, if no acknowledgement is needed to know that.
    pub(super) result: Option<Result<(), CompletionError>>,
}

impl Outstanding {
    /// Allocates a NOOP.
    #[cold]
    fn noop() -> Box<Self> {
        Box::new(Self {
            request: WorkRequest::noop(),
            psns: 0..0,
            mtu: Mtu::default(),
            result: None,
        })
    }

    /// Returns what it sends to a peer, unless it is a local or an invalid command.
    #[inline]
    pub(super) fn message(&self) -> Option<&Message> {
        self.request.message()
    }

    /// Whether it is a READ, or another request that an ACK does not complete.
    #[inline]
    pub(super) fn needs_response(&self) -> bool {
        self.message()
            .is_some_and(|message| message.kind.response().is_some())
    }

    /// Returns the offset in its data of the packet with one of its PSNs.
    #[inline]
    pub(super) fn offset(&self, psn: u64) -> u32 {
        (psn - self.psns.start) as u32 * self.mtu.bytes()
    }
}

/// A requester's state: its requests in order, and how far they have been sent and acknowledged.
#[derive(Default)]
pub(in crate::nic) struct SendWindow {
    requests: VecDeque<Box<Outstanding>>,
    /// Those that have completed, to be used again. A request is too large to move cheaply.
    #[expect(clippy::vec_box, reason = "the boxes go back to `requests`")]
    spare: Vec<Box<Outstanding>>,
    /// The index of the first request that is not wholly sent or executed.
    cursor: usize,
    /// How many requests before `cursor` need a response.
    reads: u8,

    /// The oldest PSN that is not acknowledged, the next to send, and the first never sent.
    unacknowledged: u64,
    next: u64,
    unsent: u64,
    /// See [`crate::packet::Extension::connection`].
    pub(super) connection: u32,

    /// The retries since the last acknowledgement of something new.
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    /// It has gone back, and nothing new has been acknowledged since.
    pub(super) recovering: bool,
    /// Why the latest attempt was rejected, if the other NIC has said so.
    pub(super) rejected: Option<ReturnCode>,
    /// When the ACK timeout expires.
    pub(super) ack_deadline: Option<u64>,
    /// When the wait after an RNR NAK ends.
    pub(super) resume_at: Option<u64>,
    /// The time before which its rate limit allows no packet.
    pub(in crate::nic) paced_until: u64,
}

impl SendWindow {
    /// Creates an empty send window whose first packet will have PSN `first`.
    pub(in crate::nic) fn new(first: u32, connection: u32) -> Self {
        let first = first.into();
        Self {
            unacknowledged: first,
            next: first,
            unsent: first,
            connection,
            ..Self::default()
        }
    }

    /// Whether no request is under way.
    #[inline]
    pub(in crate::nic) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Whether it can take no further request.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.requests.len() >= MAX_REQUESTS
    }

    /// Whether some request is not wholly sent or executed.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.cursor < self.requests.len()
    }

    /// Whether packets are unacknowledged, counting only those sent since the last `go_back`.
    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.unacknowledged < self.next
    }

    /// Returns the PSN of the next packet to send.
    #[inline]
    pub(super) fn next_psn(&self) -> u64 {
        self.next
    }

    /// Returns the oldest PSN that is not acknowledged.
    #[inline]
    pub(super) fn oldest_psn(&self) -> u64 {
        self.unacknowledged
    }

    /// Adds a request, which `fill` puts in place of a NOOP, and gives it its PSNs. All before it
    /// have been sent.
    #[inline(always)]
    pub(in crate::nic) fn push(&mut self, mtu: Mtu, fill: impl FnOnce(&mut WorkRequest)) {
        let mut new = self.spare.pop().unwrap_or_else(Outstanding::noop);
        (new.psns, new.mtu, new.result) = (self.next..self.next, mtu, None);
        fill(&mut new.request);
        match &new.request.work {
            Ok(Work::Message) => {
                new.psns.end += u64::from(packet_count(new.request.message.data_len(), mtu))
            }
            Ok(_) => {}
            Err(failure) => new.result = Some(Err(*failure)),
        }
        self.requests.push_back(new);
    }

    /// Returns the oldest request.
    #[inline]
    pub(super) fn oldest(&self) -> Option<&Outstanding> {
        self.requests.front().map(Box::as_ref)
    }

    /// Returns the request whose turn it is to be sent or executed.
    #[inline]
    pub(super) fn current(&self) -> Option<&Outstanding> {
        self.requests.get(self.cursor).map(Box::as_ref)
    }

    /// Whether every request before the one to send or execute next has completed.
    #[inline]
    pub(super) fn is_at_oldest(&self) -> bool {
        self.cursor == 0
    }

    /// Returns how many READs, atomics and FLUSHes before the current request wait for a response.
    #[inline]
    pub(super) fn reads(&self) -> u8 {
        self.reads
    }

    /// Whether all of a request's PSNs are within 2^23 of the oldest unacknowledged one, so that it
    /// may be sent.
    #[inline]
    pub(super) fn has_psns_for(&self, request: &Outstanding) -> bool {
        request.psns.end - self.unacknowledged <= psn::WINDOW.into()
    }

    /// Records that the current request's next `psns` PSNs have been sent. Says whether the first
    /// of them had been sent before.
    #[inline(always)]
    pub(super) fn record_sent(&mut self, psns: u32) -> bool {
        let again = self.next < self.unsent;
        self.next += u64::from(psns);
        self.unsent = self.unsent.max(self.next);
        if let Some(current) = self.current().filter(|it| it.psns.end == self.next) {
            self.reads += u8::from(current.needs_response());
            self.cursor += 1;
        }
        again
    }

    /// Gives the current request its result. One that has failed holds up all after it.
    pub(super) fn end_current(&mut self, result: Result<(), CompletionError>) {
        if let Some(current) = self.requests.get_mut(self.cursor) {
            current.result = Some(result);
            self.cursor += usize::from(result.is_ok());
        }
    }

    /// Gives the oldest request an error, with which it will complete.
    pub(super) fn fail_oldest(&mut self, failure: CompletionError) {
        if let Some(oldest) = self.requests.front_mut() {
            oldest.result = Some(Err(failure));
        }
    }

    /// Extends the PSN of a burst of `count` responses to 64 bits. Returns that of the first one
    /// that is not a duplicate and how many duplicates precede it, or `None` if none is awaited.
    #[inline]
    pub(super) fn locate(&self, wire_psn: u32, count: u32) -> Option<(u64, u32)> {
        let distance = psn::distance(self.unacknowledged as u32, wire_psn);
        let (psn, stale) = match u64::try_from(distance) {
            Ok(ahead) => (self.unacknowledged + ahead, 0),
            Err(_) => (self.unacknowledged, distance.unsigned_abs()),
        };
        (stale < count && psn < self.unsent).then_some((psn, stale))
    }

    /// Returns the PSN up to which an acknowledgement of all before `end` counts: it stops at the
    /// first READ, atomic or FLUSH whose response is missing.
    #[inline]
    pub(super) fn reach(&self, end: u64) -> u64 {
        let covered = self.requests.iter().take_while(|it| it.psns.start < end);
        covered
            .filter(|it| it.needs_response() && it.psns.end > self.unacknowledged)
            .map(|it| it.psns.start.max(self.unacknowledged))
            .next()
            .unwrap_or(end)
    }

    /// Records that every PSN before `end` is done with. Progress makes the retry counts start
    /// again, and moves the ACK timeout to `deadline`.
    #[inline]
    pub(super) fn acknowledge(&mut self, end: u64, deadline: Option<u64>) {
        if end > self.unacknowledged {
            self.unacknowledged = end;
            self.next = self.next.max(end);
            (self.retries, self.rnr_retries, self.recovering) = (0, 0, false);
            self.ack_deadline = deadline.filter(|_| self.is_waiting());
        }
    }

    /// Go-back-N: makes the oldest unacknowledged packet the next to send.
    pub(super) fn go_back(&mut self) {
        (self.next, self.cursor, self.reads) = (self.unacknowledged, 0, 0);
        (self.ack_deadline, self.recovering) = (None, true);
    }

    /// Reloads the retry count and goes back to the oldest unacknowledged packet, for a new path.
    pub(in crate::nic) fn restart(&mut self) {
        (self.retries, self.rejected) = (0, None);
        if self.is_waiting() {
            self.go_back();
        }
    }

    /// Removes the oldest request if it has ended, or else if `flush` gives it a result. Returns
    /// it, for [`Self::recycle`], and the result.
    #[inline(always)]
    pub(super) fn pop(
        &mut self,
        flush: Option<CompletionError>,
    ) -> Option<(Box<Outstanding>, Result<(), CompletionError>)> {
        let oldest = self.requests.front()?;
        let result = match (flush, &oldest.result) {
            (Some(failure), _) => Err(failure),
            (None, Some(result)) => *result,
            _ if !oldest.psns.is_empty() && oldest.psns.end <= self.unacknowledged => Ok(()),
            _ => return None,
        };
        let oldest = self.requests.pop_front()?;
        if self.cursor > 0 {
            self.cursor -= 1;
            self.reads -= u8::from(oldest.needs_response());
        }
        if result.is_err() {
            self.acknowledge(oldest.psns.end, None);
            self.unsent = self.unsent.max(self.next);
            self.resume_at = None;
        }
        Some((oldest, result))
    }

    /// Keeps the memory of a request that has completed, for another.
    #[inline(always)]
    pub(super) fn recycle(&mut self, mut completed: Box<Outstanding>) {
        completed.request.clear();
        self.spare.push(completed);
    }
}
