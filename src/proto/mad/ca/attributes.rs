// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The attributes that an adapter's agents get and set.

use super::{query_port, Agent, Event, Host};
use crate::proto::layout::Attribute;
use crate::proto::mad::attribute::{id, NodeInfo, PortInfo};
use crate::proto::mad::performance::{self, Counts};
use crate::proto::mad::settings::{self, PortSettings, Transition};
use crate::proto::mad::{require, Header, Status};
use crate::proto::port::{
    self, GuidSet, LinkModes, LinkSet, PkeySet, PortCountersQuery, PortSet, SlCountersQuery,
    SlToVlSet, GUIDS,
};

impl Agent {
    /// Checks that a request names the agent's port, by its number or as 0.
    fn check_port(&self, port: u32) -> Result<(), Status> {
        require(port == 0 || port == u32::from(self.identity.port))
    }

    /// Answers a performance management request.
    pub(super) fn serve_counters(
        &mut self,
        host: &impl Host,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        performance::serve(request, input, output, |port| {
            self.check_port(port.into())?;
            let mut counts = Counts::default();
            if !performance::is_by_level(request) {
                counts.port = host.execute(&PortCountersQuery {}).ok_or(Status::Busy)?;
            } else if self.identity.extended {
                for (sl, level) in (0..).zip(&mut counts.levels) {
                    *level = host.execute(&SlCountersQuery { sl }).ok_or(Status::Busy)?;
                }
            } else {
                return Err(Status::BadAttribute);
            }
            Ok((counts, &mut self.baselines))
        })
    }

    /// Answers a Get or Set of a subnet management attribute.
    pub(super) fn serve(
        &mut self,
        host: &impl Host,
        request: &Header,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(), Status> {
        let set = request.is_set();
        self.discovered = true;
        match request.attribute {
            id::NODE_DESCRIPTION if !set => {
                require(request.modifier == 0)?;
                self.description.encode(output);
            }
            id::NODE_INFO if !set => {
                require(request.modifier == 0)?;
                NodeInfo {
                    node_type: self.identity.node_type,
                    port_guid: self.guids[0],
                    local_port: self.identity.port,
                    ..settings::node_info(self.identity.node_guid, &self.identity.node)
                }
                .encode(output);
            }
            id::PORT_INFO => {
                self.check_port(settings::port_number(request))?;
                let new = PortInfo::decode(input);
                let result = if set {
                    self.set_port_info(host, &new)
                } else {
                    Ok(())
                };
                let mut info = self.port_info(host);
                info.client_reregister = set && result.is_ok() && new.client_reregister;
                self.m_key.report(request, &mut info);
                info.encode(output);
                result?;
            }
            id::PKEY_TABLE => {
                require(request.modifier & 0xffff == 0)?;
                let pkeys = Attribute::decode(input);
                if set && pkeys != self.pkeys {
                    host.execute(&PkeySet { pkeys }).ok_or(Status::Busy)?;
                    self.pkeys = pkeys;
                    host.notify(Event::PkeyChange);
                }
                self.pkeys.encode(output);
            }
            id::GUID_INFO => {
                require(request.modifier == 0)?;
                let mut guids = <[u64; GUIDS]>::decode(input);
                guids[0] = self.guids[0];
                if set && guids != self.guids {
                    host.execute(&GuidSet { guids }).ok_or(Status::Busy)?;
                    self.guids = guids;
                    host.notify(Event::GidChange);
                }
                self.guids.encode(output);
            }
            id::SL_TO_VL => {
                let lanes = Attribute::decode(input);
                if set && lanes != self.sl_to_vl {
                    if self.identity.extended {
                        host.execute(&SlToVlSet { lanes }).ok_or(Status::Busy)?;
                    }
                    self.sl_to_vl = lanes;
                }
                self.sl_to_vl.encode(output);
            }
            id::MELLANOX_PORT_INFO => {
                let node = &self.identity.node;
                let enabled = self.link.serve_mellanox(node, request, input, output)?;
                self.enable(host, enabled)?;
            }
            id::VL_ARBITRATION => self.settings.serve_arbitration(request, input, output)?,
            _ => return Err(Status::BadAttribute),
        }
        Ok(())
    }

    /// Sets the widths and speeds that the link may have when it next comes up.
    fn enable(&mut self, host: &impl Host, enabled: LinkModes) -> Result<(), Status> {
        if enabled != self.link.enabled {
            require(self.identity.extended)?;
            host.execute(&LinkSet { enabled }).ok_or(Status::Busy)?;
            self.link.enabled = enabled;
        }
        Ok(())
    }

    /// Applies a Set of PortInfo to the NIC and the agent, and raises the port events that follow.
    /// An invalid one changes nothing.
    fn set_port_info(&mut self, host: &impl Host, new: &PortInfo) -> Result<(), Status> {
        let (port, counts) = query_port(host)?;
        let transition = Transition::new(new, port.state)?;
        settings::check_addresses(new, self.identity.extended)?;
        PortSettings::check(new)?;
        self.enable(host, self.link.enabled_by(new)?)?;

        let set = PortSet {
            info: port::PortInfo {
                gid_prefix: new.gid_prefix,
                lid: new.lid,
                lmc: new.lmc,
                state: transition.state.unwrap_or_default(),
                phys_state: transition.phys_state.unwrap_or_default(),
            },
            set_gid_prefix: true,
            set_lid: true,
            set_state: transition.state.is_some(),
            set_phys_state: transition.phys_state.is_some(),
        };
        host.execute(&set).ok_or(Status::Busy)?;

        let old = self.settings.info();
        self.settings.set(new);
        self.m_key.set(new);
        if new.pkey_violations == 0 {
            self.pkey_violations_baseline = counts.pkey_violations;
        }
        if new.qkey_violations == 0 {
            self.qkey_violations_baseline = counts.qkey_violations;
        }

        if (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl) {
            host.notify(Event::SmChange);
        }
        self.refresh(host);
        if new.client_reregister {
            host.notify(Event::ClientReregister);
        }
        Ok(())
    }
}
