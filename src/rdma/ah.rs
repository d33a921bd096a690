// SPDX-License-Identifier: GPL-2.0

//! Addresses, and the address handles of the kernel's consumers.
//!
//! A process's address handles are left to its provider.

use core::mem::MaybeUninit;

use kernel::prelude::*;

use super::{
    bindings,
    object::{New, Object, Owned},
    udata::Udata,
    Driver,
};
use crate::os::callback::callback;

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
    /// Converts the core's `rdma_ah_attr`. One that is not an InfiniBand address gets LID 0.
    ///
    /// # Safety
    ///
    /// `raw` points to an address that a consumer has filled in.
    pub(super) unsafe fn read(raw: *const bindings::rdma_ah_attr) -> Self {
        // SAFETY: The member of the union is read only if the type says that it is in use, and the
        // route only if the flag says that it is set.
        unsafe {
            let global = u32::from((*raw).ah_flags) & bindings::IB_AH_GRH != 0;
            let infiniband = (*raw).type_ == bindings::RDMA_AH_ATTR_TYPE_IB;
            let ib = infiniband.then(|| (*raw).__bindgen_anon_1.ib);
            Self {
                dlid: ib.map_or(0, |ib| ib.dlid),
                sl: (*raw).sl,
                src_path_bits: ib.map_or(0, |ib| ib.src_path_bits),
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

    /// Converts it to the core's structure.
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
///
/// # Examples
///
/// ```
/// #[derive(Clone, Copy)]
/// struct MyAh {
///     dlid: u16,
/// }
///
/// impl<D: Driver> Ah<D> for MyAh {
///     fn create(_: &D::Pd, attr: &AhAttr) -> Result<Self> {
///         Ok(Self { dlid: attr.dlid })
///     }
/// }
/// ```
///
/// It cannot own anything, since dropping that might sleep:
///
/// ```compile_fail,E0277
/// #[derive(Clone)]
/// struct MyAh(Arc<u16>);
///
/// impl<D: Driver> Ah<D> for MyAh {
///     fn create(_: &D::Pd, attr: &AhAttr) -> Result<Self> {
///         Ok(Self(Arc::new(attr.dlid, GFP_ATOMIC)?))
///     }
/// }
/// ```
pub trait Ah<D: Driver>: Copy + Send + Sync {
    /// Creates an address handle for the path `attr`. Must not sleep.
    fn create(pd: &D::Pd, attr: &AhAttr) -> Result<Self>;
}

/// The core's `ib_ah`, followed by the driver's address handle and the path it was made from.
pub(super) type AhObject<D> = Object<D, bindings::ib_ah, (<D as Driver>::Ah, AhAttr)>;

/// Adds the operations on address handles to a device's table.
pub(super) fn install<D: Driver>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = AhObject::<D>::SIZE;
    ops.create_ah = callback(create_ah::<D>);
    ops.query_ah = callback(query_ah::<D>);
    ops.destroy_ah = callback(destroy_ah::<D>);
}

/// Creates an address handle.
fn create_ah<D: Driver>(
    new: New<'_, AhObject<D>>,
    init: &bindings::rdma_ah_init_attr,
    _: Udata<'_>,
) -> Result {
    // SAFETY: The core passes on the address that the consumer has filled in.
    let attr = unsafe { AhAttr::read(init.ah_attr) };
    let state = D::Ah::create(&new.pd()?.driver, &attr).map(|ah| (ah, attr));
    new.init(state, |_, _| Ok(())).map(drop)
}

/// Returns the address that a handle was made from.
fn query_ah<D: Driver>(
    ah: &AhObject<D>,
    result: &mut MaybeUninit<bindings::rdma_ah_attr>,
) -> Result {
    result.write(ah.1.to_raw());
    Ok(())
}

/// Destroys an address handle.
fn destroy_ah<D: Driver>(ah: Owned<'_, AhObject<D>>, _flags: u32) -> Result {
    ah.destroy();
    Ok(())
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
