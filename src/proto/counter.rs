// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The device's counters, in the order in which `QueryCounters` writes them.

/// Declares [`Counter`], with the name that users see for each.
macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// One of the NIC's hardware counters. Those named `*_in_use` go down as well as up.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($(#[$doc])* $variant,)*
        }

        impl Counter {
            /// Every counter, in order.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];
            /// The number of counters.
            pub const COUNT: usize = Self::ALL.len();

            /// Returns the name that users see.
            pub const fn name(self) -> &'static core::ffi::CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

counters! {
    /// Requests that this NIC completed without error.
    TxMessages = c"tx_messages",
    /// Their bytes.
    TxBytes = c"tx_bytes",
    /// Requests that this NIC served.
    RxMessages = c"rx_messages",
    /// Their bytes.
    RxBytes = c"rx_bytes",
    /// RNR NAKs after which a request was sent again.
    TxRnrRetries = c"tx_rnr_retries",
    /// Times that a queue went back to send again, after a timeout or a missing packet.
    TxRetries = c"tx_retries",
    /// Requests that failed for lack of a receive.
    TxRnrExceeded = c"tx_rnr_exceeded",
    /// Requests that failed because their target could not be reached.
    TxRetryExceeded = c"tx_retry_exceeded",
    /// Requests that failed because their target is in another VNI.
    TxVniMismatch = c"tx_vni_mismatch",
    /// Requests that their target refused.
    TxRemoteErrors = c"tx_remote_errors",
    /// Requests and receives whose own buffer was not accessible.
    LocalProtectionErrors = c"local_protection_errors",
    /// Messages for an endpoint in another VNI.
    RxVniMismatch = c"rx_vni_mismatch",
    /// Messages for an endpoint that does not exist or is not ready.
    RxNoEndpoint = c"rx_no_endpoint",
    /// Messages from the wrong peer or transport.
    RxWrongPeer = c"rx_wrong_peer",
    /// Messages from another partition.
    RxPkeyMismatch = c"rx_pkey_mismatch",
    /// Datagrams with the wrong Q_Key.
    RxQkeyMismatch = c"rx_qkey_mismatch",
    /// Messages that found no receive.
    RxNoReceive = c"rx_no_receive",
    /// RDMA operations whose key matched no region.
    RxBadKey = c"rx_bad_key",
    /// RDMA operations beyond their region.
    RxOutOfRange = c"rx_out_of_range",
    /// RDMA operations without the right.
    RxAccessDenied = c"rx_access_denied",
    /// Messages too long for their receive, misaligned atomics and the like.
    RxInvalidRequest = c"rx_invalid_request",
    /// Commands that were unknown, malformed or not allowed on their queue.
    CmdInvalid = c"cmd_invalid",
    /// Commands that named another's PTE, EQ or memory.
    CmdNotOwner = c"cmd_not_owner",
    /// Appends with another VNI in their match bits.
    AppendWrongVni = c"append_wrong_vni",
    /// Appends that ignored bits of the VNI or of a region's key.
    AppendIgnoreBits = c"append_ignore_bits",
    /// Appends with a key that was not issued for their memory.
    AppendWrongKey = c"append_wrong_key",
    /// Appends of a range beyond its MD.
    AppendOutOfRange = c"append_out_of_range",
    /// Appends to a full list.
    AppendNoSpace = c"append_no_space",
    /// Event queues that overran.
    EqOverruns = c"eq_overruns",
    /// Writes to `WAKE`.
    Wakeups = c"wakeups",
    /// Writes to `YIELD`.
    Yields = c"yields",
    /// Resource groups.
    GroupsInUse = c"groups_in_use",
    /// Domains.
    DomainsInUse = c"domains_in_use",
    /// Memory descriptors.
    MdsInUse = c"mds_in_use",
    /// Event queues.
    EqsInUse = c"eqs_in_use",
    /// Portal table entries.
    PtesInUse = c"ptes_in_use",
    /// Command queues.
    CmdqsInUse = c"cmdqs_in_use",
    /// List entries that PTEs have reserved.
    LesInUse = c"les_in_use",
    /// Request packets that were sent again.
    TxRetransmissions = c"tx_retransmissions",
    /// Times that no acknowledgement came within the ACK timeout.
    TxAckTimeouts = c"tx_ack_timeouts",
    /// Missing packets that a sequence error NAK, or a gap in the responses, made known.
    TxSequenceErrors = c"tx_sequence_errors",
    /// Gaps in the PSNs of arriving requests.
    RxSequenceErrors = c"rx_sequence_errors",
    /// Request packets that arrived again.
    RxDuplicates = c"rx_duplicates",
    /// Packets whose destination GID is not one of the port's.
    RxWrongGid = c"rx_wrong_gid",
    /// Times that a QP moved to its alternate path.
    PathMigrations = c"path_migrations",
    /// Messages that asked a QP to migrate, but did not come by its alternate path.
    RxWrongPath = c"rx_wrong_path",
    /// Portals messages that went to an overflow or a request list.
    PortalsUnexpected = c"portals_unexpected",
    /// Times that a Portals PTE disabled itself.
    PortalsFlowControl = c"portals_flow_control",
    /// Messages that a disabled Portals PTE refused.
    PortalsDropped = c"portals_dropped",
    /// Times that a Portals PTE handed matching to software by itself.
    PortalsSoftwareMatching = c"portals_software_matching",
    /// LNIs that exist.
    LnisInUse = c"lnis_in_use",
    /// Counting events that exist.
    CtsInUse = c"cts_in_use",
    /// Times that a QP asked the driver for an absent page.
    PageFaults = c"page_faults",
    /// Unreliable messages that were lost because a page was absent.
    RxPageFaultDrops = c"rx_page_fault_drops",
    /// Messages that matched a tagged buffer.
    TagMatches = c"tag_matches",
    /// Messages with a tag that matched none.
    TagUnexpected = c"tag_unexpected",
}
