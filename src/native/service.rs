// SPDX-License-Identifier: GPL-2.0

//! The commands that list and manage services.

use kernel::{prelude::*, sync::Arc};
use zerocopy::Immutable;

use super::descriptor::{self, export, export_usage};
use super::{abi, client::Client, command::respond, support};
use crate::abi::{cxiverbs_vni_range, CXIVERBS_MEMBER_NETNS};
use crate::os::{self, caller};
use crate::service::{Service, Services};

/// Returns the NIC's services.
fn services(client: &Client) -> Result<Arc<Services>> {
    client.with(|objects| Ok(objects.device.services.clone()))
}

/// Calls `change` if the caller may manage services. libcxi knows an unknown id by `EINVAL`.
fn manage<R>(client: &Client, change: impl FnOnce(&Services) -> Result<R>) -> Result<R> {
    let services = services(client)?;
    services.require_admin()?;
    change(&services).map_err(|error| if error == ENOENT { EINVAL } else { error })
}

/// Returns the service `id`. Only an administrator finds one that the caller is no member of.
fn find(client: &Client, id: u32) -> Result<Arc<Service>> {
    match services(client)?.query(id, caller::is_net_admin_unaudited()) {
        Ok((service, _)) if service.id == id => Ok(service),
        _ => Err(EINVAL),
    }
}

/// Responds with the number of services that the caller can find, and lists what `describe` returns
/// for each if there is room.
fn list_with<T: IntoBytes + Immutable>(
    client: &Client,
    command: abi::ServiceList,
    describe: fn(&Service) -> T,
) -> Result {
    let (services, all) = (services(client)?, caller::is_net_admin_unaudited());
    let flags = GFP_KERNEL_ACCOUNT | __GFP_NOWARN;
    let mut found = KVVec::<Arc<Service>>::new();
    let mut next = Some(0);
    while let Some((service, _)) = next.and_then(|id| services.query(id, all).ok()) {
        next = service.id.checked_add(1);
        found.push(service, flags)?;
    }
    let count = u32::try_from(found.len())?;
    if (1..=command.count).contains(&count) {
        let mut list = KVVec::new();
        for service in found {
            list.push(describe(&service), flags)?;
        }
        respond(command.list, list.as_slice())?;
    }
    respond(command.header.response, &count)
}

/// Lists the services' descriptors.
pub(super) fn list(client: &Client, command: abi::ServiceList) -> Result {
    list_with(client, command, export)
}

/// Lists what each service has in use.
pub(super) fn list_usage(client: &Client, command: abi::ServiceList) -> Result {
    list_with(client, command, export_usage)
}

/// Responds with a service's descriptor.
pub(super) fn get(client: &Client, command: abi::Request) -> Result {
    respond(
        command.header.response,
        &export(&*find(client, command.handle)?),
    )
}

/// Responds with what a service has in use.
pub(super) fn usage(client: &Client, command: abi::Request) -> Result {
    respond(
        command.header.response,
        &export_usage(&*find(client, command.handle)?),
    )
}

/// Creates a service, which is enabled and stays until it is destroyed.
pub(super) fn alloc(client: &Client, command: abi::ServiceAlloc) -> Result {
    // libcxi reads the response after a failure too.
    let mut response = abi::ServiceAllocated::default();
    respond(command.header.response, &response)?;
    manage(client, |services| {
        response.id = services.create(descriptor::import(&command.descriptor)?, true)?;
        respond(command.header.response, &response).inspect_err(|_| {
            // Another administrator may have been quicker.
            let _ = services.destroy(response.id);
        })
    })
}

/// Removes a service and stops its traffic.
pub(super) fn destroy(client: &Client, command: abi::Handle) -> Result {
    manage(client, |services| services.destroy(command.handle))
}

/// Enables a service, or disables it and stops its traffic.
pub(super) fn enable(client: &Client, command: abi::Request) -> Result {
    manage(client, |services| {
        services.set_enabled(command.handle, abi::flag(command.value))
    })
}

/// Gives a range of VNIs to a service that was created with none.
pub(super) fn set_vni_range(client: &Client, command: abi::VniRange) -> Result {
    manage(client, |services| {
        let (first, last) = (command.first.try_into()?, command.last.try_into()?);
        services.set_vnis(command.id, cxiverbs_vni_range { first, last })
    })
}

/// Responds with a service's first range of VNIs.
pub(super) fn vni_range(client: &Client, command: abi::VniRange) -> Result {
    let descriptor = find(client, command.id)?.descriptor();
    let (first, last) = descriptor.vnis().next().ok_or(EINVAL)?.into_inner();
    respond(command.header.response, &[first, last].map(u32::from))
}

/// Makes a network namespace the member of a service that was created with none.
pub(super) fn set_namespace(client: &Client, command: abi::SetValue) -> Result {
    manage(client, |services| {
        services.set_member(command.handle, descriptor::namespace_member(command.value)?)
    })
}

/// Responds with the inode number of the first network namespace that is a member of a service.
pub(super) fn namespace(client: &Client, command: abi::Request) -> Result {
    let descriptor = find(client, command.handle)?.descriptor();
    let inode = (descriptor.members().iter())
        .filter(|member| member.type_ == CXIVERBS_MEMBER_NETNS)
        .find_map(|member| os::network_namespace_inode(member.id));
    respond(command.header.response, &inode.ok_or(ENOENT)?)
}

/// Responds with the number of LNIs that can name each other's objects, which is always 1.
pub(super) fn lnis_per_group(client: &Client, command: abi::Request) -> Result {
    find(client, command.handle)?;
    respond(command.header.response, &1u32)
}

/// Accepts only the number that [`lnis_per_group`] reports.
pub(super) fn set_lnis_per_group(client: &Client, command: abi::Request) -> Result {
    manage(client, |_| find(client, command.handle))?;
    support(command.value == 1)
}

/// Responds with whether no two communication profiles are shared, which is always true.
pub(super) fn exclusive_profiles(client: &Client, command: abi::Request) -> Result {
    find(client, command.handle)?;
    respond(command.header.response, &true)
}

/// Accepts only what [`exclusive_profiles`] reports.
pub(super) fn set_exclusive_profiles(client: &Client, command: abi::SetValue) -> Result {
    manage(client, |_| find(client, command.handle))?;
    support(abi::flag(command.value))
}
