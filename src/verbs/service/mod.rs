// SPDX-License-Identifier: GPL-2.0

//! Services: which VNIs, traffic classes and resources a job may use.
//!
//! - [`Services`] is a NIC's table of them, which an administrator changes through [`methods`].
//! - A [`ServiceClient`] is a context's view of the table: what it selected, and what it holds.
//! - A [`Grant`] is the proof that a service admitted the caller, for one VNI and class.
//! - A [`Charge`] is a share of a service's limits, and an [`DomainRegistration`] makes a domain
//!   revocable. Both are undone on drop.
//!
//! Lock order: a session's, then the table's, then a service's, then whatever [`Revoke`] takes.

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
