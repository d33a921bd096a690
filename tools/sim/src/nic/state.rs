// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A PTE's state: what the driver asks for, and what errors bring about.

use super::admin::{require, AdminResult};
use super::migration::Migration;
use super::requester::SendWindow;
use super::responder::Responder;
use super::{trace, Nic};
use crate::packet::Mtu;
use crate::proto::admin::{
    AdminStatus, Empty, PteInfo, PteModify, PteQuery, PteState, Transport, MAX_READ_DEPTH,
};
use crate::proto::notify::NotificationKind;
use crate::proto::port::{GUIDS, PKEYS};

impl Nic {
    /// Executes `PteModify`, the device's side of Modify QP: sets the attributes and changes state.
    pub(super) fn modify_pte(&mut self, request: PteModify) -> AdminResult {
        let (index, attributes) = (request.pte, request.attributes);
        self.drain_tgq(index);
        let connection = self.next_connection();
        let pte = self.ptes.lookup_mut(index)?;
        let in_tables = usize::from(attributes.pkey_index) < PKEYS
            && usize::from(attributes.av.sgid_index) < GUIDS;
        let depth = attributes
            .initiator_depth
            .max(attributes.responder_resources);
        let in_range = depth <= MAX_READ_DEPTH
            && (attributes.is_implicit() || Mtu::from_code(attributes.mtu).is_some());
        require(
            in_tables && in_range && pte.transport != Transport::Shared,
            AdminStatus::Invalid,
        )?;
        let state = if request.keep_state {
            pte.state
        } else {
            request.state
        };
        if !matches!(state, PteState::Reset | PteState::Error) {
            require(
                !self.domains.lookup(pte.domain)?.revoked,
                AdminStatus::Denied,
            )?;
            require(pte.state != PteState::Error, AdminStatus::BadState)?;
        }
        pte.check_migration(&request)?;
        let window = pte.txq.as_mut().map(|txq| &mut txq.window);
        if let Some(window) = window.filter(|_| request.set_send_psn) {
            require(window.is_empty(), AdminStatus::BadState)?;
            *window = SendWindow::new(request.send_psn, connection);
        }
        if request.set_receive_psn {
            pte.responder = Some(Responder::new(request.receive_psn));
            pte.repeats_nak = false;
        }

        let limit_changes = pte.attributes.rate_limit != attributes.rate_limit;
        pte.attributes = attributes;
        if let Some(txq) = pte.txq.as_mut().filter(|_| limit_changes) {
            txq.window.paced_until = 0;
            self.schedule_txq(index);
        }
        self.modify_migration(&request);
        let pte = self.ptes.lookup_mut(index)?;
        let shared = pte.shared;
        match state {
            _ if request.keep_state => {}
            PteState::Error => self.fail_pte(index, None),
            PteState::Reset => {
                pte.state = state;
                pte.migration = Migration::default();
                pte.lists.receives = Default::default();
                (pte.responder, pte.repeats_nak) = (None, false);
                if let Some(tgq) = &mut pte.tgq {
                    tgq.skip(&self.memory);
                }
                if let Some(txq) = &mut pte.txq {
                    txq.window = SendWindow::new(0, connection);
                    txq.generated.clear();
                    txq.ring.skip(&self.memory);
                }
                self.cancel_faults(index);
                self.schedule_txq(index);
            }
            _ => {
                let connected = matches!(
                    pte.transport,
                    Transport::Rc | Transport::Uc | Transport::XrcTarget
                );
                pte.notify_established = connected && state == PteState::ReadyToReceive;
                pte.notify_drained =
                    state == PteState::Drained && (request.notify_drained || pte.notify_drained);
                pte.state = state;
                self.schedule_txq(index);
            }
        }
        self.flush_abandoned_tags(shared);
        Ok(Empty {})
    }

    /// Executes `PteQuery`, after the target commands that are waiting, so that its counts are
    /// exact.
    pub(super) fn query_pte(&mut self, request: PteQuery) -> AdminResult<PteInfo> {
        self.drain_tgq(request.pte);
        let pte = self.ptes.lookup(request.pte)?;
        Ok(PteInfo {
            state: pte.state,
            draining: pte.state == PteState::Drained
                && pte.txq.as_ref().is_some_and(|txq| !txq.window.is_empty()),
            migration: pte.migration.state,
            limit: pte.lists.limit,
            receives: pte.lists.receives.len() as u32,
            regions: pte.lists.regions().len() as u32,
        })
    }

    /// Gives a PTE's TXQ a turn, in which it acts on the PTE's new state.
    pub(super) fn schedule_txq(&mut self, pte: u16) {
        if let Some(txq) = self.ptes.get(pte).and_then(|pte| pte.txq.as_ref()) {
            self.make_ready(txq.ring.index);
        }
    }

    /// Puts a PTE in error and flushes its work. `event` is the asynchronous event to send, or
    /// `None` if a completion has told the driver already.
    pub(super) fn fail_pte(&mut self, index: u16, event: Option<NotificationKind>) {
        let Some(pte) = self.ptes.get_mut(index) else {
            return;
        };
        pte.repeats_nak = false;
        if let Some(responder) = &mut pte.responder {
            responder.abandon_message();
        }
        if pte.state == PteState::Error {
            return;
        }
        trace!(self, "pte {index}: {:?} -> Error", pte.state);
        pte.state = PteState::Error;
        if pte.transport == Transport::Shared {
            return self.notify_pte(index, NotificationKind::SharedFatal);
        }
        let shared = pte.shared;
        let takes_from_shared = shared != 0 || pte.transport == Transport::XrcTarget;
        let (receives, tgq) = (
            std::mem::take(&mut pte.lists.receives),
            pte.tgq.as_ref().map(|tgq| tgq.index),
        );
        if let Some(event) = event {
            self.notify_pte(index, event);
        }
        for receive in receives {
            self.flush_receive(index, &receive);
        }
        if let Some(tgq) = tgq {
            self.make_ready(tgq);
        }
        self.cancel_faults(index);
        self.flush_abandoned_tags(shared);
        self.schedule_txq(index);
        if takes_from_shared {
            self.notify_pte(index, NotificationKind::PteLastReceive);
        }
    }
}
