// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Automatic path migration (IBTA volume 1, 17.2.8): a connected PTE's alternate path, and when it
//! moves there.
//!
//! The driver takes a PTE from Migrated to Rearm, which clears the MigReq bit of its packets. A
//! packet with that bit clear takes it from Rearm to Armed. It goes from Armed to Migrated when the
//! driver says so, when its retries run out, or on a packet with the bit set.

use super::admin::{require, AdminResult};
use super::path::set_route;
use super::pte::Pte;
use super::{trace, Nic};
use crate::packet::Header;
use crate::proto::admin::{
    AdminStatus, AlternatePath, MigrationState, PteModify, PteState, Transport,
};
use crate::proto::counter::Counter;
use crate::proto::notify::NotificationKind;
use crate::proto::port::{GUIDS, PKEYS};
use crate::subnet::{pkeys_match, Port};

/// A PTE's path migration state and its alternate path.
#[derive(Default)]
pub(super) struct Migration {
    pub(super) state: MigrationState,
    /// There is always one unless the state is `Migrated`.
    alternate: Option<Box<AlternatePath>>,
    /// The driver has been told of a packet that did not fit this alternate path.
    failure_reported: bool,
}

/// Whether a packet's P_Key matches the port's at `index`.
fn has_pkey(header: &Header, port: &Port, index: u8) -> bool {
    (port.pkeys.get(usize::from(index))).is_some_and(|&own| pkeys_match(own, header.pkey))
}

impl Pte {
    /// Checks what a `PteModify` says about the alternate path and the path migration state.
    pub(super) fn check_migration(&self, request: &PteModify) -> AdminResult<()> {
        let (state, alternate) = (self.migration.state, &request.alternate);
        require(
            !request.unless_migrated || state != MigrationState::Migrated,
            AdminStatus::BadState,
        )?;
        if request.set_alternate {
            let in_tables = usize::from(alternate.pkey_index) < PKEYS
                && usize::from(alternate.av.sgid_index) < GUIDS;
            require(
                in_tables && self.transport.is_connected(),
                AdminStatus::Invalid,
            )?;
        }
        let loaded = request.set_alternate || self.migration.alternate.is_some();
        match request.migration {
            _ if !request.set_migration => Ok(()),
            MigrationState::Rearm => require(loaded, AdminStatus::BadState),
            MigrationState::Armed => Err(AdminStatus::Invalid),
            MigrationState::Migrated => {
                require(state != MigrationState::Rearm, AdminStatus::BadState)
            }
        }
    }

    /// Whether a packet's MigReq bit would arm the PTE or make it migrate.
    #[inline]
    pub(super) fn is_migration_advanced_by(&self, header: &Header) -> bool {
        let state = self.migration.state;
        state != MigrationState::Migrated
            && header.mig_req == (state == MigrationState::Armed)
            && self.state != PteState::Error
            // A rejection says nothing about the peer, and may come from another VNI.
            && !header.is_rejection()
    }

    /// Returns the alternate path, if a packet has come by it from the PTE's peer: with its LIDs,
    /// GIDs and partition. Each end chooses its own SL, so that is not compared.
    #[cold]
    pub(super) fn alternate_path_of(&self, header: &Header, port: &Port) -> Option<&AlternatePath> {
        let alternate = self.migration.alternate.as_deref()?;
        let mut back = Header::default();
        set_route(&mut back, port, &alternate.av, alternate.pkey_index.into());
        let fits = (header.slid, header.dlid) == (back.dlid, back.slid)
            && header.grh.map(|it| (it.sgid, it.dgid)) == back.grh.map(|it| (it.dgid, it.sgid))
            && has_pkey(header, port, alternate.pkey_index)
            && (self.transport == Transport::Uc || header.source_qp == self.attributes.peer);
        fits.then_some(alternate)
    }

    /// Whether a packet is in the partition of either of the PTE's paths.
    #[cold]
    pub(super) fn shares_partition_with(&self, header: &Header, port: &Port) -> bool {
        let alternate = self.migration.alternate.as_ref();
        has_pkey(header, port, self.attributes.pkey_index)
            || alternate.is_some_and(|it| has_pkey(header, port, it.pkey_index))
    }

    /// Sets the path migration state, also for the responses that have yet to be sent.
    fn set_migration_state(&mut self, state: MigrationState) {
        self.migration.state = state;
        if let Some(responder) = &mut self.responder {
            responder.path_changed = true;
        }
    }
}

impl Nic {
    /// Loads the alternate path and sets the path migration state, as far as a `PteModify` that has
    /// passed [`Pte::check_migration`] asks.
    pub(super) fn modify_migration(&mut self, request: &PteModify) {
        let Some(pte) = self.ptes.get_mut(request.pte) else {
            return;
        };
        if request.set_alternate {
            pte.migration.alternate = Some(Box::new(request.alternate));
        }
        if request.set_alternate || request.set_migration {
            pte.migration.failure_reported = false;
        }
        match request.migration {
            _ if !request.set_migration => {}
            MigrationState::Migrated => _ = self.migrate_if_armed(request.pte, "its driver asks"),
            state => pte.set_migration_state(state),
        }
    }

    /// Arms a PTE or makes it migrate, for a packet that it has accepted.
    #[cold]
    pub(super) fn advance_migration(&mut self, index: u16) {
        if !self.migrate_if_armed(index, "its peer has migrated") {
            trace!(self, "pte {index}: armed for path migration");
            (self.ptes).update(index, |pte| pte.migration.state = MigrationState::Armed);
        }
    }

    /// Makes an armed PTE's alternate path its path, has its unacknowledged packets sent again on
    /// that, and tells the driver. Returns `false` if the PTE is not armed.
    #[cold]
    pub(super) fn migrate_if_armed(&mut self, index: u16, why: &str) -> bool {
        let armed = |pte: &&mut Pte| pte.migration.state == MigrationState::Armed;
        let Some(pte) = self.ptes.get_mut(index).filter(armed) else {
            return false;
        };
        let Some(alternate) = pte.migration.alternate.take() else {
            return false;
        };
        let attributes = &mut pte.attributes;
        attributes.av = alternate.av;
        (attributes.pkey_index, attributes.timeout) = (alternate.pkey_index, alternate.timeout);
        pte.set_migration_state(MigrationState::Migrated);
        if let Some(txq) = &mut pte.txq {
            txq.window.restart();
            let cmdq = txq.ring.index;
            self.wake(cmdq);
        }
        trace!(self, "pte {index}: migrates to its alternate path: {why}");
        self.counters[Counter::PathMigrations] += 1;
        self.notify_pte(index, NotificationKind::PteMigrated);
        true
    }

    /// Tells the driver that a packet for `endpoint` has asked to migrate by the wrong path, but
    /// only once until the driver sets the alternate path or the state again. So a peer cannot
    /// fill the notification queue.
    pub(super) fn report_wrong_path(&mut self, endpoint: u32) {
        let Some(&index) = self.endpoints.get(&endpoint) else {
            return;
        };
        let pte = self.ptes.get_mut(index);
        if pte.is_some_and(|pte| !std::mem::replace(&mut pte.migration.failure_reported, true)) {
            self.notify_pte(index, NotificationKind::PteMigrationFailed);
        }
    }
}
