// SPDX-License-Identifier: GPL-2.0

//! Services: which virtual networks (VNIs), traffic classes and resources a job may use.
//!
//! - [`Services`] is a NIC's table of them, which an administrator changes through [`methods`].
//! - A [`ServiceClient`] is a context's handle on the table.
//! - A [`Grant`] is the permission that a service has given a caller, for one VNI and class.
//!   Objects are charged to the service's quotas through it.
//! - A [`DomainRegistration`] lets the service revoke a domain.
//!
//! Disabling or destroying a service *revokes* it: the traffic of its domains stops, and its grants
//! become invalid. A *held* service is destroyed when the last context that holds it is closed.
//!
//! Lock order: a client's, then the table's, then a service's, then whatever [`Revoke`] takes.

#![forbid(unsafe_code)]

mod client;
mod descriptor;
mod grant;
mod methods;
mod state;
mod table;
#[cfg(CONFIG_KUNIT)]
mod tests;

pub(crate) use client::ServiceClient;
pub(crate) use descriptor::Resource;
pub(crate) use grant::{DomainRegistration, Grant};
pub(crate) use methods::OBJECT;
pub(crate) use state::Revoke;
pub(crate) use table::Services;
