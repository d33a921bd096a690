// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The exchange of batches with the other [hosts](crate::hosts), and what each message does.

use crc::{Crc, CRC_32_ISO_HDLC};

use super::cut::Incoming;
use super::Fabric;
use crate::hosts::message::{take_burst, Message, VERSION};
use crate::hosts::{Placement, Transport};
use crate::packet::Packet;

/// The bytes from which a batch takes no more messages.
const BATCH_BYTES: usize = 720 << 10;
/// A batch that has grown by so many bytes since the last exchange belongs to a stream, and waits for
/// the next: MPI's handshake for a long message costs as much as moving 128 KiB.
const STREAM_BYTES: usize = 64 << 10;
/// The most batches that one exchange takes in.
const BATCHES_PER_EXCHANGE: usize = 4;
/// The number of the query that a `Hello` answers.
const GREETING: u64 = 1;

/// What this host has for, and knows of, another. Its own entry stays empty.
#[derive(Default)]
pub(super) struct Peer {
    name: String,
    /// The batch that is being filled, and those before it that have yet to be sent.
    batch: Vec<u8>,
    full: Vec<Vec<u8>>,
    /// The length of `batch` after the last exchange.
    held: usize,
    pub(super) incoming: Incoming,
    /// The number of the latest query that it has answered.
    answered: u64,
}

impl Peer {
    /// Queues the batch that is being filled, and starts another in one of the `spare` buffers.
    fn close_batch(&mut self, spare: &mut Vec<Vec<u8>>) {
        let next = spare.pop().unwrap_or_default();
        self.full.push(std::mem::replace(&mut self.batch, next));
        self.held = 0;
    }
}

/// The part of a fabric's state that is about no one host.
#[derive(Default)]
pub(super) struct Hosts {
    here: usize,
    /// The checksum of the topology, the placement and the addresses at the start.
    fabric: u32,
    /// The number of the latest query.
    asked: u64,
    /// What host 0 is capturing, as far as the others have been told: nothing, or whether data too.
    pub(super) capturing: Option<bool>,
    /// Whether the last exchange took in a batch, so that more may be waiting.
    receiving: bool,
    /// Buffers for batches.
    spare: Vec<Vec<u8>>,
}

impl Fabric {
    /// Makes it the part of the host `here` in a fabric that is spread over several. Call it while no
    /// packet is under way, on fabrics that are alike, and from then on call [`Fabric::exchange`].
    pub fn distribute(&mut self, placement: &Placement, here: usize) {
        let lid = self.subnet.port(0).info.lid;
        let described = format!("{:?}{placement:?}{lid}", self.subnet.topology());
        let fabric = Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(described.as_bytes());
        self.hosts = Hosts {
            here,
            fabric,
            asked: GREETING,
            ..Hosts::default()
        };
        let peer = |name: &String| Peer {
            name: name.clone(),
            ..Peer::default()
        };
        self.peers = placement.names.iter().map(peer).collect();
        self.subnet_mut().distribute(&placement.nodes, here);
        for port in self.subnet.cable_ends().collect::<Vec<_>>() {
            if self.subnet.is_remote(port) != self.far_host(port).is_some() {
                self.change_link(port, |link| link.cut());
            }
        }
        let version = VERSION;
        self.broadcast(&Message::Hello { version, fabric });
    }

    /// Returns the name of the host that runs a NIC, if the fabric has been distributed.
    pub fn host_of(&self, nic: usize) -> Option<&str> {
        let host = self.subnet.port(nic).host.unwrap_or(self.hosts.here);
        Some(&self.peers.get(host)?.name)
    }

    /// On host 0, asks the others to answer when they have acted on all that it has sent. With
    /// `report`, they first bring its copy of their ports and counters up to date.
    pub fn query_hosts(&mut self, report: bool) -> u64 {
        self.announce_captures();
        self.hosts.asked += 1;
        let number = self.hosts.asked;
        self.broadcast(&Message::Query { number, report });
        number
    }

    /// Returns the name of a host that has yet to answer a query or, with `None`, to greet this one.
    pub fn silent_host(&self, query: Option<u64>) -> Option<&str> {
        let is_silent = |&host: &usize| self.peers[host].answered < query.unwrap_or(GREETING);
        Some(&self.peers[self.other_hosts().find(is_silent)?].name)
    }

    /// Returns the numbers of the other hosts.
    fn other_hosts(&self) -> impl Iterator<Item = usize> {
        let here = self.hosts.here;
        (0..self.peers.len()).filter(move |&host| host != here)
    }

    /// Returns the batch to which the next message for `host` is to be added. The news of this host's
    /// ports goes first, since that message may depend on it.
    pub(super) fn batch_for(&mut self, host: usize) -> &mut Vec<u8> {
        self.spread_news();
        self.open_batch(host)
    }

    /// Returns a batch for `host` that has room for a message.
    fn open_batch(&mut self, host: usize) -> &mut Vec<u8> {
        let peer = &mut self.peers[host];
        if peer.batch.len() >= BATCH_BYTES {
            peer.close_batch(&mut self.hosts.spare);
        }
        &mut peer.batch
    }

    /// Sends a message to every other host.
    pub(super) fn broadcast(&mut self, message: &Message) {
        (self.other_hosts()).for_each(|host| message.write(self.batch_for(host)));
    }

    /// Tells every other host what has happened to this one's ports.
    #[inline]
    fn spread_news(&mut self) {
        while let Some(news) = self.subnet.next_news() {
            (self.other_hosts()).for_each(|host| news.write(self.open_batch(host)));
        }
    }

    /// On host 0, tells the others what its captures take, if that has changed.
    fn announce_captures(&mut self) {
        let wanted = self.captures.values().map(|it| it.takes_data()).max();
        if self.hosts.here == 0 && self.hosts.capturing != wanted {
            self.hosts.capturing = wanted;
            self.broadcast(&Message::Capturing(wanted));
        }
    }

    /// Sends host 0 a copy of a burst, if this is another host and its captures take it.
    pub(super) fn forward_to_captures(&mut self, burst: &Packet) {
        let (header, len) = (burst.header, burst.payload.len());
        if self.hosts.here != 0 && (self.hosts.capturing == Some(true) || header.is_management()) {
            // A burst whose data cannot be read is never sent.
            let _ = Message::Captured { header, len }.write_with(burst, self.batch_for(0));
        }
    }

    /// Returns when [`Fabric::exchange`] must next be called to send something.
    pub fn exchange_deadline(&self) -> Option<u64> {
        let due = |peer: &Peer| match peer.batch.is_empty() && peer.full.is_empty() {
            true => peer.incoming.due,
            false => Some(0),
        };
        let news = self.subnet.has_news().then_some(0);
        self.peers.iter().filter_map(due).chain(news).min()
    }

    /// Sends what is waiting for the other hosts, and acts on a bounded amount of what they have sent.
    /// Says whether there was any of either. Fails if a host has sent what no correct one does.
    pub fn exchange(&mut self, transport: &mut dyn Transport) -> Result<bool, String> {
        self.announce_captures();
        let mut worked = self.send_batches(transport);
        // Looking for a batch in vain takes system calls, which a NIC's next request would wait for.
        let most = match std::mem::take(&mut self.hosts.receiving) {
            true => BATCHES_PER_EXCHANGE,
            false => 1,
        };
        for _ in 0..most {
            let Some((host, batch)) = transport.receive() else {
                break;
            };
            self.hosts.receiving = true;
            let received = self.receive_batch(host, batch);
            received.map_err(|what| format!("{} {what}", self.peers[host].name))?;
            self.answer_arrivals();
            self.send_batches(transport);
            worked = true;
        }
        for peer in &mut self.peers {
            peer.held = peer.batch.len();
        }
        Ok(worked)
    }

    /// Hands the batches to the transport, with the credits that are owed, except one that a stream
    /// is still filling. Says whether there was any.
    fn send_batches(&mut self, transport: &mut dyn Transport) -> bool {
        self.spread_news();
        let mut sent = false;
        for (host, peer) in self.peers.iter_mut().enumerate() {
            let credits_due = peer.incoming.due.is_some_and(|due| due <= self.now);
            if peer.batch.is_empty() && peer.full.is_empty() && !credits_due {
                continue;
            }
            peer.incoming.write_credits(&mut peer.batch);
            let len = peer.batch.len();
            if len != 0 && !(peer.held + STREAM_BYTES..BATCH_BYTES).contains(&len) {
                peer.close_batch(&mut self.hosts.spare);
            }
            for batch in peer.full.drain(..) {
                let mut spare = transport.send(host, batch);
                spare.clear();
                if spare.capacity() != 0 {
                    self.hosts.spare.push(spare);
                }
            }
            sent = true;
        }
        sent
    }

    /// Acts on each message of a batch from `host`. The error says what that host has done wrong.
    fn receive_batch(&mut self, host: usize, mut batch: &[u8]) -> Result<(), &'static str> {
        loop {
            let message = Message::take(&mut batch).ok_or("has sent a malformed message")?;
            match message {
                Message::Hello { version, .. } if version != VERSION => {
                    return Err("has another version of cxi-sim")
                }
                Message::Hello { fabric, .. } if fabric != self.hosts.fabric => {
                    return Err("has been given another fabric, or other hosts")
                }
                Message::Hello { .. } => self.peers[host].answered = GREETING,
                _ if self.peers[host].answered < GREETING => return Err("has not said who it is"),
                _ => (self.act_on(host, message, &mut batch))
                    .ok_or("has sent a packet or a message that is not possible")?,
            }
            if batch.is_empty() {
                return Ok(());
            }
        }
    }

    /// Acts on a message from `host`, whose payload is at the start of `rest`. Returns `None` if it is
    /// not valid.
    fn act_on(&mut self, host: usize, message: Message, rest: &mut &[u8]) -> Option<()> {
        let (from_first, to_first) = (host == 0, self.hosts.here == 0);
        match message {
            Message::Burst {
                lane,
                hops,
                header,
                len,
            } => self.import(host, lane, hops, &take_burst(header, len, rest)?)?,
            Message::Credits {
                lane,
                bytes,
                bursts,
            } => self.regain_credits(host, lane, bytes, bursts)?,
            Message::Port(news) => self.subnet_mut().learn(host, news)?,
            Message::Managed => self.subnet_mut().learn_of_manager(),
            Message::Drops(port, drops) if self.are_possible_drops(port, &drops) => {
                self.change_link(port, |link| link.replace_drops(drops));
            }
            Message::Change(change) if from_first && self.is_possible(change) => {
                self.apply_here(change)
            }
            Message::Query { number, report } if from_first => self.answer(number, report),
            Message::Capturing(data) if from_first => self.hosts.capturing = data,
            Message::Report(report) if to_first => self.subnet_mut().store_report(host, report)?,
            Message::Counters(nic, values) if to_first && self.subnet.is_on(nic, host) => {
                self.reported.insert(nic, values.try_into().ok()?);
            }
            Message::Answer(number) if (GREETING..=self.hosts.asked).contains(&number) => {
                self.peers[host].answered = number
            }
            Message::Captured { header, len } if to_first => {
                let burst = take_burst(header, len, rest)?;
                if burst.is_well_formed() {
                    self.capture(&burst);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Answers a query of host 0.
    fn answer(&mut self, number: u64, report: bool) {
        let mut messages = Vec::new();
        if report {
            let nics = (0..self.nics.len()).filter(|&nic| !self.subnet.is_remote(nic));
            messages.extend(nics.map(|nic| Message::Counters(nic, self.counters(nic).into())));
            messages.extend(self.subnet.reports().into_iter().map(Message::Report));
        }
        messages.push(Message::Answer(number));
        (messages.iter()).for_each(|message| message.write(self.batch_for(0)));
    }
}
