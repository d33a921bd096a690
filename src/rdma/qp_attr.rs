// SPDX-License-Identifier: GPL-2.0

//! A QP's type, size, state and attributes, and changes to them.

use kernel::{impl_flags, prelude::*};

use super::{bindings, c_enum, Access, AhAttr, Mtu};

c_enum! {
    /// A QP's transport.
    pub enum QpType {
        /// Subnet management: QP0.
        Smi = IB_QPT_SMI,
        /// General services: QP1.
        Gsi = IB_QPT_GSI,
        /// Reliable connected.
        Rc = IB_QPT_RC,
        /// Unreliable connected.
        Uc = IB_QPT_UC,
        /// Unreliable datagram.
        Ud = IB_QPT_UD,
        /// The sending end of XRC.
        XrcInitiator = IB_QPT_XRC_INI,
        /// The receiving end of XRC.
        XrcTarget = IB_QPT_XRC_TGT,
        /// One of the driver's own.
        Driver = IB_QPT_DRIVER,
    }
}

c_enum! {
    /// A QP's state.
    #[derive(Default)]
    pub enum QpState {
        /// It is unused.
        #[default]
        Reset = IB_QPS_RESET,
        /// It takes receives.
        Init = IB_QPS_INIT,
        /// It also accepts messages.
        ReadyToReceive = IB_QPS_RTR,
        /// It also sends.
        ReadyToSend = IB_QPS_RTS,
        /// Its send queue starts no new request.
        SqDrained = IB_QPS_SQD,
        /// It flushes send requests.
        SqError = IB_QPS_SQE,
        /// It flushes everything.
        Error = IB_QPS_ERR,
    }
}

c_enum! {
    /// A connected QP's path migration state (IBTA volume 1, 17.2.8).
    #[derive(Default)]
    pub enum MigrationState {
        /// It stays on its path.
        #[default]
        Migrated = IB_MIG_MIGRATED,
        /// It has an alternate path, and waits to learn that its peer has one too.
        Rearm = IB_MIG_REARM,
        /// It can migrate to its alternate path.
        Armed = IB_MIG_ARMED,
    }
}

/// What replaces the [`QpAttr`] fields of the same names when a QP migrates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AlternatePath {
    /// The path to the peer.
    pub path: AhAttr,
    /// The index of the P_Key.
    pub pkey_index: u16,
    /// The port.
    pub port_num: u32,
    /// The code of the time that an attempt lasts.
    pub timeout: u8,
}

/// A QP's limits on outstanding requests, buffers per request and inline data.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpCapacity {
    /// The outstanding send requests.
    pub max_send_wr: u32,
    /// The outstanding receives.
    pub max_recv_wr: u32,
    /// The buffers in a send request.
    pub max_send_sge: u32,
    /// The buffers in a receive.
    pub max_recv_sge: u32,
    /// The bytes that a send request can carry in itself.
    pub max_inline_data: u32,
}

impl QpCapacity {
    /// Converts the core's structure.
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }
}

/// Declares [`QpField`], [`QpAttr`] and the conversions, from one list of the attributes.
///
/// Those in the list have the names and types of their C fields.
macro_rules! qp_attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $flag:ident($bit:ident),)*) => {
        impl_flags!(
            /// A set of [`QpField`].
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct QpFields(u32);

            /// A QP attribute that Modify QP can set: one bit of C's attribute mask.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum QpField {
                /// The state.
                State = bindings::IB_QP_STATE,
                /// The state that the QP is believed to be in.
                CurrentState = bindings::IB_QP_CUR_STATE,
                /// Whether draining raises an event.
                NotifySqDrained = bindings::IB_QP_EN_SQD_ASYNC_NOTIFY,
                /// The rights of peers.
                Access = bindings::IB_QP_ACCESS_FLAGS,
                /// The path to the peer.
                Path = bindings::IB_QP_AV,
                /// The path's MTU.
                PathMtu = bindings::IB_QP_PATH_MTU,
                /// The alternate path.
                AlternatePath = bindings::IB_QP_ALT_PATH,
                /// The path migration state.
                MigrationState = bindings::IB_QP_PATH_MIG_STATE,
                $($(#[$doc])* $flag = bindings::$bit,)*
            }
        );

        /// A QP's attributes.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct QpAttr {
            /// The state.
            pub state: QpState,
            /// In [`QpState::SqDrained`], a request is still under way.
            pub draining: bool,
            /// The rights of peers.
            pub access: Access,
            /// The path to the peer.
            pub path: AhAttr,
            /// The path's MTU, once it is set.
            pub path_mtu: Option<Mtu>,
            /// The alternate path, while one is loaded.
            pub alternate: Option<AlternatePath>,
            /// The path migration state.
            pub migration: MigrationState,
            $($(#[$doc])* pub $field: $type,)*
        }

        impl QpAttr {
            /// Converts it, with the QP's capacity, to the core's structure.
            pub(super) fn to_raw(self, cap: bindings::ib_qp_cap) -> bindings::ib_qp_attr {
                let alternate = self.alternate.unwrap_or_default();
                bindings::ib_qp_attr {
                    qp_state: self.state as u32,
                    cur_qp_state: self.state as u32,
                    sq_draining: self.draining.into(),
                    qp_access_flags: u32::from(self.access) as c_int,
                    ah_attr: self.path.to_raw(),
                    path_mtu: self.path_mtu.map_or(0, |mtu| mtu as u32),
                    alt_ah_attr: alternate.path.to_raw(),
                    alt_pkey_index: alternate.pkey_index,
                    alt_port_num: alternate.port_num,
                    alt_timeout: alternate.timeout,
                    path_mig_state: self.migration as u32,
                    cap,
                    $($field: self.$field,)*
                    ..Default::default()
                }
            }
        }

        impl QpChange {
            /// Converts the core's `ib_qp_attr` and attribute mask to a change.
            ///
            /// # Safety
            ///
            /// `raw` points to attributes of which at least those in `mask` are initialised.
            pub(super) unsafe fn read(raw: *const bindings::ib_qp_attr, mask: u32) -> Result<Self> {
                if mask & !QpFields::all_bits() != 0 {
                    return Err(EOPNOTSUPP);
                }
                let fields = QpFields(mask);
                let mut change = Self::new(fields, QpAttr::default());
                let values = &mut change.values;
                // SAFETY: Each field is read only if it is in the mask.
                unsafe {
                    if fields.contains(QpField::State) {
                        values.state = (*raw).qp_state.try_into()?;
                    }
                    if fields.contains(QpField::CurrentState) {
                        change.current = Some((*raw).cur_qp_state.try_into()?);
                    }
                    if fields.contains(QpField::NotifySqDrained) {
                        change.notify_drained = (*raw).en_sqd_async_notify != 0;
                    }
                    if fields.contains(QpField::Access) {
                        // The CM grants both kinds of flush to a device that has either.
                        let unusable = bindings::IB_ACCESS_FLUSH_PERSISTENT as c_int;
                        let flags = (*raw).qp_access_flags & !unusable;
                        values.access = Access::from_raw(flags).or(Err(EINVAL))?;
                    }
                    if fields.contains(QpField::Path) {
                        values.path = AhAttr::read(&raw const (*raw).ah_attr);
                    }
                    if fields.contains(QpField::PathMtu) {
                        values.path_mtu = Some((*raw).path_mtu.try_into()?);
                    }
                    if fields.contains(QpField::AlternatePath) {
                        values.alternate = Some(AlternatePath {
                            path: AhAttr::read(&raw const (*raw).alt_ah_attr),
                            pkey_index: (*raw).alt_pkey_index,
                            port_num: (*raw).alt_port_num,
                            timeout: (*raw).alt_timeout,
                        });
                    }
                    if fields.contains(QpField::MigrationState) {
                        values.migration = (*raw).path_mig_state.try_into()?;
                    }
                    $(if fields.contains(QpField::$flag) {
                        values.$field = (*raw).$field;
                    })*
                }
                Ok(change)
            }

            /// Returns `attr` with the change made.
            pub fn apply(&self, mut attr: QpAttr) -> QpAttr {
                if self.fields.contains(QpField::State) {
                    attr.state = self.values.state;
                }
                if self.fields.contains(QpField::Access) {
                    attr.access = self.values.access;
                }
                if self.fields.contains(QpField::Path) {
                    attr.path = self.values.path;
                }
                if self.fields.contains(QpField::PathMtu) {
                    attr.path_mtu = self.values.path_mtu;
                }
                if self.fields.contains(QpField::AlternatePath) {
                    attr.alternate = self.values.alternate;
                }
                if self.fields.contains(QpField::MigrationState) {
                    attr.migration = self.values.migration;
                }
                $(if self.fields.contains(QpField::$flag) {
                    attr.$field = self.values.$field;
                })*
                attr
            }
        }
    };
}

qp_attributes! {
    /// The index of the P_Key.
    pkey_index: u16 = PkeyIndex(IB_QP_PKEY_INDEX),
    /// The port.
    port_num: u32 = Port(IB_QP_PORT),
    /// The Q_Key.
    qkey: u32 = Qkey(IB_QP_QKEY),
    /// The peer's QP.
    dest_qp_num: u32 = DestQpn(IB_QP_DEST_QPN),
    /// The code of the time that an attempt lasts.
    timeout: u8 = Timeout(IB_QP_TIMEOUT),
    /// The attempts after the first.
    retry_cnt: u8 = RetryCount(IB_QP_RETRY_CNT),
    /// The retries when the peer has no receive.
    rnr_retry: u8 = RnrRetry(IB_QP_RNR_RETRY),
    /// The code of the time that peers wait before those.
    min_rnr_timer: u8 = MinRnrTimer(IB_QP_MIN_RNR_TIMER),
    /// The first sequence number to receive.
    rq_psn: u32 = RqPsn(IB_QP_RQ_PSN),
    /// The first sequence number to send.
    sq_psn: u32 = SqPsn(IB_QP_SQ_PSN),
    /// The READs and atomics that may be outstanding.
    max_rd_atomic: u8 = MaxRdAtomic(IB_QP_MAX_QP_RD_ATOMIC),
    /// The READs and atomics that the peer may have outstanding.
    max_dest_rd_atomic: u8 = MaxDestRdAtomic(IB_QP_MAX_DEST_RD_ATOMIC),
    /// The most kilobits that it sends in a second, or 0 for no limit.
    rate_limit: u32 = RateLimit(IB_QP_RATE_LIMIT),
}

impl QpAttr {
    /// Returns the attributes after a migration, which uses up the alternate path.
    pub fn migrated(mut self) -> Self {
        if let Some(alternate) = self.alternate.take() {
            (self.path, self.port_num) = (alternate.path, alternate.port_num);
            (self.pkey_index, self.timeout) = (alternate.pkey_index, alternate.timeout);
        }
        self.migration = MigrationState::Migrated;
        self
    }
}

/// A change to a QP. One that names a new size is refused with `EOPNOTSUPP` before the driver sees
/// it. So is one that names an alternate path or a path migration state without
/// [`super::Capability::PathMigration`], or a rate without [`super::DeviceAttr::limits_rates`].
pub struct QpChange {
    fields: QpFields,
    values: QpAttr,
    /// The state that the caller believes the QP to be in.
    pub current: Option<QpState>,
    /// Raise [`super::QpEvent::SqDrained`] when the QP has drained.
    pub notify_drained: bool,
}

impl QpChange {
    /// Returns the change that sets `fields` as they are in `values`.
    pub fn new(fields: QpFields, values: QpAttr) -> Self {
        Self {
            fields,
            values,
            current: None,
            notify_drained: false,
        }
    }

    /// Returns the state that it sets, if any.
    pub fn state(&self) -> Option<QpState> {
        self.fields
            .contains(QpField::State)
            .then_some(self.values.state)
    }

    /// Returns the fields that it sets.
    pub fn fields(&self) -> QpFields {
        self.fields
    }
}

impl QpType {
    /// Returns whether it is a datagram transport: UD, SMI or GSI.
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi | Self::Ud)
    }

    /// Returns whether the InfiniBand specification lets such a QP go from one state to another,
    /// setting exactly `fields`. It says nothing of [`QpType::Driver`].
    pub fn allows(self, from: QpState, to: QpState, fields: QpFields) -> bool {
        if self == Self::Driver {
            return false;
        }
        // SAFETY: The states and the type are within the table that the function indexes.
        unsafe { bindings::ib_modify_qp_is_ok(from as u32, to as u32, self as u32, fields.0) }
    }
}

#[kunit_tests(cxiverbs_rdma_qp_attr)]
mod tests {
    use super::*;

    #[test]
    fn what_the_layer_lacks_is_refused() {
        let attr = bindings::ib_qp_attr::default();
        // SAFETY: Every attribute is initialised.
        let error = |mask| unsafe { QpChange::read(&attr, mask) }.err();
        assert_eq!(error(bindings::IB_QP_STATE), None);
        assert_eq!(error(bindings::IB_QP_CAP), Some(EOPNOTSUPP));
    }
}
