// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The target's end of a message: finding the PTE that accepts it.
//!
//! [`region`] and [`receive`] then find the memory. All of it is done again for each piece.

mod receive;
mod region;

use super::{trace, CompletionError, Nic};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{HeaderKind, ReturnCode, Status};
use crate::proto::command::{AddressSlot, DmaCommand};
use crate::proto::counter::Counter;
use crate::proto::event::TargetEvent;
use crate::proto::key::VNI_MASK;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;
use crate::switch::{pkeys_match, Port};
use crate::SECOND;

/// How many waiting target commands are executed when a message finds no match, before it is
/// matched again. The entry that it needs may still be in the TGQ.
const TGQ_LOOKAHEAD: u32 = 1024;

/// What the target learns about a message, in place of packet headers. The initiator's NIC fills in
/// all but the command and the address, so user space cannot forge those fields.
pub(crate) struct MessageHeader<'a> {
    pub(crate) command: &'a DmaCommand,
    pub(crate) address: &'a AddressSlot,
    pub(crate) transport: Transport,
    /// `None` for the switch's own packets, which have neither a VNI nor a Q_Key.
    pub(crate) vni: Option<u16>,
    pub(crate) slid: u16,
    pub(crate) source: u32,
    pub(crate) pkey: u16,
}

/// Why a message was not delivered, which decides whether the initiator retries it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TransferError {
    /// No PTE accepted it, as if the packet was lost. It has a return code and text for the trace.
    Unreachable(ReturnCode, &'static str),
    /// An RNR NAK: no receive matched. It has the target's RNR timer code.
    ReceiverNotReady(u8),
    /// An error that no retry can cure.
    Failed(CompletionError),
}

impl From<CompletionError> for TransferError {
    fn from(failure: CompletionError) -> Self {
        Self::Failed(failure)
    }
}

/// The PTE that has accepted a message, with the domain, receive list and EQ that the message uses.
pub(crate) struct Target {
    pte: u16,
    serial: u64,
    endpoint: u32,
    transport: Transport,
    access: Access,
    pkey_index: u8,
    /// The message's, with the VNI filled in.
    match_bits: u64,
    /// The domain of regions and keys.
    domain: u16,
    /// The PTE that holds the receives, and the EQ of their events.
    list_pte: u16,
    eq: u16,
}

/// Whether a PTE of transport `target` accepts messages from one of transport `initiator`.
fn transports_compatible(initiator: Transport, target: Transport) -> bool {
    use Transport::*;
    matches!(
        (initiator, target),
        (Rc, Rc)
            | (Uc, Uc)
            | (Ru, Ru)
            | (XrcInitiator, XrcTarget)
            | (Smi, Smi)
            | (Ud | Gsi, Ud | Gsi)
    )
}

impl Nic {
    /// Finds the PTE that accepts a message for `endpoint`, and for XRC its SRQ. If none does, this
    /// counts the message and changes no PTE's state.
    #[inline]
    pub(crate) fn accept(
        &mut self,
        header: &MessageHeader,
        endpoint: u32,
        port: &mut Port,
    ) -> Result<Target, TransferError> {
        let mut target =
            self.find_target(header, endpoint, port)
                .map_err(|(counter, code, why)| {
                    trace!(
                        self,
                        "endpoint {endpoint}: message from lid {} refused with {code:?}: {why}",
                        header.slid
                    );
                    self.counters[counter] += 1;
                    match counter {
                        Counter::RxVniMismatch => {
                            return TransferError::Failed(CompletionError {
                                status: Status::RetryExceeded,
                                code,
                                why,
                            })
                        }
                        Counter::RxPkeyMismatch => port.counters.pkey_violations += 1,
                        Counter::RxQkeyMismatch => port.counters.qkey_violations += 1,
                        _ => {}
                    }
                    TransferError::Unreachable(code, why)
                })?;
        if self
            .ptes
            .get_mut(target.pte)
            .is_some_and(|pte| std::mem::take(&mut pte.notify_established))
        {
            self.notify_pte(target.pte, NotificationKind::PteEstablished);
        }
        if target.transport == Transport::XrcTarget {
            let index = header.address.shared_list;
            let shared = self
                .ptes
                .get(index)
                .filter(|pte| pte.xrc_domain == target.domain && pte.state != PteState::Error);
            let Some(shared) = shared else {
                return Err(self.refuse_invalid(
                    &target,
                    ReturnCode::PtlteNotFound,
                    "the XRC domain has no such shared PTE",
                ));
            };
            (target.domain, target.list_pte, target.eq) = (shared.domain, index as u16, shared.eq);
        }
        Ok(target)
    }

    /// Looks up the PTE at `endpoint`, and checks the message's VNI, transport, P_Key, source and
    /// Q_Key against it.
    #[inline]
    fn find_target(
        &self,
        header: &MessageHeader,
        endpoint: u32,
        port: &Port,
    ) -> Result<Target, (Counter, ReturnCode, &'static str)> {
        let check = |condition, counter, code, why| {
            if condition {
                Ok(())
            } else {
                Err((counter, code, why))
            }
        };
        let (index, pte) = self
            .endpoints
            .get(&endpoint)
            .and_then(|&index| Some((index, self.ptes.get(index)?)))
            .filter(|_| self.is_running())
            .ok_or((
                Counter::RxNoEndpoint,
                ReturnCode::PtlteNotFound,
                "there is no such endpoint",
            ))?;
        let (attributes, vni) = (&pte.attributes, pte.profile.vni.get());
        check(
            header.vni.is_none_or(|theirs| theirs == vni),
            Counter::RxVniMismatch,
            ReturnCode::VniNotFound,
            "the endpoint is in another VNI",
        )?;
        check(
            transports_compatible(header.transport, pte.transport),
            Counter::RxWrongPeer,
            ReturnCode::NoMatchingConn,
            "the endpoint has another transport",
        )?;
        let ready = !matches!(
            pte.state,
            PteState::Reset | PteState::Init | PteState::Error
        );
        check(
            ready,
            Counter::RxNoEndpoint,
            ReturnCode::PtDisabled,
            "the endpoint is not ready to receive",
        )?;

        let matches = |index: &u8| {
            port.pkeys
                .get(usize::from(*index))
                .is_some_and(|&own| pkeys_match(own, header.pkey))
        };
        let pkey_index = match pte.transport {
            Transport::Smi => Some(0),
            Transport::Gsi => (0..port.pkeys.len() as u8).find(matches),
            _ => Some(attributes.pkey_index).filter(matches),
        }
        .ok_or((
            Counter::RxPkeyMismatch,
            ReturnCode::Undeliverable,
            "the endpoint is in another partition",
        ))?;
        match pte.transport {
            Transport::Rc | Transport::Uc | Transport::XrcTarget => {
                let peer = attributes.peer == header.source && attributes.av.dlid == header.slid;
                check(
                    peer,
                    Counter::RxWrongPeer,
                    ReturnCode::NoMatchingConn,
                    "the endpoint has another peer",
                )?;
            }
            Transport::Ud | Transport::Gsi if header.vni.is_some() => {
                check(
                    attributes.qkey == header.address.qkey,
                    Counter::RxQkeyMismatch,
                    ReturnCode::Dropped,
                    "the endpoint has another Q_Key",
                )?;
            }
            _ => {}
        }
        Ok(Target {
            pte: index,
            serial: pte.serial,
            endpoint,
            transport: pte.transport,
            access: attributes.access,
            pkey_index,
            match_bits: (header.command.match_bits & !VNI_MASK) | u64::from(vni),
            domain: pte.domain,
            list_pte: if pte.shared == 0 { index } else { pte.shared },
            eq: pte.eq,
        })
    }

    /// Refuses a message that a PTE has accepted. That ends a reliable connection.
    #[cold]
    fn refuse(
        &mut self,
        target: &Target,
        counter: Counter,
        failure: CompletionError,
        event: Option<NotificationKind>,
    ) -> TransferError {
        trace!(self, "pte {}: message refused with {failure}", target.pte);
        self.counters[counter] += 1;
        if matches!(target.transport, Transport::Rc | Transport::XrcTarget) {
            self.fail_pte(target.pte, event);
        }
        TransferError::Failed(failure)
    }

    /// Refuses a message with a remote invalid request error.
    pub(crate) fn refuse_invalid(
        &mut self,
        target: &Target,
        code: ReturnCode,
        why: &'static str,
    ) -> TransferError {
        let failure = CompletionError {
            status: Status::RemoteInvalid,
            code,
            why,
        };
        self.refuse(
            target,
            Counter::RxInvalidRequest,
            failure,
            Some(NotificationKind::PteInvalidRequest),
        )
    }

    /// Adds a message that was served to the NIC's receive counters.
    pub(crate) fn count_received(&mut self, len: u64) {
        self.counters[Counter::RxMessages] += 1;
        self.counters[Counter::RxBytes] += len;
    }

    /// Returns a successful target event with only the time and the endpoint filled in.
    fn base_event(&self, endpoint: u32) -> TargetEvent {
        TargetEvent {
            timestamp_ns: (self.now % SECOND) as u32,
            timestamp_sec: (self.now / SECOND % 4) as u8,
            timestamp: self.now,
            endpoint,
            ..Default::default()
        }
    }

    /// Returns a successful target event for a message, without the list entry's fields.
    #[inline]
    fn message_event(&self, target: &Target, header: &MessageHeader) -> TargetEvent {
        let command = header.command;
        TargetEvent {
            header_data: command.header_data,
            initiator: header.slid.into(),
            match_bits: target.match_bits,
            vni: (target.match_bits & VNI_MASK) as u16,
            mlength: command.request_len,
            rlength: command.request_len,
            source: header.source,
            pkey_index: target.pkey_index,
            sl: header.address.av.sl,
            header_kind: command.header_kind,
            rdma: command.rdma && command.header_kind != HeaderKind::Plain,
            ..self.base_event(target.endpoint)
        }
    }
}
