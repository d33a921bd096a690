// SPDX-License-Identifier: GPL-2.0

//! Registering a NIC as `/dev/cxiN`, and removing it while files are open.

use kernel::{device::Bound, pci, prelude::*, sync::Arc};

use super::client::Clients;
use super::pids::Pids;
use super::properties::{Identity, Properties};
use crate::hw;
use crate::os::{chardev, class::ClassDevice, netdev::LinkInterface, sysfs};
use crate::service::{Quota, Services};

/// The class of the nodes in `/dev`.
const USER_CLASS: &CStr = c"cxi_user";
/// The class through which HPE's tools find a NIC's PCI function by the name of its node.
const NIC_CLASS: &CStr = c"cxi";
/// The class of the devices that are the parents of the network interfaces.
const LINK_CLASS: &CStr = c"cxi_link";
/// The most wait objects of a NIC. The memory of their files is charged to no control group.
const MAX_WAITS: u32 = 8192;

pub(crate) use chardev::Registration as ModuleRegistration;

/// Registers the major number and the classes, which all NICs share.
pub(crate) fn register_module() -> Result<ModuleRegistration> {
    ModuleRegistration::new(c"cxi", &[USER_CLASS, NIC_CLASS, LINK_CLASS])
}

/// What the clients of one [`hw::Nic`] share. Recovery registers a new one.
pub(super) struct Device {
    pub(super) nic: Arc<hw::Nic>,
    pub(super) identity: Identity,
    pub(super) services: Arc<Services>,
    pub(super) pids: Arc<Pids>,
    pub(super) waits: Arc<Quota>,
    /// The directory `clients` of the node's device.
    pub(super) directory: Arc<sysfs::Directory>,
}

/// Keeps a NIC's node, its files in sysfs and its network interface.
///
/// The fields are in the order of teardown, which waits for no process.
pub(crate) struct Registration {
    clients: Arc<Clients>,
    device: Arc<Device>,
    _nic_device: ClassDevice,
    _node: chardev::Node,
    interface: LinkInterface,
    _link_device: ClassDevice,
    _properties: Properties,
}

impl Registration {
    /// Registers `nic` under the lowest free number, unless it is too old to have Portals objects.
    pub(crate) fn new(
        pdev: &pci::Device<Bound>,
        nic: &Arc<hw::Nic>,
        services: &Arc<Services>,
    ) -> Result<Option<Self>> {
        if !nic.has_portals() {
            return Ok(None);
        }
        let (parent, identity) = (pdev.as_ref(), Identity::new(pdev));
        let properties = Properties::new(parent, nic, identity)?;

        // libfabric takes the interface whose parent has the PCI function's name. That is not the
        // function itself, because verbs software expects to find only IPoIB's interfaces there.
        let link_device = ClassDevice::new(&chardev::class(LINK_CLASS)?, parent, parent.name())?;
        let link = identity.link(nic)?;
        let interface = LinkInterface::new(link_device.as_ref(), c"hsn%d", &link)?;

        let clients = Clients::new()?;
        let node = chardev::Node::new(parent, KBox::new(clients.clone(), GFP_KERNEL)?)?;
        let nic_device =
            ClassDevice::new(&chardev::class(NIC_CLASS)?, parent, node.as_ref().name())?;
        let device = Device {
            nic: nic.clone(),
            identity,
            services: services.clone(),
            pids: Pids::new()?,
            waits: Quota::for_device(MAX_WAITS)?,
            directory: sysfs::Directory::in_device(node.as_ref(), c"clients")?,
        };
        let device = Arc::new(device, GFP_KERNEL)?;
        clients.start(device.clone());
        Ok(Some(Self {
            clients,
            device,
            _nic_device: nic_device,
            _node: node,
            interface,
            _link_device: link_device,
            _properties: properties,
        }))
    }

    /// Brings the network interface up to date, if the port has changed.
    pub(crate) fn refresh(&self) {
        let Device { nic, identity, .. } = &*self.device;
        if let Some(Ok(link)) = nic.take_port_change().then(|| identity.link(nic)) {
            self.interface.show(&link);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.clients.stop();
    }
}
