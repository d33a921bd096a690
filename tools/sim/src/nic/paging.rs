// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Page faults: asking the driver for absent pages, and remembering those that it cannot give.
//!
//! An operation that lacks a page is not suspended, but tried again: by the requester when the
//! fault ends, or by the peer after an RNR NAK. So a fault holds nothing but its own record.

use std::collections::BTreeMap;

use super::admin::AdminResult;
use super::md::Md;
use super::responder::HeldDatagrams;
use super::{trace, Nic};
use crate::proto::admin::{AdminStatus, Empty};
use crate::proto::counter::Counter;
use crate::proto::notify::NotificationKind;
use crate::proto::paging::{FaultEnd, FaultInfo, FaultQuery};

/// The half of a PTE that lacks a page. Each has one fault at a time, and waits by itself.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Requester,
    Responder,
}

/// What has become of the latest page fault of one side of a PTE.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum FaultState {
    #[default]
    None,
    /// The driver has yet to end the fault with this number.
    Waiting(u32),
    /// The driver could not give this page of the table with this root.
    Failed { root: u64, page: u64 },
}

/// The fault states of both sides of a PTE.
#[derive(Clone, Copy, Default)]
pub(super) struct FaultStates([FaultState; 2]);

impl FaultStates {
    /// Whether that side is waiting for a page.
    #[inline]
    pub(super) fn is_waiting(&self, side: Side) -> bool {
        matches!(self.0[side as usize], FaultState::Waiting(_))
    }
}

/// A page fault that has not ended.
struct PageFault {
    pte: u16,
    side: Side,
    info: FaultInfo,
}

/// A NIC's page faults, and the datagrams that wait for them to end.
#[derive(Default)]
pub(super) struct PageFaults {
    /// By their numbers.
    waiting: BTreeMap<u32, PageFault>,
    /// The number of the latest.
    latest: u32,
    pub(super) datagrams: HeldDatagrams,
}

impl Nic {
    /// Has one side of a PTE wait for `absent` pages, and returns whether it does. It does not if
    /// there are none, or if the driver has just said that they cannot be had.
    pub(super) fn wait_for_pages(
        &mut self,
        pte: u16,
        side: Side,
        absent: Option<FaultInfo>,
    ) -> bool {
        let Some((info, owner)) = absent.zip(self.ptes.get_mut(pte)) else {
            return false;
        };
        let (root, page) = (info.root, info.page);
        let state = &mut owner.faults.0[side as usize];
        match *state {
            FaultState::Waiting(_) => return true,
            failed if failed == (FaultState::Failed { root, page }) => {
                *state = FaultState::None;
                return false;
            }
            _ => {}
        }
        let faults = &mut self.page_faults;
        let number = loop {
            faults.latest = faults.latest.wrapping_add(1);
            if !faults.waiting.contains_key(&faults.latest) {
                break faults.latest;
            }
        };
        *state = FaultState::Waiting(number);
        faults.waiting.insert(number, PageFault { pte, side, info });
        trace!(
            self,
            "pte {pte}: page fault {number} of the {side:?}: {info:?}"
        );
        self.count(pte, Counter::PageFaults, 1);
        self.notify_on(0, NotificationKind::PageFault, pte, number);
        true
    }

    /// Executes `FaultQuery`.
    pub(super) fn query_fault(&mut self, request: FaultQuery) -> AdminResult<FaultInfo> {
        let fault = self.page_faults.waiting.get(&request.fault);
        Ok(fault.ok_or(AdminStatus::NotFound)?.info)
    }

    /// Executes `FaultEnd`: lets the side that was waiting try again.
    pub(super) fn end_fault(&mut self, request: FaultEnd) -> AdminResult {
        let fault = self.page_faults.waiting.remove(&request.fault);
        let PageFault { pte, side, info } = fault.ok_or(AdminStatus::NotFound)?;
        self.withdraw_page_fault(pte, request.fault);
        let (root, page) = (info.root, info.page);
        self.ptes.lookup_mut(pte)?.faults.0[side as usize] = match request.failed {
            true => FaultState::Failed { root, page },
            false => FaultState::None,
        };
        match side {
            Side::Requester => self.schedule_txq(pte),
            Side::Responder => self.release_datagrams(pte),
        }
        Ok(Empty {})
    }

    /// Ends the faults in an MD that is gone. Their operations then look their keys up again.
    pub(super) fn end_faults_of(&mut self, md: &Md) {
        let Some(range) = md.range.filter(|range| range.span.table.on_demand) else {
            return;
        };
        let root = range.span.table.root;
        let waiting = self.page_faults.waiting.iter();
        let ended = waiting.filter(|(_, fault)| fault.info.root == root);
        for fault in ended.map(|(&number, _)| number).collect::<Vec<_>>() {
            // An earlier one's datagrams may have put its PTE in error.
            let _ = self.end_fault(FaultEnd {
                fault,
                failed: false,
            });
        }
    }

    /// Ends the faults of a PTE that has been reset or put in error.
    pub(super) fn cancel_faults(&mut self, pte: u16) {
        let states = (self.ptes.get_mut(pte)).map(|pte| std::mem::take(&mut pte.faults));
        self.forget_faults(pte, states.unwrap_or_default());
    }

    /// Drops the faults that a PTE had, and the datagrams that waited for them.
    pub(super) fn forget_faults(&mut self, pte: u16, states: FaultStates) {
        for state in states.0 {
            if let FaultState::Waiting(number) = state {
                self.page_faults.waiting.remove(&number);
                self.withdraw_page_fault(pte, number);
            }
        }
        self.page_faults.datagrams.take(pte);
    }
}
