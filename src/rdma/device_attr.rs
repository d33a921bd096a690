// SPDX-License-Identifier: GPL-2.0

//! What a device can do, and its limits.

use kernel::{impl_flags, prelude::*};

use super::{bindings, c_enum};

impl_flags!(
    /// A set of [`Capability`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities(u64);

    /// An optional feature of a device.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Capability {
        /// The port counts P_Key violations.
        BadPkeyCounter = bindings::IB_DEVICE_BAD_PKEY_CNTR as u64,
        /// The port counts Q_Key violations.
        BadQkeyCounter = bindings::IB_DEVICE_BAD_QKEY_CNTR as u64,
        /// Connected QPs take an alternate path, and migrate to it.
        PathMigration = bindings::IB_DEVICE_AUTO_PATH_MIG as u64,
        /// A QP change may state the QP's current state.
        CurrentQpState = bindings::IB_DEVICE_CURR_QP_STATE_MOD as u64,
        /// A port that becomes active raises an event.
        PortActiveEvent = bindings::IB_DEVICE_PORT_ACTIVE_EVENT as u64,
        /// There is a system image GUID.
        SystemImageGuid = bindings::IB_DEVICE_SYS_IMAGE_GUID as u64,
        /// An RC QP without a receive makes its peer retry.
        RnrNak = bindings::IB_DEVICE_RC_RNR_NAK_GEN as u64,
        /// SRQs can be resized.
        SrqResize = bindings::IB_DEVICE_SRQ_RESIZE as u64,
        /// Memory windows.
        MemoryWindow = bindings::IB_DEVICE_MEM_WINDOW as u64,
        /// Type 2 windows, checked against both QP and PD.
        MemoryWindow2b = bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B as u64,
        /// The XRC transport.
        Xrc = bindings::IB_DEVICE_XRC as u64,
        /// Fast registration, and local and remote invalidation.
        MemoryManagement = bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64,
        /// Flush to global visibility.
        FlushGlobal = bindings::IB_DEVICE_FLUSH_GLOBAL as u64,
        /// Atomic write.
        AtomicWrite = bindings::IB_DEVICE_ATOMIC_WRITE as u64,
    }
);

c_enum! {
    /// The scope within which a device's atomic operations are atomic: C's `enum ib_atomic_cap`.
    #[derive(Default)]
    pub enum Atomicity {
        /// It has none.
        #[default]
        None = IB_ATOMIC_NONE,
        /// Its own other operations.
        Device = IB_ATOMIC_HCA,
        /// The CPUs and other devices too.
        Global = IB_ATOMIC_GLOB,
    }
}

impl_flags!(
    /// A set of [`OdpOp`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct OdpOps(u32);

    /// An operation that works on on-demand regions.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum OdpOp {
        /// Sending from one.
        Send = bindings::IB_ODP_SUPPORT_SEND,
        /// A QP's receive.
        Receive = bindings::IB_ODP_SUPPORT_RECV,
        /// An SRQ's receive.
        SrqReceive = bindings::IB_ODP_SUPPORT_SRQ_RECV,
        /// RDMA WRITE.
        Write = bindings::IB_ODP_SUPPORT_WRITE,
        /// RDMA READ.
        Read = bindings::IB_ODP_SUPPORT_READ,
        /// Atomic operations.
        Atomic = bindings::IB_ODP_SUPPORT_ATOMIC,
        /// FLUSH.
        Flush = bindings::IB_ODP_SUPPORT_FLUSH,
        /// ATOMIC WRITE.
        AtomicWrite = bindings::IB_ODP_SUPPORT_ATOMIC_WRITE,
    }
);

/// What works with on-demand paging, for each transport.
#[derive(Clone, Copy, Default)]
pub struct OdpCaps {
    /// A region can cover a whole address space.
    pub implicit: bool,
    /// On RC.
    pub rc: OdpOps,
    /// On UC.
    pub uc: OdpOps,
    /// On UD.
    pub ud: OdpOps,
    /// On XRC.
    pub xrc: OdpOps,
}

/// The limits of an SRQ that matches tags.
#[derive(Clone, Copy)]
pub struct TagMatchingCaps {
    /// Its tagged buffers.
    pub max_tags: u32,
    /// Its outstanding operations on those.
    pub max_ops: u32,
    /// The parts of a tagged buffer.
    pub max_sge: u32,
    /// The longest rendezvous request that the device serves itself on RC, or 0.
    pub max_rendezvous_request: u32,
}

impl DeviceAttr {
    /// Adds the features that are not plain fields to the core's structure.
    fn add_features(&self, raw: &mut bindings::ib_device_attr) {
        if self.blocks_multicast_loopback {
            raw.kernel_cap_flags |= u64::from(bindings::IBK_BLOCK_MULTICAST_LOOPBACK);
        }
        if self.moderates_cqs {
            raw.cq_caps.max_cq_moderation_count = u16::MAX;
            raw.cq_caps.max_cq_moderation_period = u16::MAX;
        }
        if let Some(odp) = self.odp {
            raw.kernel_cap_flags |= u64::from(bindings::IBK_ON_DEMAND_PAGING);
            let implicit = u32::from(odp.implicit) * bindings::IB_ODP_SUPPORT_IMPLICIT;
            raw.odp_caps.general_caps = (bindings::IB_ODP_SUPPORT | implicit).into();
            let caps = &mut raw.odp_caps.per_transport_caps;
            (caps.rc_odp_caps, caps.uc_odp_caps) = (odp.rc.into(), odp.uc.into());
            (caps.ud_odp_caps, caps.xrc_odp_caps) = (odp.ud.into(), odp.xrc.into());
        }
        if let Some(tags) = self.tag_matching {
            raw.tm_caps = bindings::ib_tm_caps {
                max_rndv_hdr_size: tags.max_rendezvous_request,
                max_num_tags: tags.max_tags,
                flags: u32::from(tags.max_rendezvous_request != 0) * bindings::IB_TM_CAP_RNDV_RC,
                max_ops: tags.max_ops,
                max_sge: tags.max_sge,
            };
        }
    }
}

/// Declares [`DeviceAttr`], whose plain fields have the names and types of the C structure's.
macro_rules! device_attr {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// A device's capabilities and limits. By default it has none of anything.
        #[derive(Clone, Copy, Default)]
        pub struct DeviceAttr {
            /// The system image GUID.
            pub sys_image_guid: u64,
            /// The optional features.
            pub capabilities: Capabilities,
            /// The strength of atomic operations.
            pub atomicity: Atomicity,
            /// On-demand paging.
            pub odp: Option<OdpCaps>,
            /// Tag matching.
            pub tag_matching: Option<TagMatchingCaps>,
            /// A QP can be kept from receiving its own multicast.
            pub blocks_multicast_loopback: bool,
            /// A QP can be given a rate limit.
            pub limits_rates: bool,
            /// A CQ can be moderated with any count and period.
            pub moderates_cqs: bool,
            $($(#[$doc])* pub $field: $type,)*
        }

        impl DeviceAttr {
            /// Converts it to the core's structure.
            pub(super) fn to_raw(self) -> bindings::ib_device_attr {
                let mut raw = bindings::ib_device_attr {
                    sys_image_guid: self.sys_image_guid.to_be(),
                    device_cap_flags: self.capabilities.into(),
                    atomic_cap: self.atomicity as u32,
                    $($field: self.$field,)*
                    ..Default::default()
                };
                self.add_features(&mut raw);
                // The core divides by these.
                raw.max_send_sge = raw.max_send_sge.max(1);
                raw.max_sge_rd = raw.max_sge_rd.max(1);
                raw.max_fast_reg_page_list_len = raw.max_fast_reg_page_list_len.max(1);
                raw
            }
        }
    };
}

device_attr! {
    /// The firmware's version: major << 32 | minor << 16 | patch level.
    fw_ver: u64,
    /// The vendor.
    vendor_id: u32,
    /// The vendor's number for the device.
    vendor_part_id: u32,
    /// The hardware's revision.
    hw_ver: u32,
    /// The greatest length of an MR.
    max_mr_size: u64,
    /// The page sizes of MRs, ORed together.
    page_size_cap: u64,
    /// The greatest allocation of device memory.
    max_dm_size: u64,
    /// The number of QPs.
    max_qp: u32,
    /// The depth of a QP's queues.
    max_qp_wr: u32,
    /// The buffers in a send request.
    max_send_sge: u32,
    /// The buffers in a receive.
    max_recv_sge: u32,
    /// The buffers in a READ.
    max_sge_rd: u32,
    /// The number of CQs.
    max_cq: u32,
    /// The depth of a CQ.
    max_cqe: u32,
    /// The number of MRs.
    max_mr: u32,
    /// The number of memory windows.
    max_mw: u32,
    /// The number of PDs.
    max_pd: u32,
    /// The READs and atomics that a QP can serve at once.
    max_qp_rd_atom: u32,
    /// The READs and atomics that the device can serve at once.
    max_res_rd_atom: u32,
    /// The READs and atomics that a QP can have outstanding.
    max_qp_init_rd_atom: u32,
    /// The number of multicast groups.
    max_mcast_grp: u32,
    /// The QPs in one multicast group.
    max_mcast_qp_attach: u32,
    /// The QPs in all multicast groups.
    max_total_mcast_qp_attach: u32,
    /// The number of address handles.
    max_ah: u32,
    /// The number of SRQs.
    max_srq: u32,
    /// The depth of an SRQ.
    max_srq_wr: u32,
    /// The buffers in an SRQ's receive.
    max_srq_sge: u32,
    /// The pages in a fast registration.
    max_fast_reg_page_list_len: u32,
    /// The size of a port's P_Key table.
    max_pkeys: u16,
    /// An acknowledgement takes at most 4.096 µs times 2 to this power.
    local_ca_ack_delay: u8,
    /// The valid bits of a completion's timestamp.
    timestamp_mask: u64,
    /// The frequency of timestamps, in kHz.
    hca_core_clock: u64,
}

#[kunit_tests(cxiverbs_rdma_device_attr)]
mod tests {
    use super::*;

    #[test]
    fn no_divisor_is_zero() {
        let raw = DeviceAttr::default().to_raw();
        assert_eq!(
            [
                raw.max_send_sge,
                raw.max_sge_rd,
                raw.max_fast_reg_page_list_len
            ],
            [1; 3]
        );
    }
}
