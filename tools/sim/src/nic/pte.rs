// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Portal table entries: creating, sharing and destroying them.

use std::cell::Cell;

use super::admin::{require, AdminResult};
use super::cmdq::CommandRing;
use super::group::CommProfile;
use super::list::PteLists;
use super::migration::Migration;
use super::paging::FaultStates;
use super::responder::Responder;
use super::tags::TagList;
use super::txq::Txq;
use super::{Nic, LIMITS};
use crate::proto::admin::{
    AdminStatus, Empty, PteAttributes, PteCreate, PteDestroy, PteState, SharedModify, Transport,
};
use crate::proto::counter::Counter;
use crate::proto::tag::MAX_TAGS;

/// The most receives that one PTE can hold: one for each `buffer_id`.
const MAX_RECEIVES: u32 = 1 << 16;

/// A portal table entry: the NIC's state for one QP or SRQ.
pub(super) struct Pte {
    pub(super) serial: u64,
    pub(super) cookie: u32,
    pub(super) transport: Transport,
    pub(super) endpoint: u32,
    pub(super) domain: u16,
    pub(super) profile: CommProfile,
    /// The EQ of target events, the PTE that supplies receives, and the XRC domain; each may be 0.
    pub(super) eq: u16,
    pub(super) shared: u16,
    pub(super) xrc_domain: u16,
    /// The PTEs whose receives it supplies.
    shared_refcount: u32,
    /// The counter set that its traffic is counted in, or 0.
    pub(super) counter_set: u16,
    /// It does not receive its own multicast datagrams.
    pub(super) block_loopback: bool,
    /// Its shared PTE matches tags.
    pub(super) shares_tags: bool,

    pub(super) state: PteState,
    pub(super) attributes: PteAttributes,
    pub(super) migration: Migration,
    /// The driver is yet to be told of the first message.
    pub(super) notify_established: bool,
    /// The driver is yet to be told that the TXQ has drained.
    pub(super) notify_drained: bool,

    pub(super) lists: PteLists,
    /// The MD that the latest request's key led to, as a guess at the next one's.
    pub(super) latest_md: Cell<u32>,
    /// The tagged buffers of a shared PTE that matches tags.
    pub(super) tags: Option<Box<TagList>>,
    pub(super) faults: FaultStates,
    pub(super) txq: Option<Txq>,
    pub(super) tgq: Option<CommandRing>,
    /// A connected PTE's responder, once it has been given a PSN or a packet.
    pub(super) responder: Option<Box<Responder>>,
    /// It is in error because it has refused a request, and repeats its responses up to that NAK.
    pub(super) repeats_nak: bool,
}

impl Pte {
    /// Whether the PTE is in an error state, so that its transmit commands complete as flushed.
    #[inline]
    pub(super) fn is_flushing(&self) -> bool {
        matches!(self.state, PteState::SendError | PteState::Error)
    }
}

impl Nic {
    /// Executes `PteCreate`: creates the PTE of a QP or an SRQ, and reserves its receives.
    pub(super) fn create_pte(&mut self, request: PteCreate) -> AdminResult {
        let PteCreate {
            cookie,
            transport,
            endpoint,
            domain,
            eq,
            shared,
            xrc_domain,
            receives,
            ..
        } = request;
        let profile = self.check_pte(&request)?;
        let is_shared = transport == Transport::Shared;
        let pte = Pte {
            serial: self.next_serial(),
            cookie,
            transport,
            endpoint,
            domain,
            profile,
            eq,
            shared,
            xrc_domain,
            shared_refcount: 0,
            counter_set: 0,
            block_loopback: request.block_loopback,
            shares_tags: self.ptes.get(shared).is_some_and(|it| it.tags.is_some()),
            state: if is_shared {
                PteState::ReadyToReceive
            } else {
                PteState::Reset
            },
            attributes: PteAttributes::default(),
            migration: Migration::default(),
            notify_established: false,
            notify_drained: false,
            lists: PteLists::new(receives),
            latest_md: Cell::new(0),
            tags: (request.tags != 0).then(|| Box::new(TagList::new(request.tags))),
            faults: FaultStates::default(),
            txq: None,
            tgq: None,
            responder: None,
            repeats_nak: false,
        };
        self.ptes.insert(request.pte, pte)?;
        if !is_shared {
            self.endpoints.insert(endpoint, request.pte);
        }
        self.counters[Counter::LesInUse] += u64::from(receives + request.tags);
        self.domains.update(domain, |domain| domain.refcount += 1);
        self.domains
            .update(xrc_domain, |domain| domain.refcount += 1);
        self.eqs.update(eq, |eq| eq.refcount += 1);
        self.ptes
            .update(shared, |shared| shared.shared_refcount += 1);
        Ok(Empty {})
    }

    /// Validates a `PteCreate`, and returns the communication profile of its domain.
    fn check_pte(&self, request: &PteCreate) -> AdminResult<CommProfile> {
        let domain = self.domains.lookup(request.domain)?;
        let profile = domain.profile;
        require(!domain.revoked, AdminStatus::Denied)?;
        let (endpoint_fits, privileged) = match request.transport {
            Transport::Shared => (true, false),
            Transport::Smi => (request.endpoint == 0, true),
            Transport::Gsi => (request.endpoint == 1, true),
            _ => ((2..0xff_ffff).contains(&request.endpoint), false),
        };
        require(endpoint_fits, AdminStatus::Invalid)?;
        require(profile.privileged || !privileged, AdminStatus::Denied)?;
        let is_shared = request.transport == Transport::Shared;
        require(
            is_shared || !self.endpoints.contains_key(&request.endpoint),
            AdminStatus::Exists,
        )?;

        if request.eq != 0 {
            require(
                self.eqs.lookup(request.eq)?.group == profile.group,
                AdminStatus::Denied,
            )?;
        }
        if request.shared != 0 {
            let shared = self.ptes.lookup(request.shared)?;
            require(
                !is_shared && shared.transport == Transport::Shared,
                AdminStatus::Invalid,
            )?;
            require(
                shared.profile.group == profile.group && shared.profile.vni == profile.vni,
                AdminStatus::Denied,
            )?;
            // A rendezvous reads into the shared PTE's buffer with this PTE's rights.
            let reads = request.transport == Transport::Rc && shared.domain == request.domain;
            require(shared.tags.is_none() || reads, AdminStatus::Invalid)?;
        }
        if request.tags != 0 {
            let fits = request.tags <= MAX_TAGS && request.xrc_domain == 0 && request.eq != 0;
            require(is_shared && fits, AdminStatus::Invalid)?;
        }
        if request.xrc_domain != 0 {
            require(is_shared, AdminStatus::Invalid)?;
            require(
                self.domains.lookup(request.xrc_domain)?.profile.vni == profile.vni,
                AdminStatus::Denied,
            )?;
        }
        self.check_reservation(0, request.receives, request.tags)?;
        Ok(profile)
    }

    /// Checks that a PTE with `old` receives reserved can have `new` instead, and `tags` more
    /// tagged buffers.
    fn check_reservation(&self, old: u32, new: u32, tags: u32) -> AdminResult<()> {
        require(new <= MAX_RECEIVES, AdminStatus::Invalid)?;
        let total = self.counters[Counter::LesInUse] - u64::from(old) + u64::from(new + tags);
        require(total <= LIMITS.les.into(), AdminStatus::NoSpace)
    }

    /// Executes `PteDestroy`, unless the PTE has a command queue or supplies another's receives.
    pub(super) fn destroy_pte(&mut self, request: PteDestroy) -> AdminResult {
        let index = request.pte;
        let mut pte = self.ptes.remove(index, |pte| {
            pte.txq.is_some() || pte.tgq.is_some() || pte.shared_refcount > 0
        })?;
        if pte.transport != Transport::Shared {
            self.endpoints.remove(&pte.endpoint);
        }
        self.leave_multicast(index);
        for region in pte.lists.regions() {
            self.release_region(index, pte.profile.group, region.md);
        }
        self.forget_faults(index, pte.faults);
        self.leave_counter_set(pte.counter_set);
        pte.responder = None;
        self.flush_abandoned_tags(pte.shared);
        let tags = pte.tags.map_or(0, |tags| tags.reserved);
        self.counters[Counter::LesInUse] -= u64::from(pte.lists.reserved + tags);
        self.domains
            .update(pte.domain, |domain| domain.refcount -= 1);
        self.domains
            .update(pte.xrc_domain, |domain| domain.refcount -= 1);
        self.eqs.update(pte.eq, |eq| eq.refcount -= 1);
        self.ptes
            .update(pte.shared, |shared| shared.shared_refcount -= 1);
        Ok(Empty {})
    }

    /// Executes `SharedModify`: resizes an SRQ or sets its limit.
    pub(super) fn modify_shared(&mut self, request: SharedModify) -> AdminResult {
        require(
            self.ptes.lookup(request.pte)?.transport == Transport::Shared,
            AdminStatus::Invalid,
        )?;
        self.drain_tgq(request.pte);
        let lists = &self.ptes.lookup(request.pte)?.lists;
        let (old, held) = (lists.reserved, lists.receives.len());
        let reserved = if request.resize {
            request.receives
        } else {
            old
        };
        require(
            held <= reserved as usize && (!request.set_limit || request.limit <= reserved),
            AdminStatus::Invalid,
        )?;
        self.check_reservation(old, reserved, 0)?;

        let pte = self.ptes.lookup_mut(request.pte)?;
        if request.resize {
            let tgq = pte.tgq.as_mut().ok_or(AdminStatus::BadState)?;
            *tgq = CommandRing::new(&self.memory, tgq.index, request.ring)?;
            pte.lists.reserve(reserved);
            self.counters[Counter::LesInUse] += u64::from(reserved);
            self.counters[Counter::LesInUse] -= u64::from(old);
        }
        if request.set_limit {
            pte.lists.limit = request.limit;
        }
        Ok(Empty {})
    }
}
