// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What cxictl prints: aligned text for people, and JSON for programs.
//!
//! The JSON is always an array of objects, each naming its `device`. Later versions only add keys.

use anyhow::Result;
use serde_json::{json, Map, Value};

use crate::nic::Nic;
use crate::service::{Counters, Service, RESOURCES};
use crate::vni::VniList;

/// A command's result, both as text and as JSON.
pub struct Output {
    text: String,
    json: Vec<Value>,
}

impl Output {
    /// Returns what to print: the JSON or the text.
    pub fn render(self, json: bool) -> String {
        if json {
            format!("{:#}\n", Value::from(self.json))
        } else {
            self.text
        }
    }

    /// Returns the output of `service create`: the new id, or one for each NIC if they differ.
    pub fn created(nics: &[Nic], ids: &[u32], vnis: &VniList) -> Self {
        let shown = if ids.iter().all(|id| *id == ids[0]) {
            &ids[..1]
        } else {
            ids
        };
        let json = nics
            .iter()
            .zip(ids)
            .map(|(nic, id)| json!({"device": nic.name, "id": id, "vnis": vnis_json(vnis)}));
        Self {
            text: join(shown) + "\n",
            json: json.collect(),
        }
    }

    /// Returns the output of the commands that change one: the services in JSON, and no text.
    pub fn changed(services: &[Service]) -> Self {
        let json = services
            .iter()
            .map(|service| json!({"device": service.device, "id": service.id}));
        Self {
            text: String::new(),
            json: json.collect(),
        }
    }

    /// Returns the output of `service list`: a line for each service.
    pub fn list(services: &[Service]) -> Self {
        let heading = SUMMARY.map(str::to_uppercase).to_vec();
        let rows = services.iter().map(|service| summary(service).to_vec());
        Self {
            text: table([heading].into_iter().chain(rows).collect()),
            json: services.iter().map(service_json).collect(),
        }
    }

    /// Returns the output of `service show`: each service with its limits and usage.
    pub fn show(services: &[Service]) -> Self {
        let blocks: Vec<_> = services.iter().map(service_text).collect();
        Self {
            text: blocks.join("\n"),
            json: services.iter().map(service_json).collect(),
        }
    }

    /// Returns the output of `service counters`: a line for each service.
    pub fn service_counters(services: &[Service]) -> Self {
        let names = Counters::default().named().map(|(name, _)| name);
        let heading = ["device", "id"]
            .iter()
            .chain(&names)
            .map(|name| name.to_uppercase());
        let mut rows = vec![heading.collect()];
        let mut json = Vec::new();
        for service @ Service { device, id, .. } in services {
            let mut row = vec![device.clone(), id.to_string()];
            row.extend(counts(service).map(|(_, count)| count.to_string()));
            rows.push(row);
            json.push(
                json!({"device": device, "id": id, "counters": Value::from_iter(counts(service))}),
            );
        }
        Self {
            text: table(rows),
            json,
        }
    }

    /// Returns the output of `info`: each NIC's identity and limits.
    pub fn info(nics: &[Nic]) -> Result<Self> {
        let all = nics.iter().map(info).collect::<Result<Vec<_>>>()?;
        let block = |fields: &Vec<(&str, Value)>| {
            let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
            table(
                fields
                    .iter()
                    .map(|(key, value)| vec![key.to_string(), plain(value)])
                    .collect(),
            )
        };
        Ok(Self {
            text: all.iter().map(block).collect::<Vec<_>>().join("\n"),
            json: all.into_iter().map(Value::from_iter).collect(),
        })
    }

    /// Returns the output of `counters`: a line for each counter, with a column for each NIC.
    pub fn counters(nics: &[Nic]) -> Result<Self> {
        let mut rows = vec![vec!["COUNTER".to_owned()]];
        let mut json = Vec::new();
        for nic in nics {
            let counters = nic.counters()?;
            if json.is_empty() {
                rows.extend(counters.iter().map(|(name, _)| vec![name.clone()]));
            }
            rows[0].push(nic.name.clone());
            for (row, (_, value)) in rows[1..].iter_mut().zip(&counters) {
                row.push(value.to_string());
            }
            json.push(json!({"device": nic.name, "counters": Value::from_iter(counters)}));
        }
        Ok(Self {
            text: table(rows),
            json,
        })
    }
}

/// Joins items with commas.
pub fn join(items: impl IntoIterator<Item: ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

/// Formats rows as text with aligned columns.
fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(String::len)
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in &rows {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        text += cells.join("  ").trim_end();
        text += "\n";
    }
    text
}

/// The headings of the columns of `service list`.
const SUMMARY: [&str; 7] = [
    "device", "id", "kind", "state", "vnis", "classes", "members",
];

/// Returns a service's value for each column of [`SUMMARY`].
fn summary(service: &Service) -> [String; SUMMARY.len()] {
    let spec = &service.spec;
    [
        service.device.clone(),
        service.id.to_string(),
        service.kind().to_owned(),
        if service.enabled {
            "enabled"
        } else {
            "disabled"
        }
        .to_owned(),
        spec.vnis.to_string(),
        join(spec.classes.iter().map(|class| class.name())),
        if spec.members.is_empty() {
            "-".to_owned()
        } else {
            join(&spec.members)
        },
    ]
}

/// Returns a service's counters with their names. An older driver has none.
fn counts(service: &Service) -> impl Iterator<Item = (&'static str, u64)> {
    service.counters.into_iter().flat_map(Counters::named)
}

/// Returns the JSON array of the ranges in `vnis`.
fn vnis_json(vnis: &VniList) -> Value {
    let ranges = vnis.ranges().iter();
    ranges
        .map(|range| json!({"first": range.start(), "last": range.end()}))
        .collect()
}

/// Returns the text that `service show` prints for one service.
fn service_text(service: &Service) -> String {
    let mut rows: Vec<_> = SUMMARY
        .iter()
        .zip(summary(service))
        .map(|(key, value)| vec![key.to_string(), value])
        .collect();
    let mut add = |key: &str, value: String| rows.push(vec![key.to_owned(), value]);
    add(
        "shares vnis",
        if service.spec.shares_vnis {
            "yes"
        } else {
            "no"
        }
        .to_owned(),
    );
    if service.spec.held {
        add("holders", service.holders.to_string());
    }
    for (name, index) in RESOURCES {
        let limit = service
            .spec
            .limit(index)
            .map_or("no limit".to_owned(), |limit| format!("limit {limit}"));
        add(name, format!("{} in use, {limit}", service.used[index]));
    }
    for (name, count) in counts(service) {
        add(name, count.to_string());
    }
    table(rows)
}

/// Returns a service's JSON object.
fn service_json(service: &Service) -> Value {
    let spec = &service.spec;
    let resource = |(name, index): (&str, usize)| {
        (
            name.to_owned(),
            json!({"used": service.used[index], "limit": service.spec.limit(index)}),
        )
    };
    json!({
        "device": service.device,
        "id": service.id,
        "kind": service.kind(),
        "enabled": service.enabled,
        "holders": service.holders,
        "shares_vnis": spec.shares_vnis,
        "vnis": vnis_json(&spec.vnis),
        "traffic_classes": Value::from_iter(spec.classes.iter().map(|class| class.name())),
        "members": Value::from_iter(spec.members.iter().map(|m| json!({"type": m.kind(), "id": m.id()}))),
        "resources": Map::from_iter(RESOURCES.map(resource)),
        "counters": Value::from_iter(counts(service)),
    })
}

/// Reads a NIC's identity, port state and limits, as names and values.
fn info(nic: &Nic) -> Result<Vec<(&'static str, Value)>> {
    let device = nic.open()?.device;
    let version = device.interface_version;
    // The attributes read as in "4: ACTIVE" and "0x1".
    let state = nic.attribute("ports/1/state")?;
    let state = state.rsplit(' ').next().unwrap_or_default().to_lowercase();
    let lid = u32::from_str_radix(nic.attribute("ports/1/lid")?.trim_start_matches("0x"), 16)?;
    Ok(vec![
        ("device", nic.name.clone().into()),
        ("pci", nic.pci.clone().into()),
        ("uverbs", nic.node.display().to_string().into()),
        ("node_guid", nic.attribute("node_guid")?.into()),
        (
            "interface_version",
            format!("{}.{}", version >> 16, version & 0xffff).into(),
        ),
        ("port_state", state.into()),
        ("lid", lid.into()),
        ("max_qp_wr", device.max_qp_wr.into()),
        ("max_srq_wr", device.max_srq_wr.into()),
        ("max_cqe", device.max_cqe.into()),
        ("max_attached_mr", device.max_attached.into()),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::member::Member;
    use crate::service::{ServiceSpec, TrafficClass};

    /// Returns a sample service.
    fn service() -> Service {
        let mut spec = ServiceSpec {
            vnis: "42-44,50".parse().unwrap(),
            members: [Member::user(1000), Member::EVERYONE].into(),
            classes: [TrafficClass::BestEffort].into(),
            ..Default::default()
        };
        spec.limits[2] = 8;
        Service {
            device: "cxi_0".into(),
            id: 2,
            spec,
            enabled: true,
            holders: 0,
            used: [3; 16],
            counters: Some(Counters {
                tx_bytes: 100,
                rx_bytes: 200,
                device_refusals: 3,
                driver_refusals: 4,
            }),
        }
    }

    #[test]
    fn list_as_text() {
        assert_eq!(
            Output::list(&[service()]).render(false),
            "DEVICE  ID  KIND        STATE    VNIS      CLASSES      MEMBERS\n\
             cxi_0   2   persistent  enabled  42-44,50  best-effort  everyone,uid:1000\n"
        );
    }

    #[test]
    fn counters_as_text() {
        assert_eq!(
            Output::service_counters(&[service()]).render(false),
            "DEVICE  ID  TX_BYTES  RX_BYTES  REFUSALS  DEVICE_REFUSALS  DRIVER_REFUSALS\n\
             cxi_0   2   100       200       7         3                4\n"
        );
    }

    #[test]
    fn show_as_json() {
        let shown: Value = serde_json::from_str(&Output::show(&[service()]).render(true)).unwrap();
        assert_eq!(
            shown[0]["vnis"],
            json!([{"first": 42, "last": 44}, {"first": 50, "last": 50}])
        );
        assert_eq!(
            shown[0]["members"],
            json!([{"type": "everyone", "id": null}, {"type": "uid", "id": 1000}])
        );
        assert_eq!(
            shown[0]["resources"]["ptes"],
            json!({"used": 3, "limit": 8})
        );
        assert_eq!(
            shown[0]["resources"]["mrs"],
            json!({"used": 3, "limit": null})
        );
    }
}
