// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Fat trees of two or three levels.
//!
//! In a pod, every leaf is cabled to every spine. A tree of two levels is one pod. In a tree of
//! three, the cores are divided evenly among the spines of a pod, in the same way for every pod.

use super::builder::{Builder, Plan};
use super::parameters::{Key, Parameters, HOSTS, LINKS};
use super::Shape;
use crate::topology::Topology;

/// The leaves in each pod.
const LEAVES: Key = Key(&["leaves", "leafs", "leaf"]);
/// The spines in each pod.
const SPINES: Key = Key(&["spines", "spine"]);
/// The pods.
const PODS: Key = Key(&["pods", "pod"]);
/// The cores in all.
const CORES: Key = Key(&["cores", "core"]);
/// The ports of every switch, from which all other counts follow.
const RADIX: Key = Key(&["k", "radix"]);
/// The levels of switches.
const LEVELS: Key = Key(&["levels", "tiers"]);

/// The shape.
pub const FAT_TREE: Shape = Shape {
    name: "fattree",
    example: "fat-tree:leaves=4,spines=2,hosts=4",
    keys: &[LEAVES, SPINES, HOSTS, LINKS, PODS, CORES, RADIX, LEVELS],
    positional: &[LEAVES, SPINES, HOSTS],
    build,
};

/// A fat tree's counts.
struct Tree {
    /// The pods.
    pods: usize,
    /// The leaves in each pod.
    leaves: usize,
    /// The spines in each pod.
    spines: usize,
    /// The cores that each spine is cabled to, or zero in a tree of two levels.
    cores_per_spine: usize,
    /// The hosts on each leaf.
    hosts: usize,
    /// The cables between two switches that have any.
    links: usize,
}

impl Tree {
    /// Returns the k-ary fat tree, in which every switch has `k` ports.
    fn with_radix(k: usize, parameters: &Parameters) -> Result<Self, String> {
        let counts = [LEAVES, SPINES, HOSTS, LINKS, PODS, CORES];
        if let Some(key) = counts
            .into_iter()
            .find(|&key| parameters.get(key).is_some())
        {
            return Err(parameters.refuse(format!(
                "k determines {}, so give only one of them",
                key.name()
            )));
        }
        if k % 2 != 0 {
            return Err(parameters.refuse("k must be even"));
        }
        let half = k / 2;
        let (pods, leaves, cores_per_spine) = match parameters.get(LEVELS) {
            Some(2) => (1, k, 0),
            _ => (k, half, half),
        };
        Ok(Self {
            pods,
            leaves,
            spines: half,
            cores_per_spine,
            hosts: half,
            links: 1,
        })
    }

    /// Returns the tree whose counts are given one by one.
    fn with_counts(parameters: &Parameters) -> Result<Self, String> {
        let spines = parameters.get(SPINES).unwrap_or(2);
        let (pods, cores) = match (
            parameters.get(LEVELS),
            parameters.get(PODS),
            parameters.get(CORES),
        ) {
            (None | Some(2), None, None) => (1, 0),
            (Some(2), ..) => return Err(parameters.refuse("pods and cores need levels=3")),
            (None, None, Some(_)) => return Err(parameters.refuse("cores needs pods")),
            (_, pods, cores) => (pods.unwrap_or(2), cores.unwrap_or(spines)),
        };
        if cores % spines != 0 {
            return Err(parameters.refuse(format!(
                "cores ({cores}) must be a multiple of spines ({spines})"
            )));
        }
        Ok(Self {
            pods,
            leaves: parameters.get(LEAVES).unwrap_or(4),
            spines,
            cores_per_spine: cores / spines,
            hosts: parameters.get(HOSTS).unwrap_or(4),
            links: parameters.get(LINKS).unwrap_or(1),
        })
    }
}

/// Builds a fat tree. Its switches are the leaves, then the spines, then the cores.
fn build(parameters: &Parameters) -> Result<Topology, String> {
    if !matches!(parameters.get(LEVELS), None | Some(2 | 3)) {
        return Err(parameters.refuse("levels must be 2 or 3"));
    }
    let Tree {
        pods,
        leaves,
        spines,
        cores_per_spine,
        hosts,
        links,
    } = match parameters.get(RADIX) {
        Some(k) => Tree::with_radix(k, parameters)?,
        None => Tree::with_counts(parameters)?,
    };
    let first_spine = pods * leaves;
    let first_core = first_spine + pods * spines;
    let spine_ports = (leaves + cores_per_spine) * links;
    let plan = Plan {
        switches: first_core + spines * cores_per_spine,
        edge_switches: first_spine,
        hosts,
        radix: (hosts + spines * links).max(spine_ports).max(pods * links),
        cables: pods * spines * spine_ports,
    };
    let mut builder = Builder::new(plan, parameters, |switch| match switch {
        _ if switch < first_spine => format!("leaf{switch}"),
        _ if switch < first_core => format!("spine{}", switch - first_spine),
        _ => format!("core{}", switch - first_core),
    })?;
    for pod in 0..pods {
        for position in 0..spines {
            let spine = first_spine + pod * spines + position;
            for leaf in 0..leaves {
                builder.connect(pod * leaves + leaf, spine, links);
            }
            for core in 0..cores_per_spine {
                builder.connect(spine, first_core + position * cores_per_spine + core, links);
            }
        }
    }
    Ok(builder.finish())
}
