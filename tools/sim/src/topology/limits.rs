// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! How large a topology may be.

/// The most adapters. Routers count as adapters.
pub const MAX_ADAPTERS: usize = 20_000;
/// The most switches.
pub const MAX_SWITCHES: usize = 4096;
/// The most external ports of one node.
pub const MAX_NODE_PORTS: usize = 254;
/// The most external ports of all nodes together.
pub const MAX_PORTS: usize = 262_144;
/// The most ports of all adapters and routers together. Each of them needs a LID.
pub const MAX_ADAPTER_PORTS: usize = 40_000;
/// The size of the largest file.
pub const MAX_FILE_BYTES: usize = 64 << 20;
/// The size of a NodeDescription.
pub const MAX_DESCRIPTION_BYTES: usize = 64;

/// The counts of a topology that have limits.
#[derive(Default)]
pub(super) struct Size {
    /// Its adapters and routers.
    pub adapters: usize,
    /// Its switches.
    pub switches: usize,
    /// The ports of the node that has the most.
    pub node_ports: usize,
    /// The ports of its adapters and routers.
    pub adapter_ports: usize,
    /// The ports of all its nodes.
    pub ports: usize,
}

impl Size {
    /// Refuses a count that is over its limit.
    pub fn check(&self) -> Result<(), String> {
        for (count, limit, what) in [
            (self.switches, MAX_SWITCHES, "switches"),
            (self.adapters, MAX_ADAPTERS, "adapters"),
            (self.node_ports, MAX_NODE_PORTS, "ports on one node"),
            (self.adapter_ports, MAX_ADAPTER_PORTS, "adapter ports"),
            (self.ports, MAX_PORTS, "ports in all"),
        ] {
            if count > limit {
                return Err(format!("too many {what}: the limit is {limit}"));
            }
        }
        Ok(())
    }
}

/// Refuses a file of `bytes` bytes if it is too large.
pub(super) fn check_file_size(bytes: usize) -> Result<(), String> {
    if bytes > MAX_FILE_BYTES {
        return Err(format!(
            "the file is too large: the limit is {} MiB",
            MAX_FILE_BYTES >> 20
        ));
    }
    Ok(())
}
