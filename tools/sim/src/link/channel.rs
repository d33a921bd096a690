// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! One direction of a link: when its packets arrive, which do not, and its credits.

use super::LinkSettings;
use crate::packet::{wire, Packet, MANAGEMENT_VL};

/// A virtual lane has credits for what the link carries in this time. A sender that the host runs
/// that much too late still keeps the link busy.
pub(super) const QUEUE_TIME: u64 = 10_000_000;
/// How much of that must be free before a waiting sender is woken, so that it is woken seldom.
const WAKE_TIME: u64 = 1_000_000;
/// The most bytes that wait or travel on one virtual lane.
pub(crate) const MAX_LANE_BYTES: u64 = 64 << 20;
/// The most bursts that do.
pub(crate) const MAX_LANE_BURSTS: u32 = 16 << 10;
/// The bytes that the management lane holds at any rate: what a sweep of OpenSM has outstanding,
/// several times over.
const MANAGEMENT_BYTES: u64 = 16 << 10;

/// What becomes of a burst that is put on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It reaches the other end at this time.
    Arrives(u64),
    /// It vanishes.
    Lost,
    /// It reaches the other end damaged, and the port there discards it.
    Corrupted,
}

/// The credits of one virtual lane that packets hold.
#[derive(Clone, Copy, Default)]
struct Lane {
    bytes: u64,
    bursts: u32,
    /// When the link would have sent all that the lane has taken, if it all came at once.
    booked_until: u64,
}

/// One direction of a link: its virtual lanes' credits, its timing, and its random losses.
pub(crate) struct Channel {
    pub(super) random: fastrand::Rng,
    lanes: [Lane; MANAGEMENT_VL as usize + 1],
    /// The bursts that wait to cross or have started to, and have not been taken at the other end.
    pub(crate) crossing: u32,
    /// When the last of them has left the sending port, and when it arrives.
    busy_until: u64,
    last_arrival: u64,
}

impl Default for Channel {
    fn default() -> Self {
        Self {
            random: fastrand::Rng::with_seed(0),
            lanes: Default::default(),
            crossing: 0,
            busy_until: 0,
            last_arrival: 0,
        }
    }
}

impl Channel {
    /// Whether no burst is crossing it or holds its credits.
    pub(super) fn is_idle(&self) -> bool {
        self.crossing == 0 && self.lanes.iter().all(|lane| lane.bursts == 0)
    }

    /// Returns the bytes that are free in a lane whose credits cover `capacity`.
    pub(super) fn room(&self, vl: u8, capacity: u64) -> u64 {
        let lane = self.lanes[usize::from(vl)];
        match vl {
            _ if lane.bursts >= MAX_LANE_BURSTS => 0,
            MANAGEMENT_VL => capacity.max(MANAGEMENT_BYTES).saturating_sub(lane.bytes),
            _ => capacity.saturating_sub(lane.bytes),
        }
    }

    /// Returns the bytes that the rate lets a lane take at time `now`.
    pub(super) fn rate_credit(&self, vl: u8, settings: &LinkSettings, now: u64) -> u64 {
        let lane = self.lanes[usize::from(vl)];
        let free_time = (now + QUEUE_TIME).saturating_sub(lane.booked_until.max(now));
        let least = match vl {
            MANAGEMENT_VL => MANAGEMENT_BYTES.saturating_sub(lane.bytes),
            _ => 0,
        };
        settings.bytes_in(free_time).unwrap_or(u64::MAX).max(least)
    }

    /// Returns when to wake a sender that waits for the rate to let it send.
    pub(crate) fn wake_time(&self, vl: u8) -> u64 {
        let booked_until = self.lanes[usize::from(vl)].booked_until;
        booked_until.saturating_sub(QUEUE_TIME - WAKE_TIME)
    }

    /// Reserves `time` nanoseconds of a virtual lane's sending time, which reduces its credits.
    pub(super) fn book(&mut self, vl: u8, time: u64, now: u64) {
        let lane = &mut self.lanes[usize::from(vl)];
        lane.booked_until = lane.booked_until.max(now) + time;
    }

    /// Forgets all reserved sending time and the latest arrival, after a change of delay or rate.
    pub(super) fn reset_times(&mut self) {
        (self.busy_until, self.last_arrival) = (0, 0);
        self.lanes.iter_mut().for_each(|lane| lane.booked_until = 0);
    }

    /// Takes room in a lane's buffer for a burst.
    pub(crate) fn take_credits(&mut self, vl: u8, bytes: u64) {
        let lane = &mut self.lanes[usize::from(vl)];
        lane.bytes += bytes;
        lane.bursts += 1;
    }

    /// Gives back what [`Channel::take_credits`] took.
    pub(crate) fn return_credits(&mut self, vl: u8, bytes: u64) {
        let lane = &mut self.lanes[usize::from(vl)];
        lane.bytes -= bytes;
        lane.bursts -= 1;
    }

    /// Gives back the credits of bursts that another host has passed on. Returns `None` if that is
    /// more than they can have had.
    pub(crate) fn regain_credits(&mut self, vl: u8, bytes: u64, bursts: u32) -> Option<()> {
        let lane = &mut self.lanes[usize::from(vl)];
        lane.bytes = lane.bytes.checked_sub(bytes)?;
        lane.bursts = lane.bursts.checked_sub(bursts)?;
        Some(())
    }

    /// Decides whether a burst is lost, is corrupted or arrives, and when. Bursts arrive in order,
    /// even if the settings have changed.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        settings: &LinkSettings,
        vl: u8,
        packet: &Packet,
        now: u64,
    ) -> Fate {
        if self.happens(settings.loss) {
            return Fate::Lost;
        }
        if self.happens(settings.corruption) && self.is_discarded_when_damaged(packet) {
            return Fate::Corrupted;
        }
        Fate::Arrives(self.schedule(settings, vl, packet, now, u64::MAX))
    }

    /// Reserves the link for a burst from when it is next free, and returns when the burst arrives.
    /// If that is after `latest`, it arrives then instead, and takes none of the link's time.
    #[inline]
    pub(super) fn schedule(
        &mut self,
        settings: &LinkSettings,
        vl: u8,
        packet: &Packet,
        now: u64,
        latest: u64,
    ) -> u64 {
        let time = (settings.rate).map_or(0, |_| settings.time_to_send(packet.wire_bytes()));
        let sent = self.busy_until.max(now) + time;
        if sent + settings.delay <= latest {
            let lane = &mut self.lanes[usize::from(vl)];
            // A queue can outgrow the bookings: lanes share the link, and paths differ in delay.
            lane.booked_until = lane.booked_until.max(sent.saturating_sub(QUEUE_TIME));
            self.busy_until = sent;
        }
        self.last_arrival = self.last_arrival.max(latest.min(sent + settings.delay));
        self.last_arrival
    }

    /// Makes a random choice that is true `percent` times in 100.
    #[inline]
    fn happens(&mut self, percent: f64) -> bool {
        percent > 0.0 && self.random.f64() * 100.0 < percent
    }

    /// Flips one bit of a single packet, and says whether the receiving port's checks find that.
    #[cold]
    fn is_discarded_when_damaged(&mut self, packet: &Packet) -> bool {
        let payload = packet.payload.clone().into_bytes().unwrap_or_default();
        wire::encode(&packet.header, &payload).is_none_or(|mut bytes| {
            let bit = self.random.usize(..bytes.len() * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            wire::decode(&bytes, packet.header.extension).is_err()
        })
    }
}
