// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The ports that other hosts run: what each host tells of its own, and keeps of the others'.
//!
//! A port's host alone decides its state. Each host trains a cut link by itself, from its own end
//! and its copy of the other, so both reach the same result once their news has crossed.

use serde::{Deserialize, Serialize};

use super::{Owner, PortId, Subnet};
use crate::hosts::message::{body, Message};
use crate::proto::mad::attribute;
use crate::proto::port::{LinkInfo, PhysState, PortCounters, PortInfo, PortState, PKEYS};

/// The most ports in one [`Report`].
const REPORT_PORTS: usize = 4096;

/// Whether a port has taken its link down of its own accord, if only for a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Retrained {
    #[default]
    No,
    /// It has, as its machine booted, which the far end does not count as an error.
    Uncounted,
    Yes,
}

/// A port's state after a change.
#[derive(Serialize, Deserialize)]
pub(crate) struct PortNews {
    port: PortId,
    powered: bool,
    retrained: Retrained,
    #[serde(with = "body")]
    info: PortInfo,
    #[serde(with = "body")]
    link: LinkInfo,
}

/// What `status` and `topology` show of some of a host's ports, beyond their [`PortNews`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Nic {
        port: PortId,
        #[serde(with = "body")]
        counters: PortCounters,
        pkeys: [u16; PKEYS],
    },
    Switch {
        port0: PortId,
        lid: u16,
        sm_lid: u16,
    },
    /// The bytes that ports have sent.
    Sent(Vec<(PortId, u64)>),
}

/// Whether a port's link would come up, if the other end agreed.
fn is_ready(powered: bool, info: &PortInfo) -> bool {
    powered && matches!(info.phys_state, PhysState::Polling | PhysState::LinkUp)
}

impl Subnet {
    /// Leaves to the other hosts the nodes that are not `here`. `hosts` has the host of each node.
    pub(crate) fn distribute(&mut self, hosts: &[usize], here: usize) {
        for port in &mut self.ports {
            port.host = Some(hosts[port.place.node]).filter(|&host| host != here);
        }
        self.changed = Some(Default::default());
    }

    /// Whether another host runs a port.
    #[inline]
    pub fn is_remote(&self, port: PortId) -> bool {
        self.ports[port].host.is_some()
    }

    /// Whether there is such a port, and `host` runs it.
    pub(crate) fn is_on(&self, port: PortId, host: usize) -> bool {
        self.ports.get(port).is_some_and(|it| it.host == Some(host))
    }

    /// Whether there is such a port, and it has a cable.
    pub(crate) fn has_cable(&self, port: PortId) -> bool {
        self.ports.get(port).is_some_and(|it| it.cable.is_some())
    }

    /// Records that the other hosts must be told of a port, if it is this host's.
    pub(super) fn note_change(&mut self, port: PortId, retrained: Retrained) {
        if let (Some(changed), None) = (&mut self.changed, self.ports[port].host) {
            let noted = changed.entry(port).or_default();
            *noted = retrained.max(*noted);
        }
    }

    /// Whether [`Subnet::next_news`] has something.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        (self.changed.as_ref()).is_some_and(|changed| self.newly_managed || !changed.is_empty())
    }

    /// Returns the next thing that every other host must be told.
    pub(crate) fn next_news(&mut self) -> Option<Message> {
        if std::mem::take(&mut self.newly_managed) {
            return Some(Message::Managed);
        }
        let (port, retrained) = self.changed.as_mut()?.pop_first()?;
        let it = &self.ports[port];
        Some(Message::Port(PortNews {
            port,
            powered: it.powered,
            retrained,
            info: it.info,
            link: it.link,
        }))
    }

    /// Records that a subnet manager has written a table on another host.
    pub(crate) fn learn_of_manager(&mut self) {
        self.static_routes.give_up();
    }

    /// Takes in the news of a port of `host`, and retrains its link if that is cut. Returns `None`
    /// if that host has no such port.
    pub(crate) fn learn(&mut self, host: usize, news: PortNews) -> Option<()> {
        let (port, info) = (news.port, news.info);
        self.is_on(port, host).then_some(())?;
        let own = self.peer(port).filter(|&peer| !self.is_remote(peer));
        let copy = &mut self.ports[port];
        let was_ready = is_ready(copy.powered, &copy.info);
        (copy.powered, copy.link.enabled) = (news.powered, news.link.enabled);
        (copy.info.lid, copy.info.lmc) = (info.lid, info.lmc);
        let Some(own) = own else {
            let was_up = copy.is_up();
            (copy.info, copy.link) = (info, news.link);
            if was_up != copy.is_up() && self.is_between_switches(port) {
                self.static_routes.invalidate();
            }
            return Some(());
        };

        let changed = news.retrained != Retrained::No || was_ready != is_ready(news.powered, &info);
        if changed || !self.ports[own].is_up() {
            let downs = self.ports[own].counters.link_downed;
            self.retrain(port, false, |subnet| {
                subnet.ports[port].info.phys_state = match info.phys_state {
                    PhysState::LinkUp => PhysState::Polling,
                    other => other,
                }
            });
            if news.retrained == Retrained::Uncounted {
                self.ports[own].counters.link_downed = downs;
            }
        }
        if self.ports[own].is_up() && info.state != PortState::Down {
            self.ports[port].info.state = info.state;
            self.update_data_state(port);
        }
        Some(())
    }

    /// Returns the state of this host's ports, for host 0 to show.
    pub(crate) fn reports(&self) -> Vec<Report> {
        let is_own = |port: &PortId| !self.is_remote(*port);
        let nics = (0..self.nics).filter(is_own).map(|port| Report::Nic {
            port,
            counters: self.ports[port].counters,
            pkeys: self.ports[port].pkeys,
        });
        let switches = self.switches().filter(is_own).map(|port0| Report::Switch {
            port0,
            lid: self.ports[port0].info.lid,
            sm_lid: self.sm_lid(port0),
        });
        let sent: Vec<_> = ((0..self.ports.len()).filter(is_own))
            .map(|port| (port, self.ports[port].counters.xmit_bytes))
            .collect();
        let sent = (sent.chunks(REPORT_PORTS)).map(|part| Report::Sent(part.to_vec()));
        nics.chain(switches).chain(sent).collect()
    }

    /// Stores a report of `host`. Returns `None` if it is about a port that that host does not have.
    pub(crate) fn store_report(&mut self, host: usize, report: Report) -> Option<()> {
        match report {
            Report::Nic {
                port,
                counters,
                pkeys,
            } => {
                self.is_on(port, host).then_some(())?;
                (self.ports[port].counters, self.ports[port].pkeys) = (counters, pkeys);
            }
            Report::Switch { port0, lid, sm_lid } => {
                self.is_on(port0, host).then_some(())?;
                let Owner::Switch(index) = self.ports[port0].owner else {
                    return None;
                };
                self.ports[port0].info.lid = lid;
                let settings = &mut self.switches[index].settings[0];
                settings.set(&attribute::PortInfo {
                    sm_lid,
                    ..settings.info()
                });
            }
            Report::Sent(ports) => {
                for (port, bytes) in ports {
                    self.is_on(port, host).then_some(())?;
                    self.ports[port].counters.xmit_bytes = bytes;
                }
            }
        }
        Some(())
    }
}
