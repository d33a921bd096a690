// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a requester does about ACKs, NAKs, the responses to READs and atomics, and their absence.

use crate::memory::{CopyFault, DmaFault, ScatterList, Span};
use crate::nic::paging::Side;
use crate::nic::{trace, CompletionError, Initiator, Nic};
use crate::packet::{packet_count, Header, Kind, Nak, Packet, SourceFault, Syndrome};
use crate::proto::code::{Command, ReturnCode, Status};
use crate::proto::counter::Counter;

/// The `rnr_retry` that means no limit.
const RNR_RETRY_FOR_EVER: u8 = 7;

/// Returns the nanoseconds that InfiniBand's code for an RNR NAK timer stands for.
fn rnr_timer_delay(code: u8) -> u64 {
    10_000
        * match code % 32 {
            0 => 1 << 16,
            1 => 1,
            code if code % 2 == 0 => 1 << (code / 2),
            code => 3 << (code / 2 - 1),
        }
}

/// Why a response's data was not stored.
enum StoreError {
    /// The request ends with this error.
    Request(CompletionError),
    /// The data is not in the responder's memory after all.
    Source,
    /// The request's buffer could not be written, from this offset on.
    Destination(u32),
}

impl Nic {
    /// Acts on an ACK, a NAK, a READ's data or an atomic's result that has come for a PTE:
    /// completes, retries or fails its requests.
    #[inline]
    pub(in crate::nic) fn receive_response(
        &mut self,
        pte: u16,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        let (header, count) = (&packet.header, packet.count());
        let Some(initiator) = &self.initiator(pte) else {
            return Ok(());
        };
        let Some(window) = self.window(initiator) else {
            return Ok(());
        };
        let is_ours = window.connection == header.extension.connection;
        let Some((psn, stale)) = window.locate(header.psn, count).filter(|_| is_ours) else {
            trace!(self, "pte {pte}: no request has PSN {}", header.psn);
            return Ok(());
        };
        let rejected = header.kind == Kind::Rejection;
        window.rejected = rejected.then_some(header.extension.return_code);
        if rejected {
            return Ok(());
        }
        let oldest = window.oldest_psn();
        self.wake(initiator.cmdq);

        let is_ack = header.kind == Kind::Acknowledge && header.syndrome == Syndrome::Ack;
        let end = psn + u64::from(is_ack);
        if header.extension.return_code == ReturnCode::VniNotFound {
            // No PTE has seen any packet, so this acknowledges none.
            let failure = CompletionError {
                status: Status::RetryExceeded,
                code: ReturnCode::VniNotFound,
                why: "the endpoint is in another VNI",
            };
            self.fail_oldest(initiator, failure);
        } else if end > oldest && !self.acknowledge(initiator, end) {
            self.recover(initiator, "a response is missing", false);
        } else if header.kind == Kind::Acknowledge {
            self.receive_acknowledgement(initiator, header);
        } else if stale == 0 {
            return self.receive_result(initiator, packet, spans);
        } else {
            return self.receive_result(initiator, &packet.slice(stale..count), spans);
        }
        Ok(())
    }

    /// Acknowledges the PSNs before `end`, and completes their requests. Returns `false` if it has
    /// to stop at one whose response is missing.
    #[inline]
    fn acknowledge(&mut self, initiator: &Initiator, end: u64) -> bool {
        let deadline = initiator.attributes.ack_deadline(self.now);
        let Some(window) = self.window(initiator) else {
            return false;
        };
        let reach = window.reach(end);
        window.acknowledge(reach, deadline);
        self.retire(initiator);
        reach == end
    }

    /// Acts on a NAK of the oldest unacknowledged packet: retries, waits for a receive, or fails
    /// its request. An ACK needs nothing more.
    #[inline]
    fn receive_acknowledgement(&mut self, initiator: &Initiator, header: &Header) {
        let status = match header.syndrome {
            Syndrome::Ack => return,
            Syndrome::ReceiverNotReady(timer) => return self.wait_for_receiver(initiator, timer),
            Syndrome::Nak(Nak::Sequence) => {
                return self.recover(initiator, "the responder misses a packet", true)
            }
            Syndrome::Nak(Nak::InvalidRequest) => Status::RemoteInvalid,
            Syndrome::Nak(Nak::RemoteAccess) => Status::RemoteAccess,
            Syndrome::Nak(Nak::RemoteOperation) => Status::RemoteOperation,
        };
        let failure = CompletionError {
            status,
            code: header.extension.return_code,
            why: "the responder refused it",
        };
        self.fail_oldest(initiator, failure);
    }

    /// Stores a READ's data or an atomic's result for the oldest request, and completes that after
    /// its last response.
    #[inline]
    fn receive_result(
        &mut self,
        initiator: &Initiator,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<(), SourceFault> {
        let deadline = initiator.attributes.ack_deadline(self.now);
        match self.store_result(initiator, packet, spans) {
            Ok(count) => {
                if let Some(window) = self.window(initiator) {
                    window.acknowledge(window.oldest_psn() + u64::from(count), deadline);
                }
                self.retire(initiator);
            }
            Err(StoreError::Request(failure)) => self.fail_oldest(initiator, failure),
            Err(StoreError::Source) => return Err(SourceFault),
            Err(StoreError::Destination(offset)) => {
                let memory = &*self.memory;
                let absent = ScatterList { memory, spans }.absent_pages(offset, true);
                if !self.wait_for_pages(initiator.pte, Side::Requester, absent) {
                    self.fail_oldest(initiator, DmaFault.into());
                } else if let Some(window) = self.window(initiator) {
                    // The response is asked for again once the page is there.
                    window.go_back();
                }
            }
        }
        Ok(())
    }

    /// Checks responses against the oldest request, and copies their data to its buffer. Returns
    /// how many it has taken: none if they answer another kind of request.
    #[inline]
    fn store_result(
        &self,
        initiator: &Initiator,
        packet: &Packet,
        spans: &mut Vec<Span>,
    ) -> Result<u32, StoreError> {
        let header = &packet.header;
        let txq = (self.ptes.get(initiator.pte)).and_then(|pte| pte.txq.as_ref());
        let oldest = txq.and_then(|txq| {
            let request = txq.window.oldest()?;
            let message = request.message()?;
            (message.kind.response() == Some(header.kind)).then(|| {
                (
                    message,
                    request.mtu,
                    request.offset(txq.window.oldest_psn()),
                )
            })
        });
        let Some((message, mtu, offset)) = oldest else {
            return Ok(0);
        };

        let (len, left) = (packet.payload.len(), message.data_len() - offset);
        let fits = match header.last {
            true => len == left,
            false => len < left && len != 0 && len % mtu.bytes() == 0,
        };
        if !fits || packet_count(len, mtu) != packet.count() {
            return Err(StoreError::Request(CompletionError {
                status: Status::LocalLength,
                code: ReturnCode::Dropped,
                why: "the response's packets do not fit the request and its path MTU",
            }));
        }
        self.resolve_result(initiator, message, spans)
            .map_err(StoreError::Request)?;
        let memory = &*self.memory;
        let buffer = ScatterList { memory, spans };
        let stored = match message.command.command {
            Command::FetchingAtomic => (buffer.write(0, &header.operand.to_le_bytes()))
                .map_err(|DmaFault| CopyFault::Destination),
            _ => packet.payload.copy_to(&buffer, offset),
        };
        match stored {
            Ok(()) => Ok(packet.count()),
            Err(CopyFault::Destination) => Err(StoreError::Destination(offset)),
            Err(CopyFault::Source) => Err(StoreError::Source),
        }
    }

    /// Retransmits from a packet that is known to be missing. A responder says so only once, which
    /// is `explicit`. But every response after a missing one shows the gap, so then only the first
    /// counts.
    fn recover(&mut self, initiator: &Initiator, why: &'static str, explicit: bool) {
        let window = self.window(initiator);
        if window.is_some_and(|window| window.is_waiting() && (explicit || !window.recovering)) {
            self.count(initiator.pte, Counter::TxSequenceErrors, 1);
            self.retry(initiator, why);
        }
    }

    /// Goes back to the oldest unacknowledged packet. If no retry is left, an armed PTE migrates,
    /// and any other fails the request.
    pub(super) fn retry(&mut self, initiator: &Initiator, why: &'static str) {
        let Some(window) = self.window(initiator) else {
            return;
        };
        window.go_back();
        let rejected = window.rejected.take();
        if window.retries >= initiator.attributes.retry_count {
            if self.migrate_if_armed(initiator.pte, why) {
                return;
            }
            let failure = CompletionError {
                status: Status::RetryExceeded,
                code: rejected.unwrap_or(ReturnCode::Undeliverable),
                why,
            };
            return self.fail_oldest(initiator, failure);
        }
        window.retries += 1;
        trace!(self, "pte {}: will try again: {why}", initiator.pte);
        self.count(initiator.pte, Counter::TxRetries, 1);
    }

    /// Handles an RNR NAK: arranges to retransmit after the delay that it asks for, or fails the
    /// request if no RNR retry is left.
    fn wait_for_receiver(&mut self, initiator: &Initiator, timer: u8) {
        let (now, limit) = (self.now, initiator.attributes.rnr_retry);
        let Some(window) = self.window(initiator).filter(|it| it.resume_at.is_none()) else {
            return;
        };
        window.go_back();
        if limit != RNR_RETRY_FOR_EVER && window.rnr_retries >= limit {
            let failure = CompletionError {
                status: Status::RnrRetryExceeded,
                code: ReturnCode::EntryNotFound,
                why: "the target has no receive, or is waiting for a page",
            };
            return self.fail_oldest(initiator, failure);
        }
        // The responder is there, so losses before this do not count against the request.
        window.retries = 0;
        window.rnr_retries = window.rnr_retries.saturating_add(1);
        window.resume_at = Some(now + rnr_timer_delay(timer));
        self.count(initiator.pte, Counter::TxRnrRetries, 1);
    }

    /// Completes the oldest request with an error.
    fn fail_oldest(&mut self, initiator: &Initiator, failure: CompletionError) {
        if let Some(window) = self.window(initiator) {
            window.fail_oldest(failure);
        }
        self.retire(initiator);
    }
}

#[cfg(test)]
mod tests {
    use super::rnr_timer_delay;

    #[test]
    fn rnr_timer_codes_are_infinibands() {
        let microseconds =
            [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| rnr_timer_delay(code) / 1000);
        assert_eq!(
            microseconds,
            [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]
        );
    }
}
