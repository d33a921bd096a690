// SPDX-License-Identifier: GPL-2.0

//! The debugfs files that list a device's PTEs and queues, one to a line.

use kernel::{
    debugfs::{Dir, File},
    fmt,
    prelude::*,
    sync::Arc,
};

use super::index::{HwObject, ObjectInfo};
use super::Nic;
use crate::proto::admin::PteQuery;

impl ObjectInfo {
    /// Writes the object's line of its debugfs file. For a PTE, asks the device for its state.
    fn show(self, nic: &Nic, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pte(pte, group, vni) => {
                let Ok(now) = nic.submit(&PteQuery { pte: pte.pte }) else {
                    return Ok(());
                };
                write!(f, "pte {} group {group} domain {} ", pte.pte, pte.domain)?;
                write!(f, "vni {vni} endpoint {} ", pte.endpoint)?;
                write!(f, "transport {:?} state {:?} ", pte.transport, now.state)?;
                write!(f, "eq {} shared {} ", pte.eq, pte.shared)?;
                write!(f, "reserved {} receives {} ", pte.receives, now.receives)?;
                writeln!(f, "regions {}", now.regions)
            }
            Self::Cmdq(queue) => {
                write!(f, "cmdq {} kind {:?} ", queue.cmdq, queue.kind)?;
                writeln!(f, "pte {} eq {}", queue.pte, queue.eq)
            }
            Self::Eq(queue) => {
                let (eq, group, vector) = (queue.eq, queue.group, queue.vector);
                writeln!(f, "eq {eq} group {group} vector {vector}")
            }
        }
    }
}

/// The data behind one debugfs file, which lists a NIC's objects of one type.
struct ObjectList(Arc<Nic>, HwObject);

impl ObjectList {
    /// Writes the file's contents: a line for each object.
    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(nic, kind) = self;
        nic.records(*kind)
            .try_for_each(|record| record.show(nic, f))
    }
}

/// A NIC's debugfs files. Dropping this removes them.
pub(crate) struct DebugFiles {
    _files: [Pin<KBox<File<ObjectList>>>; 3],
}

impl DebugFiles {
    /// Creates the files `ptes`, `command_queues` and `event_queues` in `dir`.
    pub(crate) fn new(dir: &Dir, nic: &Arc<Nic>) -> Result<Self> {
        let file = |name, kind| {
            let file =
                dir.read_callback_file(name, ObjectList(nic.clone(), kind), &ObjectList::show);
            KBox::pin_init(file, GFP_KERNEL)
        };
        Ok(Self {
            _files: [
                file(c"ptes", HwObject::Pte)?,
                file(c"command_queues", HwObject::Cmdq)?,
                file(c"event_queues", HwObject::Eq)?,
            ],
        })
    }
}
