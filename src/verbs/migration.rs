// SPDX-License-Identifier: GPL-2.0

//! Automatic path migration (IBTA volume 1, 17.2.8): which changes are valid, and what a migration
//! does to a QP's attributes.
//!
//! The device arms and migrates a QP on its own, and reports only the path migration state. The
//! driver knows both paths, so that state tells it which one is in use.

use kernel::prelude::*;

use super::{ah, limits::PORT, qp_state::MAX_TIMER, require};
use crate::proto::{admin, port::PKEYS};
use crate::rdma::{AlternatePath, MigrationState, QpAttr, QpField, QpFields};

/// Checks the alternate path and the path migration state of a change that sets `fields`, and takes
/// a QP from `old` to `new`. Fails with `EINVAL`.
pub(super) fn check_change(old: &QpAttr, new: &QpAttr, fields: QpFields) -> Result {
    if let Some(alternate) = &new.alternate {
        require(alternate.port_num == PORT && alternate.path.port == PORT)?;
        require(usize::from(alternate.pkey_index) < PKEYS && alternate.timeout <= MAX_TIMER)?;
    }
    if !fields.contains(QpField::MigrationState) {
        return Ok(());
    }
    require(match new.migration {
        MigrationState::Rearm => new.alternate.is_some(),
        // Only a packet from the peer arms a QP, and only an armed QP can migrate.
        MigrationState::Armed => false,
        MigrationState::Migrated => old.migration != MigrationState::Rearm,
    })
}

/// Returns the attributes of a QP that has gone on to the path migration state `state`.
pub(super) fn enter(attr: QpAttr, state: MigrationState) -> QpAttr {
    match state {
        MigrationState::Migrated if attr.migration != state => attr.migrated(),
        migration => QpAttr { migration, ..attr },
    }
}

/// Converts an alternate path to the device's format.
pub(super) fn to_device(alternate: &AlternatePath) -> Result<admin::AlternatePath> {
    Ok(admin::AlternatePath {
        av: ah::address_vector(&alternate.path)?,
        pkey_index: alternate.pkey_index.try_into()?,
        timeout: alternate.timeout,
    })
}

impl From<MigrationState> for admin::MigrationState {
    fn from(state: MigrationState) -> Self {
        match state {
            MigrationState::Migrated => Self::Migrated,
            MigrationState::Rearm => Self::Rearm,
            MigrationState::Armed => Self::Armed,
        }
    }
}

impl From<admin::MigrationState> for MigrationState {
    fn from(state: admin::MigrationState) -> Self {
        match state {
            admin::MigrationState::Migrated => Self::Migrated,
            admin::MigrationState::Rearm => Self::Rearm,
            admin::MigrationState::Armed => Self::Armed,
        }
    }
}
