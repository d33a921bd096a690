// SPDX-License-Identifier: GPL-2.0

//! Queue pairs. Each is a PTE, with a TXQ and a TGQ where its transport has them.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::datapath::KernelQp;
use super::device::Device;
use super::domain::Domain;
use super::limits::{VerbsObject, MAX_INLINE, MAX_QP_WR, MAX_SGE};
use super::{check_flags_and_reserved, memory, migration, qp_state, require};
use crate::proto::admin::{CmdqKind, PteModify, PteState, Transport};
use crate::proto::{notify::NotificationKind, validate::PteSettings};
use crate::rdma::{
    self, Details, Gid, MigrationState, QpAttr, QpChange, QpEvent, QpField, QpHandle, QpInit,
    QpState, QpType, RecvList, SendList, User,
};
use crate::service::Charge;
use crate::{abi, hw};

/// A QP's PTE and command queues on the device, with their charges, in the order of teardown.
struct Queues {
    /// The data path of a kernel consumer's QP, which has its own command queues.
    kernel: Option<KernelQp>,
    /// The transmit queue of a process's QP.
    txq: Option<hw::Cmdq>,
    /// The target queue of a process's QP.
    tgq: Option<hw::Cmdq>,
    pte: hw::Pte,
    _charges: (Charge, Charge, [Charge; 3]),
}

impl Drop for Queues {
    fn drop(&mut self) {
        if self.kernel.is_some() {
            // Reset the PTE, so that it reports no more events once its CQs have forgotten it. A
            // reset cannot fail.
            let _ = self.modify(PteModify {
                state: PteState::Reset,
                ..Default::default()
            });
        }
    }
}

/// A queue pair, of a process or of a kernel consumer.
#[pin_data]
pub(crate) struct Qp {
    queues: Queues,
    domain: Arc<Domain>,
    kind: QpType,
    transport: Transport,
    /// The receives reserved for it.
    receives: u32,
    /// The attributes as last set. The device may have moved the QP to an error state, or armed or
    /// migrated it, since.
    #[pin]
    attr: Mutex<QpAttr>,
}

impl hw::Listener for QpHandle {
    fn notify(&self, kind: NotificationKind) {
        self.raise(match kind {
            NotificationKind::PteFatal => QpEvent::Fatal,
            NotificationKind::PteInvalidRequest => QpEvent::InvalidRequest,
            NotificationKind::PteAccess => QpEvent::AccessError,
            NotificationKind::PteEstablished => QpEvent::CommunicationEstablished,
            NotificationKind::PteDrained => QpEvent::SqDrained,
            NotificationKind::PteLastReceive => QpEvent::LastWqeReached,
            NotificationKind::PteMigrated => QpEvent::PathMigrated,
            NotificationKind::PteMigrationFailed => QpEvent::PathMigrationFailed,
            _ => return,
        });
    }
}

/// The transport of a new QP, and the queues that it needs on the device.
struct QpLayout {
    transport: Transport,
    /// The QP sends, so it has a transmit queue.
    has_txq: bool,
    /// The QP has a target queue, and a CQ for what it receives.
    has_tgq: bool,
    /// The receives to reserve for it.
    receives: u32,
}

impl QpLayout {
    /// Validates the type and capacities of a new QP, and works out which queues it needs.
    fn new(init: &QpInit<'_, Device>, request: Option<&abi::cxiverbs_create_qp>) -> Result<Self> {
        let driver_type = request.map_or(abi::CXIVERBS_QPT_NONE, |request| request.driver_qp_type);
        let transport = match init.kind {
            QpType::Rc => Transport::Rc,
            QpType::Uc => Transport::Uc,
            QpType::Ud => Transport::Ud,
            QpType::XrcInitiator if request.is_some() => Transport::XrcInitiator,
            QpType::XrcTarget => Transport::XrcTarget,
            QpType::Smi if request.is_none() => Transport::Smi,
            QpType::Gsi if request.is_none() => Transport::Gsi,
            QpType::Driver if driver_type == abi::CXIVERBS_QPT_RU => Transport::Ru,
            _ => return Err(EOPNOTSUPP),
        };
        require(transport == Transport::Ru || driver_type == abi::CXIVERBS_QPT_NONE)?;

        let has_txq = transport != Transport::XrcTarget;
        let has_tgq = has_txq && transport != Transport::XrcInitiator;
        let has_receives = has_tgq && init.srq.is_none();
        let size = &init.capacity;
        if has_txq {
            require(init.send_cq.is_some() && size.max_send_wr <= MAX_QP_WR)?;
            require(size.max_send_sge <= MAX_SGE && size.max_inline_data <= MAX_INLINE)?;
        }
        require(!has_tgq || init.recv_cq.is_some())?;
        require(!has_receives || (size.max_recv_wr <= MAX_QP_WR && size.max_recv_sge <= MAX_SGE))?;
        Ok(Self {
            transport,
            has_txq,
            has_tgq,
            receives: if has_receives { size.max_recv_wr } else { 0 },
        })
    }

    /// Pins the rings that a process supplies, and returns the TXQ's and the TGQ's, in that order.
    fn pin_rings(
        &self,
        user: &User<'_, Device, abi::cxiverbs_create_qp>,
    ) -> Result<[Option<hw::Ring>; 2]> {
        check_flags_and_reserved(user.request.comp_mask, 0, &())?;
        let ring = |needed, ring| match needed {
            true => memory::pin_command_ring(user.context.group.nic(), user.memory, ring).map(Some),
            false => require(memory::is_absent(ring)).map(|()| None),
        };
        Ok([
            ring(self.has_txq, &user.request.txq)?,
            ring(self.has_tgq, &user.request.tgq)?,
        ])
    }
}

impl Queues {
    /// Charges a new QP to its domain's account, and creates its PTE and command queues.
    fn create(
        domain: &Domain,
        init: &QpInit<'_, Device>,
        layout: &QpLayout,
        user: Option<&User<'_, Device, abi::cxiverbs_create_qp>>,
        handle: QpHandle,
    ) -> Result<Self> {
        let account = &domain.account;
        let (txqs, tgqs) = (layout.has_txq.into(), layout.has_tgq.into());
        let charges = (
            account.charge(VerbsObject::Qp, 1)?,
            account.charge(VerbsObject::Receive, layout.receives)?,
            account.grant.charge_cmdqs(txqs, tgqs)?,
        );
        let [txq, tgq] = user.map_or(Ok([None, None]), |user| layout.pin_rings(user))?;

        let pte = {
            let eq = init
                .recv_cq
                .filter(|_| layout.has_tgq)
                .map(|cq| cq.eq.lock());
            let spec = hw::PteSpec {
                transport: layout.transport,
                receives: layout.receives,
                eq: eq.as_deref(),
                shared: init.srq.filter(|_| layout.has_tgq).map(|srq| &srq.pte),
                block_loopback: init.block_multicast_loopback,
                ..Default::default()
            };
            hw::Pte::create(
                &domain.hw,
                spec,
                Arc::new(handle.clone(), GFP_KERNEL_ACCOUNT)?,
            )?
        };
        let txq = txq.zip(init.send_cq).map(|(ring, cq)| {
            hw::Cmdq::create(&pte, CmdqKind::Transmit, Some(&cq.eq.lock()), ring)
        });
        let txq = txq.transpose()?;
        let tgq = tgq.map(|ring| hw::Cmdq::create(&pte, CmdqKind::Target, None, ring));
        let tgq = tgq.transpose()?;
        let kernel = (user.is_none() && layout.has_txq)
            .then(|| KernelQp::new(&pte, layout.transport, domain.hw.vni(), init, handle))
            .transpose()?;
        Ok(Self {
            kernel,
            txq,
            tgq,
            pte,
            _charges: charges,
        })
    }

    /// Changes the PTE's state and attributes, through the kernel's data path if the QP has one.
    fn modify(&self, request: PteModify) -> Result {
        match &self.kernel {
            Some(kernel) => kernel.modify(&self.pte, request),
            None => self.pte.modify(request),
        }
    }

    /// Returns the queues that a kernel consumer posts to, or `EINVAL` for the QP of a process.
    fn kernel(&self) -> Result<&KernelQp> {
        self.kernel.as_ref().ok_or(EINVAL)
    }
}

impl rdma::PostSend<Device> for Qp {
    fn post_send(&self, list: &mut SendList<'_, Device>) -> Result {
        self.queues.kernel()?.post_send(list)
    }
}

impl rdma::PostRecv for Qp {
    fn post_recv(&self, list: &mut RecvList<'_>) -> Result {
        self.queues.kernel()?.post_recv(list)
    }
}

/// Returns whether a QP in `state` neither sends nor receives.
fn stops(state: QpState) -> bool {
    matches!(state, QpState::Reset | QpState::Error)
}

/// Returns whether going to `state` is one of the steps that take a QP with `attr` from reset to
/// ready to send, with no path migration under way.
fn is_connecting(attr: &QpAttr, state: QpState) -> bool {
    use QpState::{Init, ReadyToReceive, ReadyToSend, Reset};
    let step = (attr.state, state);
    matches!(
        step,
        (Reset, Init) | (Init, ReadyToReceive) | (ReadyToReceive, ReadyToSend)
    ) && attr.migration == MigrationState::Migrated
}

impl Qp {
    /// Asks the device for the QP's state and path migration state, and returns `attr` updated with
    /// them.
    fn with_current_state(&self, attr: QpAttr) -> Result<QpAttr> {
        let info = self.queues.pte.query(PteSettings {
            transport: self.transport,
            state: attr.state.into(),
            migration: attr.migration.into(),
            limit: 0,
            receives: self.receives,
        })?;
        Ok(QpAttr {
            state: info.state.into(),
            draining: info.draining,
            ..migration::enter(attr, info.migration.into())
        })
    }

    /// Makes a change to a QP whose attributes are `old`, and returns those that it has afterwards.
    fn modify_from(&self, old: QpAttr, change: &QpChange) -> Result<QpAttr> {
        let new = qp_state::apply_change(self.kind, self.transport, old, change)?;
        let sets = |field| change.fields().contains(field);
        // The device chooses an RU QP's PSNs itself.
        let connects = |psn| self.transport != Transport::Ru && sets(psn);
        self.queues.modify(PteModify {
            state: new.state.into(),
            // If the state is not to change, do not set it: the device may have just moved the QP
            // to an error state, and that must not be undone.
            keep_state: new.state == old.state && !stops(new.state),
            // Nor must a migration be undone, by attributes that have the path from before it.
            unless_migrated: old.migration != MigrationState::Migrated && !stops(new.state),
            notify_drained: change.notify_drained,
            attributes: qp_state::to_device(&new)?,
            set_send_psn: connects(QpField::SqPsn),
            set_receive_psn: connects(QpField::RqPsn),
            send_psn: new.sq_psn,
            receive_psn: new.rq_psn,
            set_alternate: sets(QpField::AlternatePath),
            alternate: migration::to_device(&new.alternate.unwrap_or_default())?,
            set_migration: sets(QpField::MigrationState),
            migration: new.migration.into(),
            ..Default::default()
        })?;
        // The device migrates after it has taken the other attributes.
        let migration = old.migration;
        Ok(migration::enter(QpAttr { migration, ..new }, new.migration))
    }
}

impl rdma::Qp<Device> for Qp {
    type Request = abi::cxiverbs_create_qp;
    type Response = abi::cxiverbs_create_qp_resp;

    fn create(
        _device: &Arc<Device>,
        user: Option<User<'_, Device, Self::Request>>,
        init: QpInit<'_, Device>,
        handle: QpHandle,
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let layout = QpLayout::new(&init, user.as_ref().map(|user| &user.request))?;
            let domain = init.xrcd.map(|xrcd| &xrcd.0).or(init.pd.map(|pd| &pd.0));
            let domain = domain.ok_or(EINVAL)?.clone();
            let queues = Queues::create(&domain, &init, &layout, user.as_ref(), handle)?;
            let (kind, transport) = (init.kind, layout.transport);
            Ok(try_pin_init!(Self {
                attr <- new_mutex!(qp_state::reset_attributes(transport)),
                queues,
                domain,
                kind,
                transport,
                receives: layout.receives,
            }))
        })
    }

    fn number(&self) -> u32 {
        self.queues.pte.endpoint()
    }

    fn response(&self) -> Self::Response {
        let Queues { txq, tgq, pte, .. } = &self.queues;
        Self::Response {
            pte: pte.index().into(),
            txq_bell: txq.as_ref().map_or(0, hw::Cmdq::bell),
            tgq_bell: tgq.as_ref().map_or(0, hw::Cmdq::bell),
            vni: self.domain.hw.vni().get(),
            ..Default::default()
        }
    }

    fn modify(&self, change: &QpChange) -> Result {
        let mut attr = self.attr.lock();
        // While a QP is being connected the device can only move it to the error state, and then
        // refuses the next step. So its state is asked for only to explain a failure.
        if is_connecting(&attr, change.apply(*attr).state) {
            *attr = self.modify_from(*attr, change).or_else(|error| {
                let now = self.with_current_state(*attr)?;
                require(now.state == attr.state).and(Err(error))
            })?;
            return Ok(());
        }
        // A change to reset or error is valid from any state, so it goes ahead even if the query
        // fails.
        let old = match self.with_current_state(*attr) {
            Err(_) if stops(change.apply(*attr).state) => *attr,
            result => result?,
        };
        *attr = self.modify_from(old, change).or_else(|error| {
            if old.migration == MigrationState::Migrated {
                return Err(error);
            }
            // The device refuses the change if it has migrated since the query. It cannot migrate
            // again until it is rearmed, so one more attempt is enough.
            let now = self.with_current_state(old)?;
            match now.migration {
                MigrationState::Migrated => self.modify_from(now, change),
                _ => Err(error),
            }
        })?;
        Ok(())
    }

    fn query(&self) -> Result<QpAttr> {
        let attr = self.attr.lock();
        self.with_current_state(*attr)
    }

    fn attach(&self, gid: &Gid, _lid: u16) -> Result {
        self.queues.pte.multicast(*gid, true)
    }

    fn detach(&self, gid: &Gid) {
        // If a failing device refuses, the PTE still leaves the group when it is destroyed.
        let _ = self.queues.pte.multicast(*gid, false);
    }

    fn count_in(&self, set: Option<&hw::CounterSet>) -> Result {
        self.queues.pte.count_in(set)
    }

    fn describe(&self, details: &mut Details) -> Result {
        details.put(c"pte", self.queues.pte.index())?;
        self.domain.describe(details)
    }
}
