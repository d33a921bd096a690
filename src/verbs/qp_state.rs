// SPDX-License-Identifier: GPL-2.0

//! The QP state machine: which changes are valid, and what the device is told of them.

use kernel::prelude::*;

use super::limits::{MAX_RD_ATOMIC, PORT};
use super::{ah, memory, migration, require};
use crate::proto::admin::{PteAttributes, PteState, Transport};
use crate::proto::{memory::Access, port::PKEYS};
use crate::rdma::{AccessFlag, Mtu, QpAttr, QpChange, QpField, QpFields, QpState, QpType};

/// The greatest code of the ACK timeout and of the RNR timer.
pub(super) const MAX_TIMER: u8 = 31;
const MAX_RETRIES: u8 = 7;
const MAX_QPN: u32 = 0xff_ffff;

/// Returns the attributes of a QP in the reset state.
pub(super) fn reset_attributes(transport: Transport) -> QpAttr {
    let attr = QpAttr {
        port_num: PORT,
        ..QpAttr::default()
    };
    match transport {
        // An RU QP works with these defaults. Its retries are finite, so that one unresponsive peer
        // cannot block sends to the others.
        Transport::Ru => QpAttr {
            access: AccessFlag::RemoteWrite | AccessFlag::RemoteRead | AccessFlag::RemoteAtomic,
            timeout: 14,
            retry_cnt: 3,
            rnr_retry: 6,
            min_rnr_timer: 20,
            ..attr
        },
        _ => attr,
    }
}

/// Returns whether a reliable unconnected (RU) QP may go from state `from` to state `to` while
/// setting `fields`.
///
/// RU has the states of UD and the retry attributes of RC.
fn ru_modify_is_ok(from: QpState, to: QpState, fields: QpFields) -> bool {
    let retries = QpField::Timeout | QpField::RetryCount | QpField::RnrRetry | QpField::MinRnrTimer;
    let optional = retries | QpField::Access | QpField::Qkey | QpField::SqPsn | QpField::RqPsn;
    // The RDMA core has no rules for RU, so those of UD are used, on adjusted fields. Remove the
    // `optional` ones, which RU accepts in any of these transitions. Add those that UD requires and
    // RU does not: the Q_Key to enter INIT, and the send PSN to enter RTS.
    let fields = match (from, to) {
        (_, QpState::Reset | QpState::Error) => fields,
        (QpState::Reset, _) => (fields & !optional) | QpField::Qkey,
        (QpState::ReadyToReceive, _) => (fields & !optional) | QpField::SqPsn,
        _ => fields & !optional,
    };
    QpType::Ud.allows(from, to, fields)
}

/// Validates a modify-QP request, and returns the QP's attributes with it applied, or `EINVAL`.
pub(super) fn apply_change(
    kind: QpType,
    transport: Transport,
    old: QpAttr,
    change: &QpChange,
) -> Result<QpAttr> {
    let new = change.apply(old);
    require(change.current.is_none_or(|state| state == old.state))?;
    require(match transport {
        Transport::Ru => ru_modify_is_ok(old.state, new.state, change.fields()),
        _ => kind.allows(old.state, new.state, change.fields()),
    })?;
    if new.state == QpState::Reset {
        return Ok(reset_attributes(transport));
    }
    require(new.port_num == PORT && usize::from(new.pkey_index) < PKEYS)?;
    require(!change.fields().contains(QpField::Path) || new.path.port == PORT)?;
    require(new.timeout <= MAX_TIMER && new.min_rnr_timer <= MAX_TIMER)?;
    require(new.retry_cnt <= MAX_RETRIES && new.rnr_retry <= MAX_RETRIES)?;
    require(new.max_rd_atomic <= MAX_RD_ATOMIC && new.max_dest_rd_atomic <= MAX_RD_ATOMIC)?;
    require(new.dest_qp_num <= MAX_QPN)?;
    migration::check_change(&old, &new, change.fields())?;
    Ok(new)
}

/// Converts a QP's attributes to those of its PTE.
pub(super) fn to_device(attr: &QpAttr) -> Result<PteAttributes> {
    let mut access = memory::device_access(attr.access);
    // Applications set the right to FLUSH only on regions, not on QPs. A FLUSH acts on what the
    // peer has written, so a QP that allows WRITEs allows it too.
    if access.contains(Access::REMOTE_WRITE) {
        access = access | Access::FLUSH_GLOBAL;
    }
    Ok(PteAttributes {
        av: ah::address_vector(&attr.path)?,
        peer: attr.dest_qp_num,
        qkey: attr.qkey,
        access,
        pkey_index: attr.pkey_index.try_into()?,
        timeout: attr.timeout,
        retry_count: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        min_rnr_timer: attr.min_rnr_timer,
        // Unconnected QPs have no path, and use the port's MTU.
        mtu: attr.path_mtu.unwrap_or(Mtu::Bytes4096) as u8,
        initiator_depth: attr.max_rd_atomic,
        responder_resources: attr.max_dest_rd_atomic,
        rate_limit: attr.rate_limit,
    })
}

/// Implements the conversions between [`QpState`] and [`PteState`], from pairs of their variants.
macro_rules! same_states {
    ($($qp:ident = $pte:ident),*) => {
        impl From<QpState> for PteState {
            fn from(state: QpState) -> Self {
                match state {
                    $(QpState::$qp => Self::$pte,)*
                }
            }
        }

        impl From<PteState> for QpState {
            fn from(state: PteState) -> Self {
                match state {
                    $(PteState::$pte => Self::$qp,)*
                }
            }
        }
    };
}

same_states!(
    Reset = Reset,
    Init = Init,
    ReadyToReceive = ReadyToReceive,
    ReadyToSend = ReadyToSend,
    SqDrained = Drained,
    SqError = SendError,
    Error = Error
);

#[kunit_tests(cxiverbs_qp_state)]
mod tests {
    use super::*;

    /// Changes an RC or RU QP to the state in `values`, setting `fields` too.
    fn step(transport: Transport, old: QpAttr, fields: QpFields, values: QpAttr) -> Result<QpAttr> {
        let kind = match transport {
            Transport::Ru => QpType::Driver,
            _ => QpType::Rc,
        };
        apply_change(
            kind,
            transport,
            old,
            &QpChange::new(fields | QpField::State, values),
        )
    }

    /// Returns the default attributes of a QP, in `state`.
    fn state(transport: Transport, state: QpState) -> QpAttr {
        QpAttr {
            state,
            ..reset_attributes(transport)
        }
    }

    #[test]
    fn an_ru_qp_needs_only_its_port() -> Result {
        let go = |from, to, fields| {
            let attr = |at| state(Transport::Ru, at);
            step(Transport::Ru, attr(from), fields, attr(to)).map(|attr| attr.state)
        };
        let (none, port) = (QpFields::empty(), QpField::Port | QpField::PkeyIndex);
        let (init, rtr, rts) = (QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend);
        assert_eq!(go(QpState::Reset, init, none), Err(EINVAL));
        assert_eq!(go(QpState::Reset, init, port), Ok(init));
        assert_eq!(go(init, rtr, none), Ok(rtr));
        assert_eq!(go(init, rtr, QpField::DestQpn.into()), Err(EINVAL));
        assert_eq!(go(init, rts, none), Err(EINVAL));
        assert_eq!(go(rtr, rts, none), Ok(rts));
        assert_eq!(go(rtr, rts, QpField::Timeout | QpField::RnrRetry), Ok(rts));
        assert_eq!(go(QpState::Error, rts, none), Err(EINVAL));
        Ok(())
    }

    #[test]
    fn values_out_of_range_are_refused() -> Result {
        let fields = QpField::Timeout | QpField::RetryCount | QpField::RnrRetry;
        let fields = fields | QpField::SqPsn | QpField::MaxRdAtomic;
        let go = |edit: fn(&mut QpAttr)| {
            let mut values = state(Transport::Rc, QpState::ReadyToSend);
            (values.timeout, values.retry_cnt, values.rnr_retry) = (31, 7, 7);
            values.max_rd_atomic = MAX_RD_ATOMIC;
            edit(&mut values);
            step(
                Transport::Rc,
                state(Transport::Rc, QpState::ReadyToReceive),
                fields,
                values,
            )
            .err()
        };
        assert_eq!(go(|_| ()), None);
        assert_eq!(go(|values| values.timeout += 1), Some(EINVAL));
        assert_eq!(go(|values| values.retry_cnt += 1), Some(EINVAL));
        assert_eq!(go(|values| values.rnr_retry += 1), Some(EINVAL));
        assert_eq!(go(|values| values.max_rd_atomic += 1), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn reset_forgets_the_peer() -> Result {
        let mut old = state(Transport::Rc, QpState::Error);
        (old.dest_qp_num, old.access) = (5, AccessFlag::RemoteWrite.into());
        let new = step(Transport::Rc, old, QpFields::empty(), QpAttr::default())?;
        assert_eq!((new.state, new.dest_qp_num), (QpState::Reset, 0));
        assert_eq!(to_device(&new)?.access, Access::NONE);
        Ok(())
    }
}
