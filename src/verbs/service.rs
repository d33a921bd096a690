// SPDX-License-Identifier: GPL-2.0

//! The uverbs methods that manage services.

use kernel::prelude::*;

use super::device::Device;
use crate::abi::{
    self, cxiverbs_service, cxiverbs_service_limits, cxiverbs_service_status,
    CXIVERBS_ATTR_SERVICE_COUNTERS as COUNTERS, CXIVERBS_ATTR_SERVICE_ID as ID,
    CXIVERBS_ATTR_SERVICE_LIMITS as LIMITS, CXIVERBS_ATTR_SERVICE_SPEC as SPEC,
    CXIVERBS_ATTR_SERVICE_STATUS as STATUS,
};
use crate::os::caller;
use crate::rdma::method::{Attr, Call, Handler, Method, Object};
use crate::service::{Resource, ServiceClient};

/// The attributes of a method that takes only a service's id.
const ONLY_ID: &[&Attr] = &[&Attr::input::<u32>(ID)];

/// The uverbs object that has the methods.
pub(super) const OBJECT: Object<Device> = Object::new(
    abi::CXIVERBS_OBJECT_SERVICE,
    &[
        &Method::new::<Create>(
            abi::CXIVERBS_METHOD_SERVICE_CREATE,
            &[
                &Attr::input::<cxiverbs_service>(SPEC),
                &Attr::output::<u32>(ID),
            ],
        ),
        &Method::new::<Destroy>(abi::CXIVERBS_METHOD_SERVICE_DESTROY, ONLY_ID),
        &Method::new::<SetEnabled<true>>(abi::CXIVERBS_METHOD_SERVICE_ENABLE, ONLY_ID),
        &Method::new::<SetEnabled<false>>(abi::CXIVERBS_METHOD_SERVICE_DISABLE, ONLY_ID),
        &Method::new::<Query>(
            abi::CXIVERBS_METHOD_SERVICE_QUERY,
            &[
                &Attr::input::<u32>(ID),
                &Attr::output::<cxiverbs_service>(SPEC),
                &Attr::output::<cxiverbs_service_status>(STATUS),
                &Attr::output_array(COUNTERS),
            ],
        ),
        &Method::new::<SetLimits>(
            abi::CXIVERBS_METHOD_SERVICE_SET_LIMITS,
            &[
                &Attr::input::<u32>(ID),
                &Attr::input::<cxiverbs_service_limits>(LIMITS),
            ],
        ),
    ],
);

/// Returns the context's service client if the calling task has `CAP_NET_ADMIN`, and `EPERM`
/// otherwise. It does not matter who opened the file.
fn require_admin<'a>(call: &Call<'a, Device>) -> Result<&'a ServiceClient> {
    let client = call.context.client();
    client.services().require_admin().map(|()| client)
}

/// The uverbs method that creates a service and returns its id.
struct Create;

impl Handler<Device> for Create {
    fn handle(call: &Call<'_, Device>) -> Result {
        require_admin(call)?.create(&call.read(SPEC)?, |id| call.write(ID, &id))?;
        Ok(())
    }
}

/// The uverbs method that removes a service and stops its traffic.
struct Destroy;

impl Handler<Device> for Destroy {
    fn handle(call: &Call<'_, Device>) -> Result {
        require_admin(call)?.services().destroy(call.read(ID)?)
    }
}

/// The uverbs methods that enable a service, or disable it and stop its traffic.
struct SetEnabled<const ENABLED: bool>;

impl<const ENABLED: bool> Handler<Device> for SetEnabled<ENABLED> {
    fn handle(call: &Call<'_, Device>) -> Result {
        require_admin(call)?
            .services()
            .set_enabled(call.read(ID)?, ENABLED)
    }
}

/// The uverbs method that changes a service's limits.
struct SetLimits;

impl Handler<Device> for SetLimits {
    fn handle(call: &Call<'_, Device>) -> Result {
        require_admin(call)?
            .services()
            .set_limits(call.read(ID)?, &call.read(LIMITS)?)
    }
}

/// The uverbs method that returns the descriptor and usage of the first service at or after an id.
/// Without `CAP_NET_ADMIN`, it finds only services that the caller is a member of.
struct Query;

impl Handler<Device> for Query {
    fn handle(call: &Call<'_, Device>) -> Result {
        let services = call.context.client().services();
        let (service, holders) =
            services.query(call.read(ID)?, caller::is_net_admin_unaudited())?;
        let descriptor = service.descriptor();
        let mut raw = *descriptor.raw();
        if !service.is_enabled() {
            raw.flags |= abi::CXIVERBS_SERVICE_DISABLED;
        }
        for resource in Resource::ALL {
            // No limit can be written as 0 or as `u32::MAX`, and reads as it was written.
            if service.limit(resource) != descriptor.limit(resource) {
                resource.store_limit(&mut raw, service.limit(resource));
            }
        }
        let usage = service.usage();
        let status = cxiverbs_service_status {
            id: service.id,
            holders,
            used: usage.used,
        };
        call.write(SPEC, &raw)?;
        call.write(STATUS, &status)?;
        match call.write(COUNTERS, &usage.counters) {
            Err(ENOENT) => Ok(()),
            result => result,
        }
    }
}
