// SPDX-License-Identifier: GPL-2.0

//! The device, its port, and the objects that have next to no state.

use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::{device, prelude::*, sync::Arc};

use crate::rdma::{self, Access, AccessFlag, DeviceAttr, Mapping, PortAttr, SharedMemory};
use crate::rdma::{Unsupported, User};
use crate::{cq::Cq, qp::Qp};

/// The greatest depth of a queue of any kind.
pub(crate) const MAX_DEPTH: u32 = 256;
/// The most buffers in a request.
pub(crate) const MAX_SGE: u32 = 4;
/// The greatest length of a message. Each is copied in atomic context.
pub(crate) const MAX_MESSAGE: u32 = 4096;
/// A GUID that is marked as locally administered.
const GUID: u64 = 0x0200_0000_0000_0001;

/// The loopback device.
pub(crate) struct Device {
    /// One page, whose first word counts the messages that have been sent.
    statistics: SharedMemory,
    next_qpn: Atomic<u32>,
}

/// Registers a device named `loop` and the lowest free number, until `parent` is unbound.
pub(crate) fn register(parent: &device::Device<device::Bound>) -> Result {
    let identity = rdma::Identity {
        prefix: c"loop",
        node_guid: GUID,
        description: [0; 64],
        vectors: 1,
    };
    let device = Device {
        statistics: SharedMemory::new(1)?,
        next_qpn: Atomic::new(2),
    };
    rdma::Registration::new_until_unbind(parent, &identity, |_| Ok(Arc::new(device, GFP_KERNEL)?))
}

impl Device {
    /// Returns a new QP number. None is used twice, and the layer refuses those past 24 bits.
    pub(crate) fn allocate_qpn(&self) -> u32 {
        self.next_qpn.fetch_add(1, Relaxed)
    }

    /// Counts a message in the page that processes can map.
    pub(crate) fn count_message(&self) {
        self.statistics.words()[0].add(1, Relaxed);
    }
}

#[vtable]
impl rdma::Driver for Device {
    type Port = Port;
    type Context = Context;
    type Pd = Pd;
    type Mr = Mr;
    type Cq = Cq;
    type Qp = Qp;
    type Xrcd = Unsupported;
    type Mw = Unsupported;
    type Srq = Unsupported;
    type Ah = Unsupported;
    type Dm = Unsupported;
    type CounterSet = Unsupported;

    const NODE_TYPE: rdma::NodeType = rdma::NodeType::Unspecified;
    const DMA: rdma::Dma = rdma::Dma::Virtual;
    /// The kernel has given this driver no number, so it takes one far above those that it has.
    const ID: rdma::DriverId = rdma::DriverId::new(0x1000);

    fn attributes(&self) -> DeviceAttr {
        DeviceAttr {
            // Only memory limits the number of objects.
            max_pd: i32::MAX as u32,
            max_cq: i32::MAX as u32,
            max_qp: 0xff_fffd,
            max_cqe: MAX_DEPTH,
            max_qp_wr: MAX_DEPTH,
            max_send_sge: MAX_SGE,
            max_recv_sge: MAX_SGE,
            max_pkeys: 1,
            ..DeviceAttr::default()
        }
    }

    fn ports(&self) -> &[Port] {
        &[Port]
    }
}

/// The only port, which is always active.
pub(crate) struct Port;

impl rdma::Port for Port {
    const PROTOCOL: rdma::Protocol = rdma::Protocol::Unspecified;
    const PKEYS: u16 = 1;
    const GIDS: u16 = 1;

    fn query(&self) -> Result<PortAttr> {
        Ok(PortAttr {
            state: rdma::PortState::Active,
            // LinkUp, one lane, at the lowest speed.
            phys_state: 5,
            active_width: 1,
            active_speed: 1,
            max_mtu: rdma::Mtu::Bytes4096,
            active_mtu: rdma::Mtu::Bytes4096,
            max_message: MAX_MESSAGE,
            ..PortAttr::default()
        })
    }

    fn gid(&self, _index: usize) -> Result<rdma::Gid> {
        Ok(((0xfe80 << 112) | u128::from(GUID)).to_be_bytes())
    }

    fn pkey(&self, _index: usize) -> Result<u16> {
        Ok(0xffff)
    }
}

/// A process's open device, through which it can map the statistics.
pub(crate) struct Context(Arc<Device>);

impl rdma::Context<Device> for Context {
    type Request = ();
    type Response = ();

    fn open(device: &Arc<Device>, (): ()) -> impl PinInit<Self, Error> {
        Ok(Self(device.clone()))
    }

    fn mapping(&self, offset: u64) -> Result<Mapping<'_>> {
        let page = Mapping::Memory(&self.0.statistics);
        (offset == 0).then_some(page).ok_or(EINVAL)
    }
}

/// A protection domain. It has nothing to protect, since no peer can reach memory.
pub(crate) struct Pd;

impl rdma::Pd<Device> for Pd {
    type Request = ();
    type Response = ();

    fn allocate(_: &Arc<Device>, _: Option<User<'_, Device, ()>>) -> impl PinInit<Self, Error> {
        Ok(Self)
    }
}

/// The region of all the kernel's memory, for local access.
pub(crate) struct Mr;

impl rdma::Mr<Device> for Mr {
    type Request = ();
    type Response = ();

    fn dma(_: &Pd, access: Access) -> impl PinInit<Self, Error> {
        let local = access == AccessFlag::LocalWrite.into();
        local.then_some(Self).ok_or(EOPNOTSUPP)
    }

    fn keys(&self) -> rdma::Keys {
        rdma::Keys { lkey: 1, rkey: 0 }
    }
}

impl rdma::FastReg for Mr {}
