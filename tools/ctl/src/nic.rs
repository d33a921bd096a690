// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Finds CXI NICs in sysfs by their PCI id, whatever they are called, and reads their attributes.
//!
//! A NIC goes by the name of its RDMA device, by its PCI address, and by the `cxiN` that workload
//! managers write. The provider follows the same rules.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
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
    /// Its name in `SLINGSHOT_DEVICES`: `cxiN` or, if it has no such name, its PCI address.
    pub slingshot_name: String,
    dir: PathBuf,
    /// Its place among the CXI functions on the bus, whether or not they have a driver.
    position: usize,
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
            let Some(nic) = Self::find(&all, name) else {
                let known: Vec<_> = all.iter().map(|nic| nic.name.as_str()).collect();
                bail!(
                    "no CXI NIC is called '{name}'; this machine has {}",
                    known.join(", ")
                );
            };
            if selected.iter().all(|other| other.pci != nic.pci) {
                selected.push(nic.clone());
            }
        }
        Ok(selected)
    }

    /// Returns every CXI NIC that has a uverbs device, in the order of their numbers. Fails if the
    /// driver's ABI version is not cxictl's.
    fn find_all(sysfs: &Path) -> Result<Vec<Self>> {
        let mut functions = entries(&sysfs.join("bus/pci/devices"))?;
        functions.retain(|function| is_cxi(function));
        let mut nics = Vec::new();
        for uverbs in entries(&sysfs.join("class/infiniband_verbs"))? {
            if !is_cxi(&uverbs.join("device")) {
                continue;
            }
            // A name can have any bytes, blanks at its ends included.
            let line = read_bytes(&uverbs.join("ibdev"))?;
            let raw_name = OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line));
            let name = raw_name.to_string_lossy().into_owned();
            let (theirs, ours) = (
                read(&uverbs.join("abi_version"))?,
                abi::CXIVERBS_ABI_VERSION,
            );
            ensure!(
                theirs == ours.to_string(),
                "{name}: the driver's ABI is version {theirs}, and cxictl's is version {ours}"
            );
            let pci = file_name(&fs::read_link(uverbs.join("device"))?);
            nics.push(Self {
                node: Path::new("/dev/infiniband").join(file_name(&uverbs)),
                dir: sysfs.join("class/infiniband").join(raw_name),
                position: functions.iter().filter(|f| file_name(f) < pci).count(),
                slingshot_name: pci.clone(),
                pci,
                name,
            });
        }
        nics.sort_by_key(|nic| (nic_number(&nic.name).unwrap_or(nic.position), nic.position));
        for index in 0..nics.len() {
            let nic = &nics[index];
            let name = format!("cxi{}", nic_number(&nic.name).unwrap_or(nic.position));
            if Self::find(&nics, &name).is_some_and(|found| found.pci == nic.pci) {
                nics[index].slingshot_name = name;
            }
        }
        Ok(nics)
    }

    /// Returns the NIC that a name refers to.
    ///
    /// NIC N is the one that the kernel calls `cxi_N`. Once udev or an administrator has renamed
    /// it, it is the one at that position on the bus.
    fn find<'a>(all: &'a [Self], name: &str) -> Option<&'a Self> {
        let (address, index) = (name.to_ascii_lowercase(), nic_number(name));
        let rules: [&dyn Fn(&Self) -> bool; 5] = [
            &|nic| nic.pci == address || nic.pci.strip_prefix("0000:") == Some(&address),
            &|nic| nic.name == name,
            &|nic| nic.name.eq_ignore_ascii_case(name),
            &|nic| index.is_some_and(|index| nic.name == format!("cxi_{index}")),
            &|nic| index == Some(nic.position) && nic_number(&nic.name).is_none(),
        ];
        rules
            .iter()
            .find_map(|rule| all.iter().find(|nic| rule(nic)))
    }

    /// Opens a uverbs context on the NIC.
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

/// Returns the number in a name like `cxi0` or `cxi_0`.
fn nic_number(name: &str) -> Option<usize> {
    let name = name.to_ascii_lowercase();
    let digits = name.strip_prefix("cxi_").or(name.strip_prefix("cxi"))?;
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// Whether the PCI function with this directory is a CXI NIC.
fn is_cxi(function: &Path) -> bool {
    let has_id = |file: &str, id: u32| {
        read(&function.join(file)).is_ok_and(|text| text == format!("{id:#06x}"))
    };
    has_id("vendor", abi::CXI_PCI_VENDOR) && has_id("device", abi::CXI_PCI_DEVICE)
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

/// Reads a file, naming it in any error.
fn read_bytes(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

/// Reads a sysfs attribute as text, without the white space around it.
fn read(file: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(file)?)
        .trim()
        .to_owned())
}

/// Returns the last component of a path.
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
                let function = root.join("bus/pci/devices").join(pci);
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

        /// Gives the RDMA device behind `uverbsN` another name.
        fn rename(&self, uverbs: u32, name: &[u8]) {
            let file = format!("class/infiniband_verbs/uverbs{uverbs}/ibdev");
            fs::write(self.0.join(file), [name, b"\n"].concat()).unwrap();
        }

        /// Returns the names of the selected NICs, or the error.
        fn select(&self, names: &[&str]) -> String {
            let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
            match Nic::select(&self.0, &names) {
                Ok(nics) => nics
                    .iter()
                    .map(|nic| nic.slingshot_name.as_str())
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
        assert_eq!(sysfs.select(&[]), "cxi2 0001:00:11.0 cxi10");
        assert_eq!(
            sysfs.select(&["cxi_1"]),
            "no CXI NIC is called 'cxi_1'; this machine has cxi_2, ibp0s17, cxi_10"
        );
    }

    #[test]
    fn a_nic_has_several_names() {
        let sysfs = Sysfs::new("names");
        assert_eq!(
            sysfs.select(&["cxi_10", " CXI10\r", "00:0A.0", "0000:00:0a.0"]),
            "cxi10"
        );
        assert_eq!(sysfs.select(&["ibp0s17", "cxi2"]), "0001:00:11.0 cxi2");
    }

    #[test]
    fn a_renamed_nic_is_numbered_by_its_place_on_the_bus() {
        let sysfs = Sysfs::new("renamed");
        sysfs.rename(2, b"z: a+b ");
        sysfs.rename(0, b"r\xe9seau");
        assert_eq!(sysfs.select(&[]), "cxi0 cxi1 cxi2");
        assert_eq!(
            sysfs.select(&["IBP0S17", "cxi_1", "00:06.0"]),
            "cxi2 cxi1 cxi0"
        );
        let first = &Nic::select(&sysfs.0, &[]).unwrap()[0];
        assert!(first.dir.ends_with("z: a+b "));

        // The other NICs keep their numbers while one has no driver.
        fs::remove_dir_all(sysfs.0.join("class/infiniband_verbs/uverbs2")).unwrap();
        assert_eq!(sysfs.select(&[]), "cxi1 cxi2");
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
