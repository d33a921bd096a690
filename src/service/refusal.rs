// SPDX-License-Identifier: GPL-2.0

//! The reasons for which the driver refuses a request about a service or a key.
//!
//! Several share an errno, so each has a counter that tells an administrator which it was.

use core::ffi::CStr;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Declares [`Refusal`] from a list of variants, each with the name of its counter and its errno.
macro_rules! refusals {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $error:ident;)*) => {
        /// Why the driver refused a request about a service or a key.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Refusal {
            $($(#[$doc])* $variant,)*
        }

        impl Refusal {
            /// Every reason, in the order of the counters.
            pub(crate) const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// Returns the name of its counter.
            pub(crate) const fn name(self) -> &'static CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Returns the errno that the caller gets.
            const fn error(self) -> Error {
                match self {
                    $(Self::$variant => $error,)*
                }
            }
        }
    };
}

refusals! {
    /// No service has the selected id or VNI.
    NoService = c"service_not_found", EPERM;
    /// The caller is not a member.
    NotMember = c"service_not_member", EPERM;
    /// The service is disabled, or has revoked the domain.
    Disabled = c"service_disabled", EPERM;
    /// The service, or the PD, lacks the VNI.
    WrongVni = c"service_wrong_vni", EPERM;
    /// The service lacks the traffic class.
    WrongClass = c"service_wrong_class", EPERM;
    /// The service is at one of its limits.
    OverLimit = c"service_over_limit", EDQUOT;
    /// The caller may not manage services.
    NotAdmin = c"service_not_admin", EPERM;
    /// The chosen key is 0.
    KeyZero = c"key_zero", EINVAL;
    /// The chosen key has more than 48 bits.
    KeyTooWide = c"key_too_wide", EOPNOTSUPP;
    /// The chosen key is in use in the PD.
    KeyInUse = c"key_in_use", EEXIST;
}

/// Counts, for each [`Refusal`], how often the driver has refused a request to one NIC.
pub(super) struct RefusalCounters([Atomic<u64>; Refusal::ALL.len()]);

impl RefusalCounters {
    /// Creates the counters, at 0.
    pub(super) fn new() -> Self {
        Self([const { Atomic::new(0) }; Refusal::ALL.len()])
    }

    /// Counts a refusal, and returns the error to give the caller for it.
    pub(super) fn refuse(&self, refusal: Refusal) -> Error {
        self.counter(refusal).add(1, Relaxed);
        refusal.error()
    }

    /// Returns how many requests have been refused for this reason.
    pub(super) fn get(&self, refusal: Refusal) -> u64 {
        self.counter(refusal).load(Relaxed)
    }

    /// Returns the count of one kind of refusal.
    #[expect(clippy::indexing_slicing, reason = "each refusal has a count")]
    fn counter(&self, refusal: Refusal) -> &Atomic<u64> {
        &self.0[refusal as usize]
    }
}
