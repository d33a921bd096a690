// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Notification queues and interrupts.

use std::collections::{HashSet, VecDeque};

use super::admin::{require, AdminResult};
use super::{trace, Nic, LIMITS};
use crate::memory::{DmaFault, Memory};
use crate::proto::admin::{AdminStatus, Empty, NqCreate};
use crate::proto::layout::Layout;
use crate::proto::notify::{
    Notification, NotificationKind, CONSUMED, ENTRIES, MAX_ENTRIES, PRODUCED,
};

/// How long a full queue is left before the next try.
const RETRY_DELAY: u64 = 1_000_000;
/// A backlog that all objects together cannot fill, unless the driver has stopped reading its
/// queue.
const MAX_BACKLOG: usize = 8 * (LIMITS.ptes + LIMITS.eqs) as usize;

/// The queue that tells the driver what an MSI-X vector's interrupts are about.
pub(super) struct NotificationQueue {
    addr: u64,
    entries: u32,
    produced: u32,
    /// What is not in the queue yet, in order, and the same as a set.
    backlog: VecDeque<u64>,
    in_backlog: HashSet<u64>,
}

impl NotificationQueue {
    /// Writes as many waiting notifications to guest memory as fit, and says whether any did.
    fn publish(&mut self, memory: &Memory) -> Result<bool, DmaFault> {
        let consumed: u32 = memory.load(self.addr + CONSUMED as u64)?;
        let before = self.produced;
        while self.produced.wrapping_sub(consumed) < self.entries {
            let Some(entry) = self.backlog.pop_front() else {
                break;
            };
            self.in_backlog.remove(&entry);
            memory.store(
                self.addr + ENTRIES as u64 + u64::from(self.produced % self.entries) * 8,
                entry,
            )?;
            self.produced = self.produced.wrapping_add(1);
        }
        memory.store(self.addr + PRODUCED as u64, self.produced)?;
        Ok(self.produced != before)
    }
}

impl Nic {
    /// Executes `NqCreate`: gives an MSI-X vector its notification queue.
    pub(super) fn create_nq(&mut self, request: NqCreate) -> AdminResult {
        let NqCreate {
            addr,
            entries,
            vector,
        } = request;
        require(
            entries.is_power_of_two() && entries <= MAX_ENTRIES && addr % 64 == 0,
            AdminStatus::Invalid,
        )?;
        let last = addr
            .checked_add(ENTRIES as u64 + u64::from(entries - 1) * 8)
            .ok_or(AdminStatus::Invalid)?;
        self.memory.contiguous_slice(addr, 8, true)?;
        self.memory.contiguous_slice(last, 8, true)?;
        let queue = self
            .notifications
            .get_mut(usize::from(vector))
            .ok_or(AdminStatus::Invalid)?;
        require(queue.is_none(), AdminStatus::Exists)?;
        *queue = Some(NotificationQueue {
            addr,
            entries,
            produced: 0,
            backlog: VecDeque::new(),
            in_backlog: HashSet::new(),
        });
        Ok(Empty {})
    }

    /// Sends the driver a notification about a PTE, on vector 0.
    pub(super) fn notify_pte(&mut self, pte: u16, kind: NotificationKind) {
        if let Some(cookie) = self.ptes.get(pte).map(|pte| pte.cookie) {
            self.notify_on(0, kind, pte, cookie);
        }
    }

    /// Tells the driver that the port's state has changed, or that it has recorded a wrong key.
    pub(crate) fn notify_port(&mut self) {
        self.notify_on(0, NotificationKind::Port, 0, 0);
    }

    /// Queues a notification on an MSI-X vector, unless an equal one is waiting to be written, and
    /// interrupts. Too many waiting are a fatal error.
    pub(super) fn notify_on(
        &mut self,
        vector: usize,
        kind: NotificationKind,
        index: u16,
        cookie: u32,
    ) {
        let Some(Some(queue)) = self.notifications.get_mut(vector) else {
            return;
        };
        trace!(self, "notification {kind:?} for {index} on vector {vector}");
        if queue.backlog.len() >= MAX_BACKLOG {
            return self.fail("a notification queue is not being read");
        }
        let [entry] = Notification {
            kind,
            index,
            cookie,
        }
        .encode();
        if queue.in_backlog.insert(entry) {
            queue.backlog.push_back(entry);
        }
        self.publish_notifications(vector);
    }

    /// Takes back the notification of a page fault that has ended, if it is still waiting. No two
    /// faults' are equal, so those of ended ones would fill the backlog.
    pub(super) fn withdraw_page_fault(&mut self, pte: u16, number: u32) {
        let [entry] = Notification {
            kind: NotificationKind::PageFault,
            index: pte,
            cookie: number,
        }
        .encode();
        if let Some(Some(queue)) = self.notifications.first_mut() {
            if queue.in_backlog.remove(&entry) {
                queue.backlog.retain(|&waiting| waiting != entry);
            }
        }
    }

    /// Tries again to write the notifications that did not fit into their queues.
    pub(super) fn retry_notifications(&mut self) {
        for vector in 0..self.notifications.len() {
            self.publish_notifications(vector);
        }
    }

    /// Writes a vector's waiting notifications to its queue and raises its interrupt. What does not
    /// fit is retried later.
    fn publish_notifications(&mut self, vector: usize) {
        let running = self.is_running();
        let Some(Some(queue)) = self.notifications.get_mut(vector) else {
            return;
        };
        if queue.backlog.is_empty() {
            return;
        }
        let published = if running {
            queue.publish(&self.memory)
        } else {
            Ok(false)
        };
        if !queue.backlog.is_empty() {
            self.schedule
                .retry_notifications
                .get_or_insert(self.now + RETRY_DELAY);
        }
        match (published, &mut self.interrupt) {
            (Err(DmaFault), _) => self.fail("a notification queue is not mapped"),
            (Ok(true), _) if self.faults.lost_interrupts > 0 => self.faults.lost_interrupts -= 1,
            (Ok(true), Some(interrupt)) => interrupt(vector),
            _ => {}
        }
    }
}
