// SPDX-License-Identifier: GPL-2.0

//! Services: which virtual networks (VNIs), traffic classes and resources a job may use. Both front
//! ends share them, and nothing here knows either.
//!
//! - [`Services`] is a NIC's table of them, which an administrator changes.
//! - A [`ServiceClient`] is a context's handle on the table.
//! - A [`Grant`] is the permission that a service has given a caller, for one VNI and class.
//!   Objects are charged to the service's quotas through it.
//! - A [`Registration`] lets the service revoke an object that carries traffic.
//!
//! Disabling or destroying a service *revokes* it: the traffic of its registered objects stops, and
//! its grants become invalid. A *held* service is destroyed when the last context that holds it is
//! closed.
//!
//! Lock order: a client's, then the table's, then a service's, then its account's or whatever
//! [`Revoke`] takes, then those of [`crate::hw`].

#![forbid(unsafe_code)]

mod account;
mod client;
mod descriptor;
mod grant;
mod quota;
mod refusal;
mod state;
mod table;
#[cfg(CONFIG_KUNIT)]
mod tests;

pub(crate) use self::{
    account::Attachment,
    client::ServiceClient,
    descriptor::{caller_matches, Descriptor, Resource},
    grant::{Grant, Registration},
    quota::{Charge, Quota},
    refusal::Refusal,
    state::{Revoke, Service},
    table::Services,
};
