// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A snapshot as a Graphviz graph.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt::{self, Display, Formatter};

use super::{NodeKind, Snapshot, Topology};

/// The most cables of a tree that `dot` lays out in ranks.
const MAX_RANKED_CABLES: usize = 4096;
/// The most nodes or cables of a graph that `neato` lays out.
const MAX_NEATO_SIZE: usize = 800;
/// The most nodes or cables of a graph whose edges bend around nodes, which is slow to compute.
const MAX_CURVED_SIZE: usize = 100;

/// The attributes that all graphs have.
const DEFAULTS: &str = r##"  graph [outputorder=edgesfirst, pad=0.2];
  node [fontname="Helvetica", fontsize=11, height=0.3, width=0.5, margin="0.06,0.03"];
  edge [fontname="Helvetica", fontsize=10, color="#8c96a3"];
"##;
/// The look of a switch.
const SWITCH: &str = r##"shape=box, style="rounded,filled", height=0.4, width=0.9,
    color="#1f4e79", fillcolor="#d6e6f7""##;
/// The look of a switch without power.
const POWERED_OFF: &str = r##"shape=box, style="rounded,filled,dashed", height=0.4, width=0.9,
    color="#c62828", fillcolor="#eeeeee", fontcolor="#c62828""##;
/// The look of a NIC's adapter.
const NIC: &str =
    r##"shape=ellipse, style=filled, penwidth=2, color="#1b6e35", fillcolor="#c9ecd0""##;
/// The look of any other adapter.
const ADAPTER: &str = r##"shape=ellipse, style=filled, color="#8c96a3", fillcolor="#f7f8fa""##;
/// The look of a router.
const ROUTER: &str = r##"shape=hexagon, style=filled, color="#5e3a8c", fillcolor="#e8def5""##;
/// The look of a link that is down.
const DOWN: &str = r##"style=dashed, color="#c62828", fontcolor="#c62828""##;
/// The look of a link that is up and impaired.
const IMPAIRED: &str = r##"style=dotted, color="#e07b00", fontcolor="#b35f00""##;
/// The look of any other link that has carried bytes.
const BUSY: &str = r##"color="#4a6785""##;

impl Snapshot {
    /// Returns a Graphviz graph that names its own layout engine. Its nodes are named by GUID.
    ///
    /// A link is red and dashed if it is down, orange and dotted if it is impaired, and the thicker
    /// the more bytes it has carried.
    pub fn to_dot(&self) -> String {
        let ranked = self.topology.cables.len() <= MAX_RANKED_CABLES;
        Graph {
            snapshot: self,
            levels: levels(&self.topology).filter(|_| ranked),
        }
        .to_string()
    }
}

/// A snapshot that displays in the DOT language.
struct Graph<'a> {
    /// The snapshot.
    snapshot: &'a Snapshot,
    /// The level of each node, if the fabric is a tree or a fat tree that is drawn in ranks.
    levels: Option<Vec<usize>>,
}

impl Display for Graph<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Topology { nodes, cables } = &self.snapshot.topology;
        let size = nodes.len().max(cables.len());
        let layout = match self.levels {
            Some(_) => "layout=dot, splines=line, ranksep=1.1, nodesep=0.15",
            None if size <= MAX_CURVED_SIZE => "layout=neato, overlap=scale, splines=true",
            None if size <= MAX_NEATO_SIZE => "layout=neato, overlap=scale",
            // Removing overlaps takes a library that some builds of Graphviz lack.
            None => "layout=sfdp, overlap=true, K=2",
        };
        write!(f, "graph fabric {{\n  graph [{layout}];\n{DEFAULTS}")?;
        self.write_nodes(f)?;
        self.write_links(f)?;
        writeln!(f, "}}")
    }
}

impl Graph<'_> {
    /// Writes the nodes, and puts those of each level in one rank.
    fn write_nodes(&self, f: &mut Formatter) -> fmt::Result {
        let nics: HashMap<_, _> = self.snapshot.nics.iter().zip(0usize..).collect();
        let powered_off: HashSet<_> = self.snapshot.powered_off.iter().collect();
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for (index, node) in self.snapshot.topology.nodes.iter().enumerate() {
            let (look, note) = match (node.kind, nics.get(&index)) {
                _ if powered_off.contains(&index) => (POWERED_OFF, "\\nno power".into()),
                (_, Some(nic)) => (NIC, format!("\\nNIC {nic}")),
                (NodeKind::Switch, _) => (SWITCH, String::new()),
                (NodeKind::Adapter, _) => (ADAPTER, String::new()),
                (NodeKind::Router, _) => (ROUTER, String::new()),
            };
            let blank = node.description.trim().is_empty();
            let text = escape(if blank { &node.id } else { &node.description });
            writeln!(
                f,
                "  {} [label=\"{text}{note}\", {look}];",
                self.name(index)
            )?;
            if let Some(levels) = &self.levels {
                ranks
                    .entry(levels[index])
                    .or_default()
                    .push(self.name(index));
            }
        }
        for names in ranks.values() {
            writeln!(f, "  {{ rank=same; {} }}", names.join("; "))?;
        }
        Ok(())
    }

    /// Writes an edge for each cable.
    fn write_links(&self, f: &mut Formatter) -> fmt::Result {
        let busiest = self.snapshot.cables.iter().map(|state| state.bytes).max();
        let busiest = busiest.unwrap_or(0).max(1) as f64;
        for (cable, state) in self.snapshot.links() {
            // `dot` puts an edge's first node above its second.
            let [mut upper, mut lower] = cable.ends;
            if self
                .levels
                .as_ref()
                .is_some_and(|levels| levels[upper.node] < levels[lower.node])
            {
                (upper, lower) = (lower, upper);
            }
            let (look, condition) = match (cable.plugged, state.up) {
                (false, _) => (Some(DOWN), Some("unplugged")),
                (true, false) => (Some(DOWN), Some("down")),
                _ if !state.impairments.is_empty() => (Some(IMPAIRED), None),
                _ => ((state.bytes > 0).then_some(BUSY), None),
            };
            let impairments = state.impairments.iter().map(String::as_str);
            let notes: Vec<_> = condition
                .into_iter()
                .chain(impairments)
                .map(escape)
                .collect();

            write!(
                f,
                "  {} -- {} [",
                self.name(upper.node),
                self.name(lower.node)
            )?;
            let thinnest = if look == Some(IMPAIRED) { 2.0 } else { 1.0 };
            let width = f64::max(thinnest, 1.0 + 4.0 * state.bytes as f64 / busiest);
            write!(f, "penwidth={width:.2}")?;
            write!(
                f,
                ", tooltip=\"port {} to port {}, {} {}, {} bytes\"",
                upper.port, lower.port, cable.width, cable.speed, state.bytes
            )?;
            if self
                .levels
                .as_ref()
                .is_some_and(|levels| levels[lower.node] == 0)
            {
                // This keeps a switch above its adapters.
                write!(f, ", weight=100")?;
            }
            if let Some(look) = look {
                write!(f, ", {look}")?;
            }
            if !notes.is_empty() {
                // Unlike a label, an external label does not move the nodes.
                write!(f, ", xlabel=\"{}\"", notes.join("\\n"))?;
            }
            writeln!(f, "];")?;
        }
        Ok(())
    }

    /// Returns a node's name in the graph.
    fn name(&self, index: usize) -> String {
        format!("\"{:#018x}\"", self.snapshot.topology.nodes[index].guid)
    }
}

/// Returns each node's distance from the nearest adapter or router, or nothing if that does not
/// divide the switches into levels with cables only between them.
fn levels(topology: &Topology) -> Option<Vec<usize>> {
    let count = topology.nodes.len();
    let mut neighbours = vec![Vec::new(); count];
    for cable in &topology.cables {
        let [a, b] = cable.ends.map(|end| end.node);
        if a != b {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
    }
    let is_switch = |node: usize| topology.nodes[node].kind == NodeKind::Switch;
    let mut levels: Vec<_> = (0..count)
        .map(|node| (!is_switch(node)).then_some(0))
        .collect();
    let mut queue: VecDeque<_> = (0..count)
        .filter(|&node| !is_switch(node))
        .map(|node| (node, 0))
        .collect();
    while let Some((node, level)) = queue.pop_front() {
        for &next in &neighbours[node] {
            match levels[next] {
                None => {
                    levels[next] = Some(level + 1);
                    queue.push_back((next, level + 1));
                }
                Some(other) if other == level && level > 0 => return None,
                Some(_) => {}
            }
        }
    }
    levels.into_iter().collect()
}

/// Returns the contents of a quoted label that shows `text` as it is. Characters that XML forbids
/// or that have no glyph become spaces.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
        .replace(
            |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
            " ",
        )
}
