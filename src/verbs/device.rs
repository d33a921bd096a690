// SPDX-License-Identifier: GPL-2.0

//! The RDMA device: its registration, attributes, counters and events.

use kernel::{device::Bound, pci, prelude::*, str::CString, sync::Arc};

use super::context::Context;
use super::limits::{self, DeviceQuotas, VerbsObject};
use super::port::{self, Port};
use super::{ah, cq, dm, domain, memory, mr, mw, qp, service, srq};
use crate::proto::{
    counter::Counter, memory::MAX_LENGTH, memory::TABLE_ENTRIES, port::PKEYS, regs, tag,
};
use crate::rdma::{
    self, method, AhAttr, Atomicity, Capability, DeviceAttr, DeviceEvents, Identity, OdpCaps,
    OdpOp, OdpOps, TagMatchingCaps,
};
use crate::service::{Refusal, Services};
use crate::{abi, hw};

/// The RDMA device (`ib_device`) of one [`hw::Nic`]. Recovery registers a new one.
#[pin_data]
pub(crate) struct Device {
    #[pin]
    port: Port,
    /// Owns the objects of the kernel's consumers.
    pub(super) kernel: Context,
    pub(super) nic: Arc<hw::Nic>,
    pub(super) services: Arc<Services>,
    /// The quotas that the contexts of all processes share.
    pub(super) process_quotas: Arc<DeviceQuotas>,
    events: DeviceEvents,
    system_guid: u64,
    revision: u8,
    /// The PCI subsystem's vendor and device.
    board: CString,
}

/// Keeps a [`Device`] registered with the RDMA core, and subscribed to the NIC's events.
pub(crate) struct Registration<'bound> {
    registration: rdma::Registration<'bound, Device>,
    _subscription: Option<hw::DeviceSubscription>,
}

impl Registration<'_> {
    /// Sends the subnet manager the trap that is due, if any.
    pub(crate) fn send_trap(&self) {
        let Some(trap) = self.registration.driver().port.next_trap() else {
            return;
        };
        let sm = AhAttr {
            dlid: trap.dlid,
            sl: trap.sl,
            port: limits::PORT,
            ..AhAttr::default()
        };
        // A trap is repeated until the subnet manager answers, so a failure here only delays it.
        let _ = self.registration.send_smp(sm, &trap.mad);
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        // The core is about to destroy the objects of processes, newest first. Stop their QPs now:
        // one that outlived its regions would report protection errors, here and at its peer.
        self.registration.driver().kernel.group.flush_other_groups();
    }
}

/// Registers `nic` with the RDMA core, as `cxi_` and the lowest free number.
pub(crate) fn register<'bound>(
    pdev: &'bound pci::Device<Bound>,
    nic: &Arc<hw::Nic>,
    services: &Arc<Services>,
) -> Result<Registration<'bound>> {
    let node = port::identity(nic)?;
    let identity = Identity {
        prefix: c"cxi_",
        node_guid: nic.info().node_guid,
        description: port::default_node_description(&node),
        vectors: nic.completion_vectors().into(),
    };
    let (vendor, board) = (pdev.subsystem_vendor_id(), pdev.subsystem_device_id());
    let mut subscription = None;
    let registration = rdma::Registration::new(pdev.as_ref(), &identity, |events| {
        let device = try_pin_init!(Device {
            port <- Port::new(nic.clone(), node, events.clone()),
            kernel: Context::kernel(nic, services)?,
            nic: nic.clone(),
            services: services.clone(),
            process_quotas: DeviceQuotas::for_processes(&nic.info())?,
            events,
            system_guid: node.node.system_guid,
            revision: pdev.revision_id(),
            board: CString::try_from_fmt(fmt!("{vendor:04x}:{board:04x}"))?,
        });
        let device = Arc::pin_init(device, GFP_KERNEL)?;
        subscription = Some(hw::Nic::subscribe(nic, device.clone())?);
        Ok(device)
    })?;
    // Events raised before registration were dropped, so check the port's state again.
    registration.driver().port.refresh();
    Ok(Registration {
        registration,
        _subscription: subscription,
    })
}

impl Device {
    /// Returns the context that owns a new object: the process's, or the kernel's if there is no
    /// `user`.
    pub(super) fn owner<'a, R>(&'a self, user: Option<&rdma::User<'a, Self, R>>) -> &'a Context {
        user.map_or(&self.kernel, |user| user.context)
    }
}

impl hw::DeviceListener for Device {
    fn port_changed(&self) {
        self.port.refresh();
    }

    fn fatal_error(&self) {
        self.port.refresh();
        self.events.fatal();
    }
}

/// Adds what a device has since [`regs::OFFLOADS_VERSION`] to its attributes.
fn add_offloads(attr: &mut DeviceAttr) {
    let messages = OdpOp::Send | OdpOp::Receive | OdpOp::SrqReceive;
    let remote = OdpOp::Write | OdpOp::Read | OdpOp::Atomic | OdpOp::Flush | OdpOp::AtomicWrite;
    attr.odp = Some(OdpCaps {
        implicit: true,
        rc: messages | remote,
        // Nothing can make a UC peer wait, so a message that meets an absent page is lost.
        uc: OdpOps::empty(),
        ud: messages,
        xrc: remote | OdpOp::Send | OdpOp::SrqReceive,
    });
    attr.tag_matching = Some(TagMatchingCaps {
        max_tags: tag::MAX_TAGS,
        max_ops: limits::MAX_TAG_OPS,
        max_sge: limits::MAX_SGE,
        max_rendezvous_request: tag::MAX_RENDEZVOUS_REQUEST,
    });
    attr.max_dm_size = regs::DEVICE_MEMORY_SIZE as u64;
    attr.blocks_multicast_loopback = true;
    attr.limits_rates = true;
    attr.moderates_cqs = true;
}

#[vtable]
impl rdma::Driver for Device {
    type Port = Port;
    type Context = Context;
    type Pd = domain::Pd;
    type Xrcd = domain::Xrcd;
    type Mr = mr::Mr;
    type Mw = mw::Mw;
    type Cq = cq::Cq;
    type Qp = qp::Qp;
    type Srq = srq::Srq;
    type Ah = ah::Ah;
    type Dm = dm::Dm;
    type CounterSet = hw::CounterSet;

    const NODE_TYPE: rdma::NodeType = rdma::NodeType::ChannelAdapter;
    const DMA: rdma::Dma = rdma::Dma::Parent;
    const ABI_VERSION: u32 = abi::CXIVERBS_ABI_VERSION;
    const OBJECTS: &'static [method::Object<Self>] = &[Context::QUERY, service::OBJECT, dm::OBJECT];

    fn attributes(&self) -> DeviceAttr {
        let info = self.nic.info();
        let (groups, members) = (info.multicast_groups.into(), info.multicast_members.into());
        let reads = u32::from(limits::MAX_RD_ATOMIC);
        let mut attr = DeviceAttr {
            sys_image_guid: self.system_guid,
            capabilities: Capability::BadPkeyCounter
                | Capability::BadQkeyCounter
                | Capability::CurrentQpState
                | Capability::PortActiveEvent
                | Capability::SystemImageGuid
                | Capability::RnrNak
                | Capability::SrqResize
                | Capability::MemoryWindow
                | Capability::MemoryWindow2b
                | Capability::Xrc
                | Capability::MemoryManagement
                | Capability::FlushGlobal
                | Capability::AtomicWrite,
            atomicity: Atomicity::Global,
            // The interface version is reported as the firmware version.
            fw_ver: u64::from(self.nic.version()) << 16,
            vendor_id: regs::PCI_VENDOR.into(),
            vendor_part_id: regs::PCI_DEVICE.into(),
            hw_ver: self.revision.into(),
            max_mr_size: MAX_LENGTH,
            page_size_cap: memory::PAGE_SIZES as u64,
            max_qp: VerbsObject::Qp.limit(&info),
            max_qp_wr: limits::MAX_QP_WR,
            max_send_sge: limits::MAX_SGE,
            max_recv_sge: limits::MAX_SGE,
            max_sge_rd: limits::MAX_SGE,
            max_cq: VerbsObject::Cq.limit(&info),
            max_cqe: limits::MAX_CQE,
            max_mr: VerbsObject::Mr.limit(&info),
            max_mw: VerbsObject::Mw.limit(&info),
            max_pd: VerbsObject::Pd.limit(&info),
            max_qp_rd_atom: reads,
            max_res_rd_atom: reads.saturating_mul(VerbsObject::Qp.limit(&info)),
            max_qp_init_rd_atom: reads,
            max_mcast_grp: groups,
            max_mcast_qp_attach: members,
            max_total_mcast_qp_attach: u32::saturating_mul(groups, members),
            max_ah: limits::MAX_AH,
            max_srq: VerbsObject::Srq.limit(&info),
            max_srq_wr: limits::MAX_SRQ_WR,
            max_srq_sge: limits::MAX_SGE,
            max_fast_reg_page_list_len: TABLE_ENTRIES as u32,
            max_pkeys: PKEYS as u16,
            // About 17 ms: the device may have to wait for a CPU.
            local_ca_ack_delay: 12,
            timestamp_mask: u64::MAX,
            // Timestamps are in nanoseconds.
            hca_core_clock: 1_000_000,
            ..DeviceAttr::default()
        };
        if self.nic.has_version(3) {
            attr.capabilities |= Capability::PathMigration;
        }
        if self.nic.has_version(regs::OFFLOADS_VERSION) {
            add_offloads(&mut attr);
        }
        attr
    }

    fn model(&self) -> &CStr {
        c"CXI"
    }

    fn board(&self) -> &CStr {
        &self.board
    }

    fn ports(&self) -> &[Port] {
        core::slice::from_ref(&self.port)
    }

    fn set_description(&self, description: &[u8; 64]) -> Result {
        self.port.set_description(description);
        Ok(())
    }

    fn counter_names() -> impl Iterator<Item = &'static CStr> {
        let device = Counter::ALL.iter().map(|counter| counter.name());
        Iterator::chain(device, Refusal::ALL.iter().map(|refusal| refusal.name()))
    }

    fn read_counters(&self, _port: &Port, values: &mut [u64]) -> Result {
        let refusals = Refusal::ALL
            .iter()
            .map(|&kind| self.services.refusals(kind));
        let counts = Iterator::chain(self.nic.counters(0)?.into_iter(), refusals);
        for (value, count) in values.iter_mut().zip(counts) {
            *value = count;
        }
        Ok(())
    }
}
