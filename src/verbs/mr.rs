// SPDX-License-Identifier: GPL-2.0

//! Memory regions. Each is an MD, whose key is bound to its PD's VNI.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::advice::{Listed, Reservation};
use super::device::Device;
use super::dm::Dm;
use super::domain::{Domain, Pd};
use super::key::KeySource;
use super::limits::VerbsObject;
use super::paging::Paging;
use super::user_region::{Pages, UserRegion};
use super::{check_flags_and_reserved, memory, require};
use crate::proto::admin::MdKind;
use crate::proto::key;
use crate::proto::memory::{device_address, TABLE_ENTRIES};
use crate::rdma::{
    self, Access, AccessFlag, Details, Keys, PagingStatistics, Range, Reregistration, User,
    UserMemory,
};
use crate::service::Charge;
use crate::{abi, hw};

/// The registration flags that this driver knows.
const FLAGS: u32 =
    abi::CXIVERBS_REG_MR_CHOSEN_KEY | abi::CXIVERBS_REG_MR_WIDE_KEY | abi::CXIVERBS_REG_MR_DETACHED;

/// The parts of an [`Mr`] that re-registration can change: its MD, attributes, charge and PD.
struct Region {
    /// Lets advice find a region that has `paging`.
    listed: Option<Listed>,
    paging: Option<Arc<Paging>>,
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

/// Reserves the room that [`Region::list`] needs for a region with `paging`.
fn reserve_listing(paging: &Option<Arc<Paging>>) -> Result<Option<Reservation>> {
    let reserve = |_| Reservation::new(GFP_KERNEL_ACCOUNT);
    paging.as_ref().map(reserve).transpose()
}

impl Region {
    /// Registers memory for a process: charges the region, chooses its rkey, gets its pages from `map`
    /// and creates the MD. `in_process` says that `range` is of the process's address space.
    fn register(
        domain: &Arc<Domain>,
        request: &abi::cxiverbs_reg_mr,
        (range, access, in_process): (Range, Access, bool),
        map: impl Fn(&UserRegion) -> Result<Pages>,
    ) -> Result<Self> {
        let grant = &domain.account.grant;
        check_flags_and_reserved(request.flags, FLAGS, &request.reserved)?;
        let source = KeySource::from_request(request, grant)?;
        let charge = domain.account.charge(VerbsObject::Mr, 1)?;
        let (md, user_region, paging) = source.create(grant, |key| {
            let mut user_region = UserRegion {
                range,
                access,
                key,
                detached: request.flags & abi::CXIVERBS_REG_MR_DETACHED != 0,
                in_process,
                executable: false,
            };
            user_region.executable = user_region.can_execute();
            let (spec, pages) = (user_region.spec()?, map(&user_region)?);
            let md = hw::Md::create(&domain.hw, spec, pages.table)?;
            Ok((md, user_region, pages.paging))
        })?;
        let room = reserve_listing(&paging)?;
        let mut this = Self {
            listed: None,
            paging,
            md,
            user_region: Some(user_region),
            charge,
            domain: domain.clone(),
        };
        this.list(room);
        Ok(this)
    }

    /// Lets advice find the region as it is now, if it takes advice.
    fn list(&mut self, room: Option<Reservation>) {
        self.listed = None;
        if let (Some(region), Some(paging), Some(room)) = (&self.user_region, &self.paging, room) {
            self.listed = Some(region.list(&self.domain, self.md.lkey(), paging, room));
        }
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
            paging: None,
            listed: None,
            domain: domain.clone(),
        })
    }

    /// Changes a process's region to another range, access or PD, keeping its keys. On failure the
    /// region is unchanged.
    fn reregister(&mut self, pinner: UserMemory<'_>, change: Reregistration<'_, Device>) -> Result {
        let old = self.user_region.ok_or(EINVAL)?;
        if !old.in_process {
            return Err(EOPNOTSUPP);
        }
        let mut new = UserRegion {
            range: change.range.unwrap_or(old.range),
            access: change.access.unwrap_or(old.access),
            ..old
        };
        new.executable = (old.executable && change.range.is_none()) || new.can_execute();
        let domain = change.pd.map_or(&self.domain, |pd| &pd.0).clone();
        let grant = &domain.account.grant;
        let changes_service = grant.service_id() != self.domain.account.grant.service_id();
        let charge = changes_service
            .then(|| domain.account.charge(VerbsObject::Mr, 1))
            .transpose()?;
        let spec = new.spec()?;
        let pages = match change.range.is_some()
            || new.is_on_demand() != old.is_on_demand()
            || (new.needs_writable_pages() && !old.needs_writable_pages())
        {
            true => new.map_process(&domain, pinner)?,
            false => Pages {
                table: None,
                paging: self.paging.clone(),
            },
        };
        let room = reserve_listing(&pages.paging)?;
        let mut table = Some(pages.table);
        KeySource::Chosen(new.key).create(grant, |_| {
            self.md.replace(&domain.hw, spec, table.take().flatten())
        })?;

        self.user_region = Some(new);
        self.domain = domain;
        self.paging = pages.paging;
        self.list(room);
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
        let map = |region: &UserRegion| region.map_process(&pd.0, user.memory);
        Self::new(Region::register(
            &pd.0,
            &user.request,
            (range, access, true),
            map,
        ))
    }

    fn register_dmabuf(
        pd: &Pd,
        user: User<'_, Device, ()>,
        fd: c_int,
        range: Range,
        access: Access,
    ) -> impl PinInit<Self, Error> {
        let map = |region: &UserRegion| region.map_dmabuf(&pd.0, user.memory, fd);
        Self::new(Region::register(
            &pd.0,
            &Default::default(),
            (range, access, false),
            map,
        ))
    }

    fn register_dm(pd: &Pd, dm: &Dm, range: Range, access: Access) -> impl PinInit<Self, Error> {
        let map = |_: &UserRegion| {
            require(!access.contains(AccessFlag::OnDemand))?;
            let table = || dm.memory.table(range.address, range.length);
            Ok(Pages {
                table: (range.length != 0).then(table).transpose()?,
                paging: None,
            })
        };
        Self::new(Region::register(
            &pd.0,
            &Default::default(),
            (range, access, false),
            map,
        ))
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

    fn paging_statistics(&self) -> Option<PagingStatistics> {
        Some(self.region.lock().paging.as_ref()?.statistics())
    }

    fn describe(&self, details: &mut Details) -> Result {
        let region = self.region.lock();
        details.put(c"md", region.md.index())?;
        region.domain.describe(details)
    }
}
