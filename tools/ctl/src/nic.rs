// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Finds CXI NICs in sysfs by their PCI id, whatever they are called, and reads their attributes.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context as _, Result};

use crate::abi;
use crate::uverbs::Context;

/// A NIC that the driver has registered.
#[derive(Clone, Debug)]
pub struct Nic {
    /// The RDMA device's name.
    pub name: String,
    /// Its PCI address.
    pub pci: String,
    /// Its uverbs device node.
    pub node: PathBuf,
    dir: PathBuf,
}

impl Nic {
    /// Returns the NICs that `names` select, in that order, or all of them if there is no name.
    pub fn select(sysfs: &Path, names: &[String]) -> Result<Vec<Self>> {
        let all = Self::find_all(sysfs)?;
        ensure!(
            !all.is_empty(),
            "no CXI NIC found: are the cxiverbs and ib_uverbs modules loaded?"
        );
        if names.is_empty() {
            return Ok(all);
        }

        let mut selected = Vec::<Self>::new();
        for name in names.iter().map(|name| name.trim()) {
            let Some(nic) = all.iter().find(|nic| nic.answers_to(name)) else {
                let known: Vec<_> = all.iter().map(|nic| nic.name.as_str()).collect();
                bail!(
                    "no CXI NIC is called '{name}'; this machine has {}",
                    known.join(", ")
                );
            };
            if selected.iter().all(|other| other.name != nic.name) {
                selected.push(nic.clone());
            }
        }
        Ok(selected)
    }

    fn find_all(sysfs: &Path) -> Result<Vec<Self>> {
        let mut nics = Vec::new();
        for uverbs in entries(&sysfs.join("class/infiniband_verbs"))? {
            let has_id = |file: &str, id: u32| {
                read(&uverbs.join("device").join(file))
                    .is_ok_and(|text| text == format!("{id:#06x}"))
            };
            if !has_id("vendor", abi::CXI_PCI_VENDOR) || !has_id("device", abi::CXI_PCI_DEVICE) {
                continue;
            }
            let name = read(&uverbs.join("ibdev"))?;
            let (theirs, ours) = (
                read(&uverbs.join("abi_version"))?,
                abi::CXIVERBS_ABI_VERSION,
            );
            ensure!(
                theirs == ours.to_string(),
                "{name}: the driver's ABI is version {theirs}, and cxictl's is version {ours}"
            );
            nics.push(Self {
                pci: file_name(&fs::read_link(uverbs.join("device"))?),
                node: Path::new("/dev/infiniband").join(file_name(&uverbs)),
                dir: sysfs.join("class/infiniband").join(&name),
                name,
            });
        }
        nics.sort_by_key(|nic| (nic.name.len(), nic.name.clone()));
        Ok(nics)
    }

    fn answers_to(&self, name: &str) -> bool {
        let address = name.to_ascii_lowercase();
        name == self.name
            || name == self.slingshot_name()
            || address == self.pci
            || self.pci.strip_prefix("0000:") == Some(&address)
    }

    /// Returns its name in `SLINGSHOT_DEVICES`, where `cxi_0` is `cxi0`.
    pub fn slingshot_name(&self) -> String {
        match self.name.strip_prefix("cxi_") {
            Some(number) if number.parse::<u32>().is_ok() => format!("cxi{number}"),
            _ => self.name.clone(),
        }
    }

    /// Opens a context on it.
    pub fn open(&self) -> Result<Context> {
        Context::open(&self.node).with_context(|| {
            format!(
                "{}: cannot open a context on {}",
                self.name,
                self.node.display()
            )
        })
    }

    /// Reads one of the RDMA device's sysfs attributes.
    pub fn attribute(&self, name: &str) -> Result<String> {
        read(&self.dir.join(name))
    }

    /// Reads its counters, in the order of their names.
    pub fn counters(&self) -> Result<Vec<(String, u64)>> {
        let mut files = entries(&self.dir.join("ports/1/hw_counters"))?;
        // The RDMA core keeps a setting of its own among the counters.
        files.retain(|file| !file.ends_with("lifespan"));
        ensure!(!files.is_empty(), "{}: sysfs shows no counters", self.name);
        files.sort();
        files
            .iter()
            .map(|file| Ok((file_name(file), read(file)?.parse()?)))
            .collect()
    }
}

/// Lists a directory. One that does not exist is empty.
fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot list {}", dir.display())),
    }
}

fn read(file: &Path) -> Result<String> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim().to_owned())
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sysfs with three CXI NICs, one of them renamed, and another vendor's NIC called `cxi_1`.
    struct Sysfs(PathBuf);

    impl Sysfs {
        fn new(test: &str) -> Self {
            let root = std::env::temp_dir().join(format!("cxictl-{}-{test}", std::process::id()));
            for (n, name, pci, vendor) in [
                (0, "cxi_10", "0000:00:0a.0", "0x1af4"),
                (1, "cxi_1", "0000:00:05.0", "0x17db"),
                (2, "cxi_2", "0000:00:06.0", "0x1af4"),
                (3, "ibp0s17", "0001:00:11.0", "0x1af4"),
            ] {
                let function = root.join(pci);
                let uverbs = root.join(format!("class/infiniband_verbs/uverbs{n}"));
                fs::create_dir_all(&function).unwrap();
                fs::create_dir_all(&uverbs).unwrap();
                fs::write(function.join("vendor"), format!("{vendor}\n")).unwrap();
                fs::write(function.join("device"), "0x10fc\n").unwrap();
                fs::write(uverbs.join("ibdev"), format!("{name}\n")).unwrap();
                fs::write(uverbs.join("abi_version"), "1\n").unwrap();
                std::os::unix::fs::symlink(function, uverbs.join("device")).unwrap();
            }
            Self(root)
        }

        /// Returns the names of the selected NICs, or the error.
        fn select(&self, names: &[&str]) -> String {
            let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
            match Nic::select(&self.0, &names) {
                Ok(nics) => nics
                    .iter()
                    .map(Nic::slingshot_name)
                    .collect::<Vec<_>>()
                    .join(" "),
                Err(error) => error.to_string(),
            }
        }
    }

    impl Drop for Sysfs {
        fn drop(&mut self) {
            fs::remove_dir_all(&self.0).unwrap();
        }
    }

    #[test]
    fn nics_are_found_by_pci_id() {
        let sysfs = Sysfs::new("id");
        assert_eq!(sysfs.select(&[]), "cxi2 cxi10 ibp0s17");
        assert_eq!(
            sysfs.select(&["cxi_1"]),
            "no CXI NIC is called 'cxi_1'; this machine has cxi_2, cxi_10, ibp0s17"
        );
    }

    #[test]
    fn a_nic_has_several_names() {
        let sysfs = Sysfs::new("names");
        assert_eq!(
            sysfs.select(&["cxi_10", " cxi10", "00:0A.0", "0000:00:0a.0"]),
            "cxi10"
        );
        assert_eq!(sysfs.select(&["ibp0s17", "cxi2"]), "ibp0s17 cxi2");
    }

    #[test]
    fn another_abi_is_refused() {
        let sysfs = Sysfs::new("abi");
        fs::write(
            sysfs.0.join("class/infiniband_verbs/uverbs2/abi_version"),
            "2\n",
        )
        .unwrap();
        assert_eq!(
            sysfs.select(&[]),
            "cxi_2: the driver's ABI is version 2, and cxictl's is version 1"
        );
    }
}
