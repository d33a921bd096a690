// SPDX-License-Identifier: GPL-2.0

//! Memory windows. Each is an MD, which its owner binds and invalidates through a TXQ.

use kernel::prelude::*;

use super::device::Device;
use super::domain::Pd;
use super::key::KeySource;
use super::limits::VerbsObject;
use crate::hw;
use crate::proto::admin::MdKind;
use crate::rdma::{self, MwType};
use crate::service::Charge;

/// A memory window of type 1 or 2.
pub(crate) struct Mw {
    _md: hw::Md,
    _charge: Charge,
    rkey: u32,
}

impl rdma::Mw<Device> for Mw {
    fn allocate(Pd(domain): &Pd, kind: MwType) -> impl PinInit<Self, Error> {
        let charge = domain.account.charge(VerbsObject::Mw, 1)?;
        let (md, key) = KeySource::Narrow.create(&domain.account.grant, |key| {
            let spec = hw::MdSpec {
                kind: match kind {
                    MwType::One => MdKind::Window1,
                    MwType::Two => MdKind::Window2,
                },
                key: Some(key),
                ..Default::default()
            };
            Ok((hw::Md::create(&domain.hw, spec, None)?, key))
        })?;
        Ok(Self {
            _md: md,
            _charge: charge,
            rkey: key.get().try_into()?,
        })
    }

    fn rkey(&self) -> u32 {
        self.rkey
    }
}
