// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The management key (M_Key), which keeps all but the subnet manager from configuring a node.

use super::attribute::PortInfo;
use super::{method, Header};

const NANOSECONDS: u64 = 1_000_000_000;

/// A port's M_Key, with its protection level, lease and count of violations. Key 0 protects
/// nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct MKey {
    key: u64,
    /// With the wrong key, a Get sees everything at 0, all but the key at 1, and nothing above.
    protection: u8,
    lease_seconds: u16,
    violations: u16,
    /// When the protection ends, unless the right key is seen first.
    expiry: Option<u64>,
}

impl MKey {
    /// Checks the M_Key of an SMP that comes at `now`, in nanoseconds, and says whether to answer
    /// it. A violation is counted and starts the lease.
    pub fn authorize(&mut self, request: &Header, now: u64) -> bool {
        if self.expiry.take_if(|expiry| now >= *expiry).is_some() {
            self.protection = 0;
        }
        if self.key == 0 || request.m_key == self.key {
            self.expiry = None;
            return true;
        }
        let changes = request.is_set() || request.method == method::TRAP_REPRESS;
        if !changes && self.protection < 2 {
            return true;
        }
        self.violations = self.violations.saturating_add(1);
        if self.lease_seconds != 0 {
            let lease = u64::from(self.lease_seconds) * NANOSECONDS;
            self.expiry.get_or_insert(now.saturating_add(lease));
        }
        false
    }

    /// Takes the M_Key's fields from a Set of PortInfo.
    pub fn set(&mut self, new: &PortInfo) {
        self.key = new.m_key;
        self.protection = new.m_key_protection;
        self.lease_seconds = new.m_key_lease;
        if new.m_key_violations == 0 {
            self.violations = 0;
        }
    }

    /// Fills in the M_Key's fields of a PortInfo response, hiding the key if the protection says
    /// so.
    pub fn report(&self, request: &Header, info: &mut PortInfo) {
        let visible = self.protection == 0 || request.is_set() || request.m_key == self.key;
        info.m_key = if visible { self.key } else { 0 };
        info.m_key_protection = self.protection;
        info.m_key_lease = self.lease_seconds;
        info.m_key_violations = self.violations;
    }
}
