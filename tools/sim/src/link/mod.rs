// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What a link does to the packets that cross it: it limits, delays, loses and corrupts them.
//!
//! A link has a [`Channel`] for each direction. What waits on a channel is bounded by credits for
//! each virtual lane.

mod channel;
mod script;
mod settings;
pub mod units;

use channel::QUEUE_TIME;
pub(crate) use channel::{Channel, Fate, MAX_LANE_BURSTS, MAX_LANE_BYTES};
pub use script::{PacketKind, ScriptedDrop, MAX_SCRIPTED_DROPS};
pub use settings::LinkSettings;

use crate::packet::{Header, Mtu, Packet};
use crate::SECOND;

/// The longest that a burst occupies a link, in nanoseconds, unless it is a single packet.
const BURST_TIME: u64 = 100_000;
/// The bytes that a switch buffers for a virtual lane that has neither a rate nor a delay.
const SWITCH_BUFFER: u64 = 256 << 10;
/// The bytes that a lane of a cut link has credits for besides, to cover the way between the hosts.
pub(crate) const CUT_BUFFER: u64 = 2 << 20;

/// The direction in which a packet crosses a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// From its cable's first end.
    Forward,
    /// From the second.
    Reverse,
}

/// The link between two ports.
#[derive(Default)]
pub struct Link {
    /// Whether both ports are switches', so that packets can wait at its far end.
    between_switches: bool,
    /// Whether one of its ports is on another host.
    cut: bool,
    settings: LinkSettings,
    drops: Vec<ScriptedDrop>,
    /// Whether a setting or a scripted drop is in effect.
    impaired: bool,
    channels: [Channel; 2],
}

impl Link {
    /// Creates a perfect link, which is `between_switches` or leads to an adapter.
    pub(crate) fn new(between_switches: bool) -> Self {
        Self {
            between_switches,
            ..Self::default()
        }
    }

    /// Records that one of its ports is on another host.
    pub(crate) fn cut(&mut self) {
        self.cut = true;
    }

    /// Whether it is as it was created, and no packet holds its credits.
    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        !self.impaired
            && !self.cut
            && self.settings == LinkSettings::default()
            && self.channels.iter().all(Channel::is_idle)
    }

    /// Returns the link's delay, rate, loss, corruption and seed.
    pub fn settings(&self) -> LinkSettings {
        self.settings
    }

    /// Replaces the link's settings. Its random choices start again from the seed.
    pub fn set(&mut self, settings: LinkSettings) {
        self.settings = settings;
        let mut seeds = fastrand::Rng::with_seed(settings.seed);
        for channel in &mut self.channels {
            channel.random = seeds.fork();
        }
        self.update();
    }

    /// Restores the settings of a perfect link, and cancels its scripted drops.
    pub fn clear(&mut self) {
        self.drops.clear();
        self.set(LinkSettings::default());
    }

    /// Returns the scripted drops that have yet to happen.
    pub fn drops(&self) -> &[ScriptedDrop] {
        &self.drops
    }

    /// Adds a scripted drop. Returns `false` if [`MAX_SCRIPTED_DROPS`] are waiting already.
    #[must_use]
    pub fn add_drop(&mut self, drop: ScriptedDrop) -> bool {
        let room = self.drops.len() < MAX_SCRIPTED_DROPS;
        if room {
            self.drops.push(drop);
            self.update();
        }
        room
    }

    /// Replaces the scripted drops, after another host has counted a packet for them.
    pub(crate) fn replace_drops(&mut self, drops: Vec<ScriptedDrop>) {
        self.drops = drops;
        self.update();
    }

    /// Recomputes whether a setting or a scripted drop impairs the link.
    fn update(&mut self) {
        self.impaired = !self.settings.is_clean() || !self.drops.is_empty();
    }

    /// Returns the channel of one direction.
    pub(crate) fn channel(&self, direction: Direction) -> &Channel {
        &self.channels[direction as usize]
    }

    /// Returns the channel of one direction, to take or return its credits.
    pub(crate) fn channel_mut(&mut self, direction: Direction) -> &mut Channel {
        &mut self.channels[direction as usize]
    }

    /// Whether a packet crosses at once and untouched, and needs no credits.
    #[inline]
    pub(crate) fn is_transparent(&self, direction: Direction) -> bool {
        self.is_clear(direction) && !self.cut
    }

    /// Whether nothing impairs the link, and no earlier packet is still crossing.
    #[inline]
    pub(crate) fn is_clear(&self, direction: Direction) -> bool {
        !self.impaired && self.channels[direction as usize].crossing == 0
    }

    /// Returns the bytes that a switch buffers for one lane, besides those that are on their way.
    pub(crate) fn buffer(&self) -> u64 {
        (self.settings.bytes_in(QUEUE_TIME))
            .map_or(SWITCH_BUFFER, |bytes| bytes.min(MAX_LANE_BYTES))
    }

    /// Returns the bytes for which a lane has credits, whatever the rate. While that is not 0, it
    /// takes one more burst.
    pub(crate) fn room(&self, direction: Direction, vl: u8) -> u64 {
        let capacity = match self.settings.bytes_in(self.settings.delay) {
            _ if !self.between_switches && !self.cut => MAX_LANE_BYTES,
            None if self.settings.delay != 0 => MAX_LANE_BYTES,
            on_their_way => self.buffer() + on_their_way.unwrap_or(0),
        };
        let capacity = capacity + CUT_BUFFER * u64::from(self.cut);
        self.channel(direction)
            .room(vl, capacity.min(MAX_LANE_BYTES))
    }

    /// Whether a lane takes a packet that cannot wait, although it has no credits. A stream uses up
    /// those of a cut link even if that is perfect, and must not cost other packets their lives.
    pub(crate) fn has_reserve(&self, direction: Direction, vl: u8) -> bool {
        self.cut && !self.impaired && self.channel(direction).room(vl, 4 * CUT_BUFFER) != 0
    }

    /// Returns the bytes that the rate lets senders put on a lane at time `now`.
    pub(crate) fn rate_credit(&self, direction: Direction, vl: u8, now: u64) -> u64 {
        self.channel(direction).rate_credit(vl, &self.settings, now)
    }

    /// Uses up a lane's share of the rate for a burst that has left its NIC at time `now`.
    pub(crate) fn book(&mut self, direction: Direction, vl: u8, bytes: u64, now: u64) {
        let time = self.settings.time_to_send(bytes);
        self.channel_mut(direction).book(vl, time, now);
    }

    /// Forgets the times of the bursts that are crossing, after a change of the settings. Each must
    /// then be passed to [`Link::reschedule`], in order.
    pub(crate) fn reset_times(&mut self) {
        self.channels.iter_mut().for_each(Channel::reset_times);
    }

    /// Returns a crossing burst's arrival time under the new settings: never after `arrival`.
    pub(crate) fn reschedule(
        &mut self,
        direction: Direction,
        vl: u8,
        packet: &Packet,
        now: u64,
        arrival: u64,
    ) -> u64 {
        self.channels[direction as usize].schedule(&self.settings, vl, packet, now, arrival)
    }

    /// Returns the most packets that may cross as one burst.
    pub(crate) fn burst_limit(&self, mtu: Mtu) -> u32 {
        let settings = &self.settings;
        if settings.loss > 0.0 || settings.corruption > 0.0 || !self.drops.is_empty() {
            return 1;
        }
        settings.rate.map_or(u32::MAX, |rate| {
            (rate.get() / (8 * SECOND / BURST_TIME) / u64::from(mtu.bytes())).max(1) as u32
        })
    }

    /// Decides whether a burst that starts to cross at time `now` is lost, is corrupted or arrives,
    /// and when. It must be within [`Link::burst_limit`].
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        direction: Direction,
        vl: u8,
        packet: &Packet,
        now: u64,
    ) -> Fate {
        if !self.drops.is_empty() && self.is_scripted(&packet.header) {
            return Fate::Lost;
        }
        self.channels[direction as usize].transmit(&self.settings, vl, packet, now)
    }

    /// Counts a packet for each scripted drop of its kind, and says whether it is to be lost. The
    /// drops that chose it are removed.
    fn is_scripted(&mut self, header: &Header) -> bool {
        let waiting = self.drops.len();
        self.drops.retain_mut(|drop| !drop.takes(header));
        self.update();
        self.drops.len() < waiting
    }
}
