// SPDX-License-Identifier: GPL-2.0

//! Wait objects: files in sysfs that a process polls, to sleep until an event queue has news.

use kernel::{prelude::*, str::CString, sync::Arc};

use super::table::{Hold, Owned};
use super::{abi, client::Client};
use crate::os::sysfs::{Directory, File};
use crate::service::{Charge, Quota};

/// The most wait objects of one LNI.
const MAX_WAITS: u32 = 256;

/// What an LNI has once it has created a wait object.
pub(super) struct Waits {
    /// `clients/N/wait`, where N is the LNI's index.
    directory: Arc<Directory>,
    quota: Arc<Quota>,
}

impl Waits {
    /// Creates the directories of the LNI `index` in `clients`.
    fn new(clients: &Arc<Directory>, index: u32) -> Result<Self> {
        Ok(Self {
            directory: Directory::within(&numbered(clients, index)?, c"wait")?,
            quota: Quota::for_device(MAX_WAITS)?,
        })
    }
}

/// Creates a directory in `parent` whose name is `number`.
fn numbered(parent: &Arc<Directory>, number: u32) -> Result<Arc<Directory>> {
    Directory::within(parent, &CString::try_from_fmt(fmt!("{number}"))?)
}

/// A wait object.
pub(super) struct Wait {
    pub(super) file: Arc<File>,
    _charge: Charge,
    lni: Hold,
}

impl Owned for Wait {
    fn lni(&self) -> &Hold {
        &self.lni
    }
}

/// Creates a wait object, and responds with the two numbers in the path of its file.
pub(super) fn alloc(client: &Client, command: abi::Request) -> Result {
    client.create(
        command.header.response,
        |all| &mut all.waits,
        |objects| {
            let (handle, index) = (objects.waits.new_handle()?, command.handle);
            let (lni, device) = (objects.lnis.get_mut(index)?, &objects.device);
            lni.grant.check_valid()?;
            let waits = match &mut lni.waits {
                Some(waits) => waits,
                none => none.insert(Waits::new(&device.directory, index)?),
            };
            let charge = Charge::new(Some(&waits.quota), Some(&device.waits), 1)?;
            let directory = numbered(&waits.directory, handle)?;
            let file = File::new(&directory, c"intr", |f| Ok(f.write_char('\n')?))?;
            let wait = Wait {
                file: Arc::new(file, GFP_KERNEL_ACCOUNT)?,
                _charge: charge,
                lni: objects.lnis.hold(index)?.1,
            };
            Ok((handle, wait, [index, handle]))
        },
    )
}
