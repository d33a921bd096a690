// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! InfiniBand management datagrams (MADs), and the logic of the agents that answer them.
//!
//! The subnet manager (SM) configures each node with subnet management packets (SMPs). The driver
//! answers for the NIC with [`ca::Agent`], and the model for the other nodes, from the same parts.

pub mod attribute;
pub mod ca;
pub mod link;
pub mod m_key;
pub mod performance;
pub mod settings;
pub mod trap;

use super::layout::{layout, Attribute};

/// The size of a MAD.
pub const SIZE: usize = 256;
/// A MAD, as it is on the wire.
pub type Mad = [u8; SIZE];

/// The LID that any port accepts, and that stands for an end of a directed route.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// The lowest multicast LID.
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
/// The version of the header and of every class here.
pub const VERSION: u8 = 1;

/// Where the attribute begins, in every class here.
pub const DATA: usize = 64;
/// Where a directed-route SMP lists the port by which it leaves each node.
pub const INITIAL_PATH: usize = 128;
/// Where a directed-route SMP lists the port by which it entered each node.
pub const RETURN_PATH: usize = 192;

/// Management classes.
pub mod class {
    /// Subnet management, routed by LID.
    pub const SUBNET: u8 = 0x01;
    /// Performance management.
    pub const PERFORMANCE: u8 = 0x04;
    /// Subnet management, along a directed route.
    pub const DIRECTED: u8 = 0x81;
}

/// Methods, without the response bit.
pub mod method {
    /// Reads an attribute. Its response also answers a Set.
    pub const GET: u8 = 0x01;
    /// Writes an attribute.
    pub const SET: u8 = 0x02;
    /// A message that has no response.
    pub const SEND: u8 = 0x03;
    /// Tells the manager of an event.
    pub const TRAP: u8 = 0x05;
    /// Tells an agent to stop repeating a trap.
    pub const TRAP_REPRESS: u8 = 0x07;
}

layout! {
    order = BigEndian;

    /// The common MAD header, followed by the fields that SMPs add to it.
    struct Header[36] {
        /// The version of this header.
        base_version: u8 = 0:8,
        /// The [`class`].
        class: u8 = 8:8,
        /// The class's version.
        class_version: u8 = 16:8,
        /// Whether this answers a request.
        response: bool = 24:1,
        /// The [`method`].
        method: u8 = 25:7,
        /// Directed routes: the packet is on its way back.
        returning: bool = 32:1,
        /// 0, or a [`Status`].
        status: u16 = 33:15,
        /// Directed routes: the current hop.
        hop_pointer: u8 = 48:8,
        /// Directed routes: the number of hops.
        hop_count: u8 = 56:8,
        /// Pairs a response with its request.
        transaction: u64 = 64:64,
        /// The attribute's id.
        attribute: u16 = 128:16,
        /// Which port or block of the attribute.
        modifier: u32 = 160:32,
        /// SMPs: the management key.
        m_key: u64 = 192:64,
        /// Directed routes: the requester, if the packet starts out routed by LID.
        dr_slid: u16 = 256:16,
        /// Directed routes: the responder, if the packet ends routed by LID.
        dr_dlid: u16 = 272:16,
    }
}

impl Header {
    /// Whether this is an SMP.
    pub fn is_smp(&self) -> bool {
        matches!(self.class, class::SUBNET | class::DIRECTED)
    }

    /// Whether this MAD is a request that expects a response.
    pub fn is_request(&self) -> bool {
        !self.response
            && !matches!(
                self.method,
                method::SEND | method::TRAP | method::TRAP_REPRESS
            )
    }

    /// Whether this MAD's method is Set.
    pub fn is_set(&self) -> bool {
        self.method == method::SET
    }
}

/// The status of a MAD response that refuses its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Status {
    /// The agent cannot answer now.
    Busy = 0x01,
    /// The base or class version is not supported.
    BadVersion = 0x04,
    /// The method is not supported.
    BadMethod = 0x08,
    /// The attribute is not supported, or not with this method.
    BadAttribute = 0x0c,
    /// The modifier or a field has an invalid value.
    BadValue = 0x1c,
}

/// Builds the response to a MAD, with the attribute and the status that `handle` gives.
///
/// If the request is a Get or Set of a known version, `handle` gets its attribute, and fills in
/// that of the response, which starts as zero.
#[expect(clippy::indexing_slicing, reason = "the bounds are constants")]
pub fn respond(request: &Mad, handle: impl FnOnce(&[u8], &mut [u8]) -> Result<(), Status>) -> Mad {
    let header = Header::decode(request);
    let end = if header.is_smp() { INITIAL_PATH } else { SIZE };
    let mut response = *request;
    let data = &mut response[DATA..end];
    data.fill(0);

    let result = if header.base_version != VERSION || header.class_version != VERSION {
        Err(Status::BadVersion)
    } else if !matches!(header.method, method::GET | method::SET) {
        Err(Status::BadMethod)
    } else {
        handle(&request[DATA..end], data)
    };

    Header {
        response: true,
        method: if header.is_set() {
            method::GET
        } else {
            header.method
        },
        returning: header.class == class::DIRECTED,
        status: result.map_or_else(|status| status as u16, |()| 0),
        ..header
    }
    .encode(&mut response);
    response
}

/// Fails with [`Status::BadValue`] unless `valid`.
pub fn require(valid: bool) -> Result<(), Status> {
    valid.then_some(()).ok_or(Status::BadValue)
}
