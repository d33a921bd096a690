// SPDX-License-Identifier: GPL-2.0

//! Tests of services. They run as root in the initial namespaces.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

use super::{Descriptor, Grant, Refusal, Resource, Revoke, ServiceClient, Services};
use crate::abi::{self, cxiverbs_service as RawDescriptor};
use crate::os::caller;
use crate::proto::admin::TrafficClass;

/// Returns a descriptor that gives root the VNIs from `first` to `last`.
fn descriptor(first: u16, last: u16) -> RawDescriptor {
    let mut descriptor = RawDescriptor {
        traffic_classes: 1 << abi::CXIVERBS_TC_LOW_LATENCY | 1 << abi::CXIVERBS_TC_BULK_DATA,
        num_ranges: 1,
        num_members: 1,
        ..Default::default()
    };
    descriptor.ranges[0] = abi::cxiverbs_vni_range { first, last };
    descriptor.members[0].type_ = abi::CXIVERBS_MEMBER_UID;
    descriptor
}

/// Creates a service for VNIs 42 to 44, with `change` made to its descriptor.
fn create(admin: &ServiceClient, change: impl FnOnce(&mut RawDescriptor)) -> Result<u32> {
    let mut descriptor = descriptor(42, 44);
    change(&mut descriptor);
    admin.create(&descriptor, |_| Ok(()))
}

/// Returns a new table of services, and a client that selects the default service.
fn setup() -> Result<(Arc<Services>, ServiceClient)> {
    let services = Services::new()?;
    let client = ServiceClient::open(&services, 0, 0)?;
    Ok((services, client))
}

/// A domain that counts its revocations.
struct Domain(Atomic<u32>);

impl Domain {
    fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Atomic::new(0)), GFP_KERNEL)?)
    }

    fn revocations(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

impl Revoke for Domain {
    fn revoke(&self) {
        self.0.add(1, Relaxed);
    }
}

#[kunit_tests(cxiverbs_service)]
#[expect(clippy::indexing_slicing, reason = "a test")]
mod suite {
    use super::*;

    #[test]
    fn malformed_descriptors_are_refused() -> Result {
        let (services, admin) = setup()?;
        type Change = fn(&mut RawDescriptor);
        let cases: [(Change, Error); 14] = [
            (|t| t.flags = 1 << 3, EOPNOTSUPP),
            (|t| t.traffic_classes = 1 << 4, EOPNOTSUPP),
            (|t| t.limits[15] = 1, EOPNOTSUPP),
            (|t| t.members[0].type_ = 6, EOPNOTSUPP),
            (|t| t.traffic_classes = 0, EINVAL),
            (|t| t.num_ranges = 0, EINVAL),
            (|t| t.num_ranges = 33, EINVAL),
            (|t| t.num_members = u32::MAX, EINVAL),
            (|t| t.ranges[0].first = 0, EINVAL),
            (|t| t.ranges[0].first = 45, EINVAL),
            (|t| t.ranges[31].last = 1, EINVAL),
            (|t| (t.num_ranges, t.ranges[1]) = (2, t.ranges[0]), EINVAL),
            (|t| t.members[0].reserved = 1, EINVAL),
            (|t| t.members[0].id = 1 << 32, EINVAL),
        ];
        for (change, error) in cases {
            assert_eq!(create(&admin, change), Err(error));
        }
        assert_eq!(services.query(2, true).err(), Some(ENOENT));
        Ok(())
    }

    #[test]
    fn sharing_a_vni_needs_the_flag() -> Result {
        let (services, admin) = setup()?;
        let id = create(&admin, |_| ())?;
        assert_eq!(create(&admin, |t| *t = descriptor(44, 50)), Err(EADDRINUSE));
        assert_eq!(create(&admin, |t| *t = descriptor(1, 1)), Err(EADDRINUSE));
        assert_eq!(create(&admin, |t| *t = descriptor(45, 50)), Ok(id + 1));

        services.destroy(id)?;
        assert_eq!(create(&admin, |_| ()), Ok(id + 2));
        let shared = create(&admin, |t| t.flags = abi::CXIVERBS_SERVICE_SHARE_VNIS);
        assert_eq!(shared, Ok(id + 3));
        Ok(())
    }

    #[test]
    fn selection() -> Result {
        let (services, admin) = setup()?;
        let id = create(&admin, |_| ())?;
        let granted = |client: &ServiceClient, id, vni| {
            let grant = client.grant(id, vni, None)?;
            Ok((grant.service_id(), grant.vni().get()))
        };
        assert_eq!(granted(&admin, 0, 0), Ok((1, 1)));
        assert_eq!(granted(&admin, 0, 1), Ok((1, 1)));
        assert_eq!(granted(&admin, id, 0), Ok((id, 42)));
        assert_eq!(
            granted(&ServiceClient::open(&services, 0, 44)?, 0, 0),
            Ok((id, 44))
        );
        assert_eq!(granted(&admin, id, 45), Err(EPERM));
        assert_eq!(services.refusals(Refusal::WrongVni), 1);
        assert_eq!(
            granted(&ServiceClient::open(&services, 0, 45)?, 0, 0),
            Err(EPERM)
        );
        assert_eq!(services.refusals(Refusal::NoService), 1);

        let class = |class| admin.grant(id, 0, class).map(|g| g.traffic_class());
        assert_eq!(class(None), Ok(TrafficClass::LowLatency));
        assert_eq!(class(Some(2)), Ok(TrafficClass::BulkData));
        assert_eq!(class(Some(0)), Err(EPERM));
        assert_eq!(class(Some(33)), Err(EPERM));
        Ok(())
    }

    #[test]
    fn membership() -> Result {
        let (services, admin) = setup()?;
        let netns = caller::network_namespace().ok_or(ENOENT)?;
        for (kind, who, admitted) in [
            (abi::CXIVERBS_MEMBER_UID, 0, true),
            (abi::CXIVERBS_MEMBER_UID, 1000, false),
            (abi::CXIVERBS_MEMBER_GID, 0, true),
            (abi::CXIVERBS_MEMBER_GID, 1000, false),
            (abi::CXIVERBS_MEMBER_NETNS, netns, true),
            (abi::CXIVERBS_MEMBER_NETNS, netns + 1, false),
        ] {
            let id = create(&admin, |t| {
                (t.members[0].type_, t.members[0].id) = (kind, who)
            })?;
            assert_eq!(admin.grant(id, 0, None).is_ok(), admitted);
            assert_eq!(services.query(id, false).is_ok(), admitted);
            services.destroy(id)?;
        }
        assert_eq!(services.refusals(Refusal::NotMember), 3);
        Ok(())
    }

    #[test]
    fn the_kernel_works_with_the_default_service_disabled() -> Result {
        let (services, client) = setup()?;
        services.set_enabled(1, false)?;
        assert_eq!(client.grant(0, 0, None).err(), Some(EPERM));
        assert_eq!(client.grant(0, 1, None).err(), Some(EPERM));
        assert!(ServiceClient::open(&services, 0, 0).is_ok());
        assert_eq!(
            ServiceClient::kernel(&services)?
                .grant(0, 0, None)?
                .vni()
                .get(),
            1
        );
        assert_eq!(services.set_enabled(0, false), Err(EINVAL));
        assert_eq!(services.destroy(0), Err(EINVAL));
        assert_eq!(services.destroy(1), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn limits() -> Result {
        let (services, admin) = setup()?;
        let id = create(&admin, |t| {
            t.limits[Resource::Les as usize] = 10;
            t.limits[Resource::Contexts as usize] = 1;
        })?;
        let grant = admin.grant(id, 0, None)?;
        assert!(admin.grant(id, 0, None).is_ok());
        assert_eq!(ServiceClient::open(&services, id, 0).err(), Some(EDQUOT));

        let mut charge = grant.charge(Resource::Les, 6)?;
        assert_eq!(grant.charge(Resource::Les, 5).err(), Some(EDQUOT));
        assert_eq!(grant.charge(Resource::Les, u32::MAX).err(), Some(EDQUOT));
        assert_eq!(charge.resize(11, || Ok(())), Err(EDQUOT));
        charge.resize(10, || Ok(()))?;
        charge.resize(3, || Ok(()))?;
        assert!(grant.charge(Resource::Les, 7).is_ok());
        drop(charge);
        assert_eq!(services.query(id, true)?.0.usage().of(Resource::Les), 0);
        Ok(())
    }

    #[test]
    fn a_changed_limit_binds_only_what_is_new() -> Result {
        let (services, admin) = setup()?;
        let id = create(&admin, |_| ())?;
        let grant = admin.grant(id, 0, None)?;
        let set = |mask, limit| {
            let mut limits = [0; 16];
            limits[Resource::Eqs as usize] = limit;
            services.set_limits(id, &abi::cxiverbs_service_limits { mask, limits })
        };
        let charge = grant.charge(Resource::Eqs, 5)?;
        assert_eq!(set(0, 3), Err(EINVAL));
        assert_eq!(set(1 << 15, 0), Err(EOPNOTSUPP));
        set(1 << Resource::Eqs as u32, 3)?;
        assert_eq!(grant.charge(Resource::Eqs, 1).err(), Some(EDQUOT));
        drop(charge);
        let _all = grant.charge(Resource::Eqs, 3)?;
        set(1 << Resource::Eqs as u32, 0)?;
        assert!(grant.charge(Resource::Eqs, 100).is_ok());
        assert_eq!(grant.service().usage().counters.driver_refusals, 1);
        Ok(())
    }

    #[test]
    fn a_service_can_allow_none_of_a_resource() -> Result {
        let (_services, admin) = setup()?;
        let id = create(&admin, |t| Resource::Cts.store_limit(t, 0))?;
        let grant = admin.grant(id, 0, None)?;
        assert_eq!(grant.charge(Resource::Cts, 1).err(), Some(EDQUOT));
        assert!(grant.charge(Resource::Eqs, 1).is_ok());
        Ok(())
    }

    #[test]
    fn a_service_without_vnis_gets_them_once() -> Result {
        let services = Services::new()?;
        let mut raw = descriptor(0, 0);
        raw.num_ranges = 0;
        let id = services.create(Descriptor::new(&raw)?, true)?;
        let set = |first, last| services.set_vnis(id, abi::cxiverbs_vni_range { first, last });
        assert_eq!(Grant::request(&services, id).err(), Some(EPERM));
        assert_eq!(set(1, 8), Err(EADDRINUSE));
        assert_eq!(set(9, 8), Err(EINVAL));
        set(8, 9)?;
        assert_eq!(set(10, 11), Err(EINVAL));
        assert_eq!(Grant::request(&services, id)?.vni().get(), 8);
        Ok(())
    }

    #[test]
    fn an_exclusive_service_is_never_joined() -> Result {
        let (_services, admin) = setup()?;
        let exclusive = |t: &mut RawDescriptor| {
            t.flags = abi::CXIVERBS_SERVICE_HELD | abi::CXIVERBS_SERVICE_EXCLUSIVE;
        };
        create(&admin, exclusive)?;
        assert_eq!(create(&admin, exclusive), Err(EADDRINUSE));
        Ok(())
    }

    #[test]
    fn revocation_reaches_every_domain_and_lasts() -> Result {
        let (services, admin) = setup()?;
        let id = create(&admin, |_| ())?;
        let grant = admin.grant(id, 0, None)?;
        let (live, gone) = (Domain::new()?, Domain::new()?);
        let _kept = [
            grant.register(Resource::Domains, live.clone())?,
            grant.register(Resource::Domains, live.clone())?,
        ];
        drop(grant.register(Resource::Domains, gone.clone())?);

        services.set_enabled(id, false)?;
        assert_eq!((live.revocations(), gone.revocations()), (2, 0));

        services.set_enabled(id, true)?;
        assert_eq!(
            grant.register(Resource::Domains, gone.clone()).err(),
            Some(EPERM)
        );
        assert_eq!(grant.charge(Resource::Mrs, 1).err(), Some(EPERM));

        let _new = admin
            .grant(id, 0, None)?
            .register(Resource::Domains, gone.clone())?;
        services.destroy(id)?;
        assert_eq!((live.revocations(), gone.revocations()), (2, 1));
        Ok(())
    }

    #[test]
    fn a_held_service_is_destroyed_with_its_last_holder() -> Result {
        let (services, first) = setup()?;
        let second = ServiceClient::open(&services, 0, 0)?;
        let held = |t: &mut RawDescriptor| t.flags = abi::CXIVERBS_SERVICE_HELD;
        let id = create(&first, held)?;
        assert_eq!(create(&first, held), Ok(id));
        assert_eq!(create(&second, held), Ok(id));
        assert_eq!(services.query(id, true)?.1, 2);

        let other_user = create(&second, |t| {
            held(t);
            t.members[0].id = 1000;
        });
        assert_eq!(other_user, Err(EADDRINUSE));

        drop(first);
        assert_eq!(services.query(id, true)?.1, 1);
        drop(second);
        assert_eq!(services.query(id, true).err(), Some(ENOENT));
        Ok(())
    }

    #[test]
    fn a_service_is_destroyed_if_its_id_cannot_be_returned() -> Result {
        let (services, admin) = setup()?;
        assert_eq!(
            admin.create(&descriptor(42, 42), |_| Err(EFAULT)),
            Err(EFAULT)
        );
        assert_eq!(services.query(2, true).err(), Some(ENOENT));
        Ok(())
    }
}
