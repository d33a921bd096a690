// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Interrupt moderation: an EQ's notification waits for more events, up to a count or a period.

use super::admin::AdminResult;
use super::Nic;
use crate::proto::admin::{Empty, EqModerate};

/// A notification that is held back.
#[derive(Clone, Copy)]
struct Held {
    /// When it must be sent.
    deadline: u64,
    /// The events since it was due, with the one that made it so.
    events: u32,
}

/// An EQ's moderation: the settings of `EqModerate`, and what it holds back.
#[derive(Default)]
pub(super) struct Moderation {
    count: u16,
    period: u16,
    held: Option<Held>,
}

impl Moderation {
    /// Whether notifications are held back.
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.period != 0
    }

    /// Returns when the notification that is held back must be sent, if there is one.
    pub(super) fn deadline(&self) -> Option<u64> {
        self.held.map(|held| held.deadline)
    }
}

impl Nic {
    /// Executes `EqModerate`. A notification that was held back is sent now.
    pub(super) fn moderate_eq(&mut self, request: EqModerate) -> AdminResult {
        let moderation = &mut self.eqs.lookup_mut(request.eq)?.moderation;
        (moderation.count, moderation.period) = (request.count, request.period);
        self.release_notification(request.eq);
        Ok(Empty {})
    }

    /// Counts an event of a moderated EQ. `due` says that the EQ was armed for it.
    pub(super) fn moderate_event(&mut self, eq: u16, due: bool) {
        let Some(moderation) = self.eqs.get_mut(eq).map(|eq| &mut eq.moderation) else {
            return;
        };
        if due && moderation.held.is_none() {
            let deadline = self.now + u64::from(moderation.period) * 1000;
            moderation.held = Some(Held {
                deadline,
                events: 0,
            });
            self.schedule.moderated.insert((deadline, eq));
        }
        if let Some(held) = &mut moderation.held {
            held.events += 1;
            if held.events == u32::from(moderation.count) {
                self.release_notification(eq);
            }
        }
    }

    /// Sends the notifications whose period has ended.
    #[inline]
    pub(super) fn expire_moderation(&mut self) {
        while let Some(&(_, eq)) = (self.schedule.moderated.first()).filter(|it| it.0 <= self.now) {
            self.release_notification(eq);
        }
    }

    /// Sends the notification that an EQ holds back, if it has one.
    fn release_notification(&mut self, eq: u16) {
        if let Some(held) = (self.eqs.get_mut(eq)).and_then(|eq| eq.moderation.held.take()) {
            self.schedule.moderated.remove(&(held.deadline, eq));
            self.notify_completion(eq);
        }
    }
}
