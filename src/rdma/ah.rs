// SPDX-License-Identifier: GPL-2.0

//! Addresses, and the address handles of the kernel's consumers.
//!
//! A process's address handles are left to its provider.

use kernel::prelude::*;

use super::{
    bindings,
    object::{status, Object},
    pd::PdObject,
    Driver,
};

/// A global identifier, in network order.
pub type Gid = [u8; 16];

/// The fields of a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination.
    pub dgid: Gid,
    /// The flow label.
    pub flow_label: u32,
    /// The source's index in the port's GID table.
    pub sgid_index: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

/// A path to a port or a multicast group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AhAttr {
    /// The destination's LID.
    pub dlid: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source's LID.
    pub src_path_bits: u8,
    /// The code of the greatest rate, or 0 for the port's.
    pub static_rate: u8,
    /// The local port.
    pub port: u32,
    /// The global route header, if packets have one.
    pub route: Option<GlobalRoute>,
}

impl AhAttr {
    /// # Safety
    ///
    /// `raw` points to an address that a consumer has filled in.
    pub(super) unsafe fn read(raw: *const bindings::rdma_ah_attr) -> Self {
        // SAFETY: Every port is an InfiniBand port, so that member of the union is the one in use.
        // The route is read only if the flag says that it is set.
        unsafe {
            let global = u32::from((*raw).ah_flags) & bindings::IB_AH_GRH != 0;
            Self {
                dlid: (*raw).__bindgen_anon_1.ib.dlid,
                sl: (*raw).sl,
                src_path_bits: (*raw).__bindgen_anon_1.ib.src_path_bits,
                static_rate: (*raw).static_rate,
                port: (*raw).port_num,
                route: global.then(|| GlobalRoute {
                    dgid: (*raw).grh.dgid.raw,
                    flow_label: (*raw).grh.flow_label,
                    sgid_index: (*raw).grh.sgid_index,
                    hop_limit: (*raw).grh.hop_limit,
                    traffic_class: (*raw).grh.traffic_class,
                }),
            }
        }
    }

    pub(super) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            sl: self.sl,
            static_rate: self.static_rate,
            port_num: self.port,
            type_: bindings::RDMA_AH_ATTR_TYPE_IB,
            ..Default::default()
        };
        raw.__bindgen_anon_1.ib.dlid = self.dlid;
        raw.__bindgen_anon_1.ib.src_path_bits = self.src_path_bits;
        if let Some(route) = self.route {
            raw.ah_flags = bindings::IB_AH_GRH as u8;
            raw.grh.dgid.raw = route.dgid;
            raw.grh.flow_label = route.flow_label;
            raw.grh.sgid_index = route.sgid_index;
            raw.grh.hop_limit = route.hop_limit;
            raw.grh.traffic_class = route.traffic_class;
        }
        raw
    }
}

/// An address handle. Consumers create and destroy these in atomic context, so it is plain data.
pub trait Ah<D: Driver>: Copy + Send + Sync {
    /// Creates one. Must not sleep.
    fn create(pd: &D::Pd, attr: &AhAttr) -> Result<Self>;
}

/// The driver's handle, and what it was made from.
pub(super) type AhObject<D> = Object<bindings::ib_ah, (<D as Driver>::Ah, AhAttr)>;

pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_ah = Some(create::<D>);
    ops.query_ah = Some(query::<D>);
    ops.destroy_ah = Some(destroy);
}

/// # Safety
///
/// Only for the core, as `create_ah` of a `D`.
unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: These are the operation's arguments, and the core has set the PD.
    let (pd, attr) = unsafe {
        (
            PdObject::<D>::state((*raw).pd),
            AhAttr::read((*init).ah_attr),
        )
    };
    let state = D::Ah::create(pd, &attr).map(|ah| (ah, attr));
    // SAFETY: The core allocated `size_ib_ah` bytes, and the state needs no destruction.
    status(|| unsafe { AhObject::<D>::init(raw, state) }.map(drop))
}

/// # Safety
///
/// Only for the core, as `query_ah` of a `D`.
unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_ah,
    result: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: These are the operation's handle and result.
    unsafe { result.write(AhObject::<D>::state(raw).1.to_raw()) };
    0
}

extern "C" fn destroy(_raw: *mut bindings::ib_ah, _flags: u32) -> c_int {
    0
}

#[kunit_tests(cxiverbs_rdma_ah)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_conversion() {
        let route = GlobalRoute {
            dgid: *b"0123456789abcdef",
            flow_label: 1,
            sgid_index: 2,
            hop_limit: 3,
            traffic_class: 4,
        };
        for route in [None, Some(route)] {
            let attr = AhAttr {
                dlid: 5,
                sl: 6,
                src_path_bits: 7,
                static_rate: 8,
                port: 9,
                route,
            };
            // SAFETY: `to_raw` fills in every field.
            let back = unsafe { AhAttr::read(&attr.to_raw()) };
            assert_eq!(back, attr);
        }
    }
}
