// SPDX-License-Identifier: GPL-2.0

//! The kernel's own refusals. Several share an errno, so a counter tells them apart.

use core::ffi::CStr;
use kernel::prelude::*;

macro_rules! refusals {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $error:ident;)*) => {
        /// Why the kernel refused a request.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Refusal {
            $($(#[$doc])* $variant,)*
        }

        impl Refusal {
            /// Every kind, in order.
            pub(crate) const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// Returns the name of its counter.
            pub(crate) const fn name(self) -> &'static CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Returns what the caller is told.
            pub(super) const fn error(self) -> Error {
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
