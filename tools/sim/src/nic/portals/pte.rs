// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Portals PTEs: their addresses, their states, and the list entries that they hold.

use std::collections::{BTreeMap, VecDeque};

use super::list::{Entry, Unexpected};
use super::Handle;
use crate::nic::admin::{require, AdminResult};
use crate::nic::{trace, Nic};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::layout::Layout;
use crate::proto::portals::admin::{
    EntryInvalidate, List, PortalCreate, PortalDestroy, PortalInfo, PortalMap, PortalOptions,
    PortalQuery, PortalState, PortalTransition, UnexpectedOffsets, UnexpectedQuery,
};
use crate::proto::portals::event::{EventKind, NewState, PortalEvent, StateReason};
use crate::proto::portals::{LES, PORTALS};

/// The bits of a drop count.
const DROP_COUNT_MASK: u32 = (1 << 24) - 1;

/// A VNI, a process id and a portal index.
pub(super) type Address = (u16, u16, u8);

/// One of a PTE's lists of entries.
#[derive(Default)]
pub(super) struct EntryList {
    /// The entries, oldest first.
    pub(super) entries: VecDeque<Entry>,
    /// Why an append failed. Later ones fail too, and so keep their order, until one restarts.
    pub(super) failure: Option<ReturnCode>,
}

/// A PTE.
#[derive(Default)]
pub(super) struct Pte {
    /// Its owner.
    pub(super) lni: u16,
    /// That one's account.
    pub(super) account: u16,
    /// Its serial number.
    pub(super) serial: u64,
    /// Its event queue.
    pub(super) eq: Handle,
    /// Its options.
    pub(super) options: PortalOptions,
    /// Its state.
    pub(super) state: PortalState,
    /// The messages that it has refused while disabled, if it has ever been anything else.
    drop_count: Option<u32>,
    /// Its priority, overflow and request lists.
    pub(super) lists: [EntryList; 3],
    /// Its unexpected headers, oldest first.
    pub(super) unexpected: VecDeque<Unexpected>,
    /// The list and the buffer id of each transfer that is under way, by serial number.
    pub(super) transfers: BTreeMap<u64, (List, u16)>,
}

impl Pte {
    /// Returns its drop count.
    pub(super) fn drop_count(&self) -> u32 {
        self.drop_count.unwrap_or(0) & DROP_COUNT_MASK
    }

    /// Counts a message that it has refused because it is disabled.
    pub(super) fn count_drop(&mut self) {
        self.drop_count = self.drop_count.map(|count| count.wrapping_add(1));
    }

    /// Whether a lack of list entries hands its matching to software, and does not disable it.
    pub(super) fn is_hybrid(&self) -> bool {
        let has_requests = !self.lists[List::Request as usize].entries.is_empty();
        self.options.flow_control && self.state == PortalState::Enabled && has_requests
    }

    /// Removes the oldest entry of a list that has a buffer id.
    pub(super) fn remove_entry(&mut self, list: List, buffer_id: u16) -> Option<Entry> {
        let entries = &mut self.lists.get_mut(list as usize)?.entries;
        entries.remove(
            entries
                .iter()
                .position(|it| it.command.buffer_id == buffer_id)?,
        )
    }
}

impl Nic {
    /// Executes `PortalCreate`.
    pub(super) fn create_portal(&mut self, request: PortalCreate) -> AdminResult {
        let account = self.portals.lnis.lookup(request.lni)?.account;
        let eq = (self.own_eq(request.lni, request.eq)).ok_or(AdminStatus::Denied)?;
        let pte = Pte {
            lni: request.lni,
            account,
            serial: self.next_serial(),
            eq,
            options: request.options,
            ..Pte::default()
        };
        self.portals.ptes.insert(request.pte, pte)?;
        self.portals.lnis.lookup_mut(request.lni)?.objects += 1;
        self.add_eq_users(eq, 1);
        Ok(Empty {})
    }

    /// Executes `PortalDestroy`.
    pub(super) fn destroy_portal(&mut self, request: PortalDestroy) -> AdminResult {
        self.disconnect_portal(request.pte);
        let pte = self.portals.ptes.remove(request.pte, |_| false)?;
        let entries: usize = pte.lists.iter().map(|list| list.entries.len()).sum();
        self.release_les(pte.account, (entries + pte.unexpected.len()) as u32);
        self.add_eq_users(pte.eq, -1);
        self.disown(pte.lni)
    }

    /// Takes a PTE's addresses away, and fails its transfers.
    pub(super) fn disconnect_portal(&mut self, pte: u16) {
        self.portals.addresses.retain(|_, other| *other != pte);
        self.portals.ptes.update(pte, |pte| pte.transfers.clear());
    }

    /// Executes `PortalMap`.
    pub(super) fn map_portal(&mut self, request: PortalMap) -> AdminResult {
        let lni = self.portals.ptes.lookup(request.pte)?.lni;
        let revoked = self.portals.lnis.lookup(lni)?.revoked;
        let (addresses, address) = (
            &mut self.portals.addresses,
            (request.vni, request.pid, request.index),
        );
        if request.remove {
            // A revocation has removed the address already.
            let owned = addresses.get(&address) == Some(&request.pte);
            require(owned || revoked, AdminStatus::NotFound)?;
            if owned {
                addresses.remove(&address);
            }
            return Ok(Empty {});
        }
        require(request.vni != 0, AdminStatus::Invalid)?;
        require(!revoked, AdminStatus::BadState)?;
        require(!addresses.contains_key(&address), AdminStatus::Exists)?;
        require(addresses.len() < PORTALS as usize, AdminStatus::NoSpace)?;
        addresses.insert(address, request.pte);
        Ok(Empty {})
    }

    /// Executes `PortalQuery`.
    pub(super) fn query_portal(&mut self, request: PortalQuery) -> AdminResult<PortalInfo> {
        let pte = self.portals.ptes.lookup(request.pte)?;
        Ok(PortalInfo {
            state: pte.state,
            drop_count: pte.drop_count(),
            unexpected: pte.unexpected.len() as u32,
        })
    }

    /// Executes `UnexpectedQuery`.
    pub(super) fn query_unexpected(
        &mut self,
        request: UnexpectedQuery,
    ) -> AdminResult<UnexpectedOffsets> {
        let headers = &self.portals.ptes.lookup(request.pte)?.unexpected;
        let header = |index: usize| headers.get(request.first as usize + index);
        let offsets = std::array::from_fn(|it| header(it).map_or(0, |it| it.message.remote_offset));
        Ok(UnexpectedOffsets { offsets })
    }

    /// Executes `PortalTransition`.
    pub(super) fn transition_portal(&mut self, request: PortalTransition) -> AdminResult {
        let pte = self.portals.ptes.lookup(request.pte)?;
        let ready = pte.state == PortalState::Disabled && pte.drop_count() == request.drop_count;
        require(ready, AdminStatus::BadState)?;
        self.change_portal_state(request.pte, PortalState::SoftwareManaged, None);
        Ok(Empty {})
    }

    /// Executes `EntryInvalidate`.
    pub(super) fn invalidate_entry(&mut self, request: EntryInvalidate) -> AdminResult {
        let pte = self.portals.ptes.lookup_mut(request.pte)?;
        (pte.transfers).retain(|_, entry| *entry != (request.list, request.buffer_id));
        Ok(Empty {})
    }

    /// Gives a PTE a state, on a command or else for a reason of the device's, and reports that.
    pub(super) fn change_portal_state(
        &mut self,
        index: u16,
        state: PortalState,
        reason: Option<StateReason>,
    ) {
        let Some(pte) = self.portals.ptes.get_mut(index) else {
            return;
        };
        pte.state = state;
        if state != PortalState::Disabled {
            pte.drop_count = Some(0);
        }
        if let Some(reason) = reason {
            trace!(self, "portals pte {index}: {state:?} for {reason:?}");
            self.counters[match state {
                PortalState::Disabled => Counter::PortalsFlowControl,
                _ => Counter::PortalsSoftwareMatching,
            }] += 1;
        }
        self.report_portal_state(index, reason, ReturnCode::Ok);
    }

    /// Posts a PTE's `StateChange` event.
    pub(super) fn report_portal_state(
        &mut self,
        index: u16,
        reason: Option<StateReason>,
        code: ReturnCode,
    ) {
        let Some(pte) = self.portals.ptes.get(index) else {
            return;
        };
        let [word] = NewState {
            state: pte.state as u8,
            reason: reason.unwrap_or_default(),
            automatic: reason.is_some(),
        }
        .encode();
        let event = PortalEvent {
            initiator: word as u32,
            pte: index,
            kind: EventKind::StateChange,
            return_code: code,
            ..PortalEvent::default()
        };
        self.post_long(pte.eq, event);
    }

    /// Takes a list entry for an account, if it may have another.
    #[inline]
    pub(super) fn take_le(&mut self, account: u16) -> bool {
        let held = &mut self.accounts[account];
        if held.info.les >= held.le_limit || self.portals.les >= LES {
            self.count_failure(account, Counter::AppendNoSpace);
            return false;
        }
        held.info.les += 1;
        self.portals.les += 1;
        true
    }

    /// Gives an account's list entries back.
    #[inline]
    pub(super) fn release_les(&mut self, account: u16, count: u32) {
        self.accounts[account].info.les -= count;
        self.portals.les -= count;
    }
}
