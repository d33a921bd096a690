// SPDX-License-Identifier: GPL-2.0

//! Reading a command from a process, choosing its handler, and writing the response.

use kernel::{
    prelude::*,
    uaccess::{UserSlice, UserSliceReader},
};
use zerocopy::Immutable;

use super::abi::{self, Handle, Request};
use super::client::Client;
use super::{cmdq, ct, domain, eq, lni, md, profile, properties, pte, service, wait};

/// Executes the command that a process has written. Each has one length.
pub(super) fn execute(client: &Client, mut data: UserSliceReader) -> Result {
    // One byte more than any command has, so that a longer one has the wrong length.
    let mut buffer = [0; abi::MAX_COMMAND + 1];
    let length = data.len().min(buffer.len());
    let bytes = buffer.get_mut(..length).ok_or(EINVAL)?;
    data.read_slice(bytes)?;
    let (opcode, _) = u32::read_from_prefix(bytes).map_err(|_| EINVAL)?;
    let command = Command { client, bytes };

    match opcode {
        1 => command.run(lni::alloc),
        2 => command.run(|c, it: Handle| c.with(|all| all.lnis.free(it.handle))),
        3 => command.run(domain::reserve),
        4 => command.run(domain::alloc),
        5 => command.run(|c, it: Handle| c.with(|all| all.domains.free(it.handle))),
        6 => command.run(profile::alloc),
        7 => command.run(|c, it: Handle| c.with(|all| all.profiles.free(it.handle))),
        8 => command.run(cmdq::alloc),
        9 => command.run(|c, it: Handle| c.with(|all| all.cmdqs.free(it.handle))),
        10 => command.run(cmdq::outstanding),
        11 => command.run(md::map),
        12 => command.run(|c, it: Handle| c.with(|all| all.mds.free(it.handle))),
        13 => command.run(eq::alloc),
        14 => command.run(|c, it: Handle| c.with(|all| all.eqs.free(it.handle))),
        15 => command.run(eq::resize),
        16 => command.run(eq::complete_resize),
        17 => command.run(pte::alloc),
        18 => command.run(|c, it: Request| c.with(|all| all.ptes.free(it.handle))),
        19 => command.run(pte::map),
        20 => command.run(|c, it: Request| c.with(|all| all.addresses.free(it.handle))),
        21 => command.run(pte::invalidate),
        22 => command.run(pte::status),
        23 => command.run(wait::alloc),
        24 => command.run(|c, it: Request| c.with(|all| all.waits.free(it.handle))),
        25 => command.run(ct::alloc),
        26 => command.run(|c, it: Handle| c.with(|all| all.cts.free(it.handle))),
        27 => command.run(service::list),
        28 => command.run(service::alloc),
        29 => command.run(service::destroy),
        37 => command.run(eq::reserve),
        38 => command.run(ct::update),
        43 => command.run(properties::inbound_wait),
        45 => command.run(service::get),
        48 => command.run(pte::hand_to_software),
        49 => command.run(service::list_usage),
        50 => command.run(service::usage),
        52 => command.run(properties::get),
        53 => command.run(service::set_lnis_per_group),
        54 => command.run(service::lnis_per_group),
        77 => command.run(profile::modify),
        78 => command.run(service::set_exclusive_profiles),
        79 => command.run(service::exclusive_profiles),
        80 => command.run(service::enable),
        81 => command.run(service::set_vni_range),
        82 => command.run(service::vni_range),
        83 => command.run(profile::alloc_triggered),
        84 => command.run(service::set_namespace),
        85 => command.run(service::namespace),
        _ => Err(EOPNOTSUPP),
    }
}

/// The driver's copy of a command, and the client that wrote it.
struct Command<'a> {
    client: &'a Client,
    bytes: &'a [u8],
}

impl Command<'_> {
    /// Passes the command to `handler`, if it has the length of what that takes.
    // Inlined, the handlers would share one large stack frame.
    #[inline(never)]
    fn run<T: FromBytes>(&self, handler: impl FnOnce(&Client, T) -> Result) -> Result {
        const_assert!(size_of::<T>() <= abi::MAX_COMMAND);
        handler(
            self.client,
            T::read_from_bytes(self.bytes).map_err(|_| EINVAL)?,
        )
    }
}

/// Copies `value` to `address` in the calling process.
pub(super) fn respond<T: IntoBytes + Immutable + ?Sized>(address: u64, value: &T) -> Result {
    let bytes = value.as_bytes();
    let target = UserSlice::new(UserPtr::from_addr(address.try_into()?), bytes.len());
    target.writer().write_slice(bytes)
}

/// Copies a value from `address` in the calling process.
pub(super) fn fetch<T: FromBytes + IntoBytes>(address: u64) -> Result<T> {
    let mut value = T::new_zeroed();
    let source = UserSlice::new(UserPtr::from_addr(address.try_into()?), size_of::<T>());
    source.reader().read_slice(value.as_mut_bytes())?;
    Ok(value)
}
