// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Subnet management: the switch and the NICs' agents, as a subnet manager sees them.

mod agents;
mod forwarding;
mod link_modes;
mod routes;
mod subnet;
mod topologies;
mod traps;
