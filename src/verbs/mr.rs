// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Each is an MD, whose key is bound to its PD's VNI.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::device::Device;
use super::domain::{Domain, Pd};
use super::key::KeySource;
use super::limits::VerbsObject;
use super::{check_flags_and_reserved, memory, require};
use crate::proto::admin::MdKind;
use crate::proto::key::{self, Key};
use crate::proto::memory::{device_address, TABLE_ENTRIES};
use crate::rdma::{
    self, Access, AccessFlag, Details, Keys, Range, Reregistration, User, UserMemory,
};
use crate::service::Charge;
use crate::{abi, hw, os};

/// The registration flags that this driver knows.
const FLAGS: u32 =
    abi::CXIVERBS_REG_MR_CHOSEN_KEY | abi::CXIVERBS_REG_MR_WIDE_KEY | abi::CXIVERBS_REG_MR_DETACHED;

/// The address range, access rights and rkey with which a process registered a region.
#[derive(Clone, Copy)]
struct UserRegion {
    range: Range,
    access: Access,
    key: Key,
    detached: bool,
    /// Some of the range was mapped executable when it was registered.
    executable: bool,
}

impl UserRegion {
    /// Returns the attributes of the region's MD, or `EINVAL` if its addresses wrap around.
    fn spec(&self) -> Result<hw::MdSpec> {
        let Range { iova, length, .. } = self.range;
        let base = if self.access.contains(AccessFlag::ZeroBased) {
            0
        } else {
            iova
        };
        require(base.checked_add(length.saturating_sub(1)).is_some())?;
        Ok(hw::MdSpec {
            kind: MdKind::Region,
            access: memory::device_access(self.access),
            key: Some(self.key),
            base,
            length,
            detached: self.detached,
            executable: self.executable,
        })
    }

    /// Returns whether the pages must be pinned for writing. The right to bind counts, since a
    /// window can allow writes that its region does not.
    fn needs_writable_pages(&self) -> bool {
        let rights = AccessFlag::LocalWrite
            | AccessFlag::RemoteWrite
            | AccessFlag::RemoteAtomic
            | AccessFlag::Bind;
        self.access.contains_any(rights)
    }

    /// Pins the region's pages and builds their page table. An empty region has none.
    fn pin(&self, domain: &Domain, pinner: UserMemory<'_>) -> Result<Option<hw::PageTable>> {
        let Range {
            address, length, ..
        } = self.range;
        let pin = || memory::pin(domain.hw.nic(), pinner, address, length, self.access);
        (length != 0).then(pin).transpose()
    }
}

/// The parts of an [`Mr`] that re-registration can change: its MD, attributes, charge and PD.
struct Region {
    md: hw::Md,
    /// `None` for the region of a kernel consumer.
    user_region: Option<UserRegion>,
    charge: Charge,
    domain: Arc<Domain>,
}

/// A memory region: a process's registered memory, or a kernel consumer's DMA or fast-registration
/// region.
#[pin_data]
pub(crate) struct Mr {
    #[pin]
    region: Mutex<Region>,
    /// Only for fast registration. The device reads it until the MD is gone.
    pages: Option<hw::PageList>,
}

impl Mr {
    /// Wraps a region that needs no page list.
    fn new(region: Result<Region>) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            region <- new_mutex!(region?),
            pages: None,
        })
    }

    /// Returns the page list of a fast-registration region, or `EINVAL` for any other.
    pub(super) fn page_list(&self) -> Result<&hw::PageList> {
        self.pages.as_ref().ok_or(EINVAL)
    }
}

impl rdma::FastReg for Mr {
    fn set_page(&self, index: u32, address: u64) -> Result {
        self.page_list()?.set(index.try_into()?, address)
    }
}

impl Region {
    /// Registers a process's memory: charges the region, chooses its rkey, pins the pages and
    /// creates the MD.
    fn register(
        domain: &Arc<Domain>,
        user: User<'_, Device, abi::cxiverbs_reg_mr>,
        range: Range,
        access: Access,
    ) -> Result<Self> {
        let (request, grant) = (&user.request, &domain.account.grant);
        check_flags_and_reserved(request.flags, FLAGS, &request.reserved)?;
        let source = KeySource::from_request(request, grant)?;
        let charge = domain.account.charge(VerbsObject::Mr, 1)?;
        let (md, user_region) = source.create(grant, |key| {
            let user_region = UserRegion {
                range,
                access,
                key,
                detached: request.flags & abi::CXIVERBS_REG_MR_DETACHED != 0,
                executable: os::caller::can_execute(range.address, range.length),
            };
            let (spec, table) = (user_region.spec()?, user_region.pin(domain, user.memory)?);
            Ok((hw::Md::create(&domain.hw, spec, table)?, user_region))
        })?;
        Ok(Self {
            md,
            user_region: Some(user_region),
            charge,
            domain: domain.clone(),
        })
    }

    /// Creates a kernel consumer's DMA or fast-registration region, whose rkey is its lkey.
    fn for_kernel(domain: &Arc<Domain>, kind: MdKind, access: Access) -> Result<Self> {
        let spec = hw::MdSpec {
            kind,
            access: memory::device_access(access),
            ..Default::default()
        };
        Ok(Self {
            charge: domain.account.charge(VerbsObject::Mr, 1)?,
            md: hw::Md::create(&domain.hw, spec, None)?,
            user_region: None,
            domain: domain.clone(),
        })
    }

    /// Changes a process's region to another range, access or PD, keeping its keys. On failure the
    /// region is unchanged.
    fn reregister(&mut self, pinner: UserMemory<'_>, change: Reregistration<'_, Device>) -> Result {
        let old = self.user_region.ok_or(EINVAL)?;
        let range = change.range.unwrap_or(old.range);
        let new = UserRegion {
            range,
            executable: (old.executable && change.range.is_none())
                || os::caller::can_execute(range.address, range.length),
            access: change.access.unwrap_or(old.access),
            ..old
        };
        let domain = change.pd.map_or(&self.domain, |pd| &pd.0).clone();
        let grant = &domain.account.grant;
        let changes_service = grant.service_id() != self.domain.account.grant.service_id();
        let charge = changes_service
            .then(|| domain.account.charge(VerbsObject::Mr, 1))
            .transpose()?;
        let spec = new.spec()?;
        let table = match change.range.is_some()
            || (new.needs_writable_pages() && !old.needs_writable_pages())
        {
            true => new.pin(&domain, pinner)?,
            false => None,
        };
        let mut table = Some(table);
        KeySource::Chosen(new.key).create(grant, |_| {
            self.md.replace(&domain.hw, spec, table.take().flatten())
        })?;

        self.user_region = Some(new);
        self.domain = domain;
        if let Some(charge) = charge {
            self.charge = charge;
        }
        Ok(())
    }

    /// Returns the key by which peers name the region, which may have more than 32 bits.
    fn key(&self) -> u64 {
        self.user_region
            .map_or(self.md.lkey().into(), |user_region| user_region.key.get())
    }
}

impl rdma::Mr<Device> for Mr {
    type Request = abi::cxiverbs_reg_mr;
    type Response = abi::cxiverbs_reg_mr_resp;

    fn register(
        pd: &Pd,
        user: User<'_, Device, Self::Request>,
        range: Range,
        access: Access,
    ) -> impl PinInit<Self, Error> {
        Self::new(Region::register(&pd.0, user, range, access))
    }

    fn dma(pd: &Pd, access: Access) -> impl PinInit<Self, Error> {
        Self::new(Region::for_kernel(&pd.0, MdKind::Dma, access))
    }

    fn allocate(pd: &Pd, max_pages: u32) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _: { require(usize::try_from(max_pages)? <= TABLE_ENTRIES)? },
            pages: Some(hw::PageList::new(pd.0.hw.nic())?),
            region <- new_mutex!(Region::for_kernel(&pd.0, MdKind::FastReg, Access::default())?),
        })
    }

    fn reregister(&self, user: User<'_, Device, ()>, change: Reregistration<'_, Device>) -> Result {
        self.region.lock().reregister(user.memory, change)
    }

    fn deregister(&self, window_may_exist: &dyn Fn() -> bool) -> Result {
        self.region.lock().md.destroy(window_may_exist)
    }

    fn keys(&self) -> Keys {
        let region = self.region.lock();
        Keys {
            lkey: region.md.lkey(),
            rkey: region.key().try_into().unwrap_or(0),
        }
    }

    fn response(&self) -> Self::Response {
        let region = self.region.lock();
        let vni = region.domain.hw.vni();
        Self::Response {
            key: region.key(),
            wire_key: region
                .user_region
                .map_or(0, |user_region| user_region.key.bind(vni)),
            lkey64: key::lkey64(region.md.lkey()),
            device_addr: device_address(region.md.index()),
        }
    }

    fn describe(&self, details: &mut Details) -> Result {
        let region = self.region.lock();
        details.put(c"md", region.md.index())?;
        region.domain.describe(details)
    }
}
