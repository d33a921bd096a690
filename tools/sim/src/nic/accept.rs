// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Where packets enter a NIC: finding the PTE that accepts each, if any does.

use std::cell::Cell;

use super::path::dlid_path_bits;
use super::pte::Pte;
use super::responder::ResponderId;
use super::{trace, Nic};
use crate::packet::{Header, Packet, Service, SourceFault};
use crate::proto::admin::{MigrationState, PteState, Transport};
use crate::proto::code::ReturnCode;
use crate::proto::counter::Counter;
use crate::proto::notify::NotificationKind;
use crate::subnet::{pkeys_match, Port};

/// The destination QP number of every multicast datagram.
const MULTICAST_QP: u32 = 0xff_ffff;
/// The bytes that a sender is charged for each copy of a multicast datagram, on top of its payload.
const MULTICAST_COPY_COST: u64 = 2 << 10;

/// The PTEs that packets have lately been for, by the low bits of their endpoints. Each is only a
/// guess, which saves a search.
#[derive(Default)]
pub(super) struct RecentPtes([Cell<u16>; 16]);

/// A PTE that has accepted a packet, and the P_Key index and path bits that the packet matched.
#[derive(Clone, Copy)]
pub(super) struct Accepted {
    pub(super) pte: u16,
    pub(super) pkey_index: u8,
    pub(super) dlid_path_bits: u8,
    /// The packet arms the PTE, or makes it migrate.
    advances_migration: bool,
}

/// Why a packet is dropped: the counter to raise, and text for the trace.
pub(super) struct Rejection(Counter, &'static str);

/// Fails with a [`Rejection`] unless `condition` holds.
#[inline]
fn check(condition: bool, counter: Counter, why: &'static str) -> Result<(), Rejection> {
    condition.then_some(()).ok_or(Rejection(counter, why))
}

/// Whether a PTE of this transport accepts a packet of this service, as a request or a response.
#[inline(always)]
fn takes(transport: Transport, header: &Header) -> bool {
    let response = header.kind.is_response();
    let fits = match transport {
        Transport::Rc => !header.extension.unconnected,
        Transport::Ru => header.extension.unconnected,
        Transport::XrcInitiator => response,
        Transport::XrcTarget | Transport::Uc => !response,
        Transport::Smi => header.is_smp() && !response,
        Transport::Ud | Transport::Gsi => !header.is_smp() && !response,
        Transport::Shared => false,
    };
    fits && transport.service() == header.service
}

impl Nic {
    /// Delivers an arriving burst to its endpoint, or to each member of its multicast group.
    /// Returns any responder that now has something to send and is not scheduled yet.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        packet: &Packet,
        port: &mut Port,
    ) -> Result<Option<ResponderId>, SourceFault> {
        let header = &packet.header;
        if header.service == Service::Portals {
            return self.receive_portals(packet, port);
        }
        if !header.is_multicast() {
            return self.receive_at(header.dest_qp, packet, port);
        }
        self.receive_multicast(packet, port)
    }

    /// Delivers a multicast datagram to each member of its group.
    #[inline(never)]
    fn receive_multicast(
        &mut self,
        packet: &Packet,
        port: &mut Port,
    ) -> Result<Option<ResponderId>, SourceFault> {
        let header = &packet.header;
        let addressed = header.service == Service::Ud && header.dest_qp == MULTICAST_QP;
        let Some(grh) = header.grh.filter(|_| addressed) else {
            trace!(
                self,
                "multicast dropped: it needs a GRH and endpoint {MULTICAST_QP:#x}"
            );
            return Ok(None);
        };
        let sender = port.info.has_lid(header.slid).then_some(header.source_qp);
        for endpoint in self.multicast_endpoints(&grh.dgid, sender) {
            self.receive_cost += MULTICAST_COPY_COST + u64::from(packet.payload.len());
            self.receive_at(endpoint, packet, port)?;
        }
        Ok(None)
    }

    /// Passes a burst to the requester or responder of `endpoint`, or counts why it cannot.
    #[inline]
    fn receive_at(
        &mut self,
        endpoint: u32,
        packet: &Packet,
        port: &mut Port,
    ) -> Result<Option<ResponderId>, SourceFault> {
        let header = &packet.header;
        let accepted = match self.accept(header, endpoint, port) {
            Ok(accepted) => accepted,
            Err(rejection) => return Ok(self.reject(header, endpoint, port, rejection)),
        };
        if accepted.advances_migration {
            self.advance_migration(accepted.pte);
        }
        let mut spans = std::mem::take(&mut self.spans);
        let result = if header.kind.is_response() {
            self.receive_response(accepted.pte, packet, &mut spans)
                .map(|()| None)
        } else {
            let pte = self.ptes.get_mut(accepted.pte);
            if pte.is_some_and(|pte| std::mem::take(&mut pte.notify_established)) {
                self.notify_pte(accepted.pte, NotificationKind::PteEstablished);
            }
            self.receive_request(accepted, packet, port, &mut spans)
        };
        self.spans = spans;
        result
    }

    /// Counts a burst that no PTE accepts. For a reliable request, unless its GID, P_Key or path is
    /// wrong, it queues an answer that says why, and returns the responder if that needs a turn.
    #[cold]
    fn reject(
        &mut self,
        header: &Header,
        endpoint: u32,
        port: &mut Port,
        Rejection(counter, why): Rejection,
    ) -> Option<ResponderId> {
        trace!(
            self,
            "endpoint {endpoint}: {:?} from lid {} dropped: {why}",
            header.kind,
            header.slid
        );
        let pte = self
            .endpoints
            .get(&endpoint)
            .and_then(|&pte| self.ptes.get(pte));
        self.count_failure(pte.map_or(0, |pte| pte.profile.account), counter);
        let reliable = matches!(header.service, Service::Rc | Service::Xrc);
        let code = match counter {
            Counter::RxVniMismatch => Some(ReturnCode::VniNotFound),
            Counter::RxWrongPeer => Some(ReturnCode::NoMatchingConn),
            Counter::RxNoEndpoint if self.endpoints.contains_key(&endpoint) => {
                Some(ReturnCode::PtDisabled)
            }
            Counter::RxNoEndpoint => Some(ReturnCode::PtlteNotFound),
            _ => None,
        };
        if let Some(code) = code.filter(|_| reliable && !header.kind.is_response()) {
            return self.answer_rejected(header, code);
        }
        match counter {
            Counter::RxPkeyMismatch | Counter::RxQkeyMismatch => {
                let first = port.record_violation(header, counter == Counter::RxQkeyMismatch);
                if first {
                    self.notify_port();
                }
            }
            Counter::RxWrongPath => self.report_wrong_path(endpoint),
            _ if header.is_smp() => port.counters.vl15_dropped += 1,
            _ => {}
        }
        None
    }

    /// Returns the PTE at an endpoint, with its index.
    #[inline(always)]
    fn pte_at(&self, endpoint: u32) -> Option<(u16, &Pte)> {
        let recent = &self.recent_ptes.0;
        let guess = &recent[endpoint as usize % recent.len()];
        let is_it = |pte: &&Pte| pte.endpoint == endpoint && pte.transport != Transport::Shared;
        let pte = self.ptes.get(guess.get()).filter(is_it).or_else(|| {
            guess.set(*self.endpoints.get(&endpoint)?);
            self.ptes.get(guess.get())
        })?;
        Some((guess.get(), pte))
    }

    /// Looks up the PTE at `endpoint`, and checks a packet's GID, VNI, transport, P_Key, source and
    /// Q_Key against it. A packet that asks an armed PTE to migrate must fit its alternate path.
    #[inline(always)]
    pub(super) fn accept(
        &self,
        header: &Header,
        endpoint: u32,
        port: &Port,
    ) -> Result<Accepted, Rejection> {
        check(
            (header.grh).is_none_or(|grh| header.is_multicast() || port.has_gid(grh.dgid)),
            Counter::RxWrongGid,
            "the port does not have its GID",
        )?;
        let (index, pte) = self
            .pte_at(endpoint)
            .filter(|_| self.is_running())
            .ok_or(Rejection(
                Counter::RxNoEndpoint,
                "there is no such endpoint",
            ))?;
        let (attributes, vni) = (&pte.attributes, header.extension.vni);
        check(
            // Switches and passive adapters have no VNI, so what they send must not reach a job's endpoint.
            vni.map_or(endpoint <= 1, |vni| vni == pte.profile.vni.get()),
            Counter::RxVniMismatch,
            "the endpoint is in another VNI",
        )?;
        check(
            takes(pte.transport, header),
            Counter::RxWrongPeer,
            "the endpoint has another transport",
        )?;
        let ready = match pte.state {
            PteState::Reset | PteState::Init => false,
            PteState::Error => pte.repeats_nak && !header.kind.is_response(),
            _ => true,
        };
        check(
            ready,
            Counter::RxNoEndpoint,
            "the endpoint is not ready to receive",
        )?;

        let matches = |index: &u8| {
            port.pkeys
                .get(usize::from(*index))
                .is_some_and(|&own| pkeys_match(own, header.pkey))
        };
        let advances_migration = pte.is_migration_advanced_by(header);
        let mut path = (attributes.av.dlid, attributes.pkey_index);
        if advances_migration && pte.migration.state == MigrationState::Armed {
            match pte.alternate_path_of(header, port) {
                Some(alternate) => path = (alternate.av.dlid, alternate.pkey_index),
                // A packet from outside the PTE's partitions is only a P_Key violation.
                None => check(
                    !pte.shares_partition_with(header, port),
                    Counter::RxWrongPath,
                    "it asks to migrate, but not by the alternate path",
                )?,
            }
        }
        let (peer_lid, own_pkey_index) = path;
        let pkey_index = match pte.transport {
            Transport::Smi => Some(0),
            Transport::Gsi => (0..port.pkeys.len() as u8).find(matches),
            _ => Some(own_pkey_index).filter(matches),
        }
        .ok_or(Rejection(
            Counter::RxPkeyMismatch,
            "the endpoint is in another partition",
        ))?;
        match pte.transport {
            Transport::Rc | Transport::Uc | Transport::XrcInitiator | Transport::XrcTarget => {
                let any_qp = pte.transport == Transport::Uc;
                check(
                    peer_lid == header.slid && (any_qp || attributes.peer == header.source_qp),
                    Counter::RxWrongPeer,
                    "the endpoint has another peer",
                )?;
            }
            Transport::Ud | Transport::Gsi if vni.is_some() => check(
                attributes.qkey == header.qkey,
                Counter::RxQkeyMismatch,
                "the endpoint has another Q_Key",
            )?,
            _ => {}
        }
        Ok(Accepted {
            pte: index,
            pkey_index,
            dlid_path_bits: dlid_path_bits(port, header),
            advances_migration,
        })
    }
}
