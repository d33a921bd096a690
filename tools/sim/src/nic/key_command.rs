// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The transmit commands that change what a key reaches: BIND, REGISTER and INVALIDATE.

use super::md::{Md, View};
use super::{Failure, Nic, Sender};
use crate::proto::admin::MdKind;
use crate::proto::code::{Command, ReturnCode, Status};
use crate::proto::command::KeyCommand;
use crate::proto::key::{lkey, Key};
use crate::proto::memory::{Access, Table};

fn check(condition: bool, code: ReturnCode, why: &'static str) -> Result<(), Failure> {
    if condition {
        Ok(())
    } else {
        Err(failure(code, why))
    }
}

fn failure(code: ReturnCode, why: &'static str) -> Failure {
    Failure {
        status: Status::Bind,
        code,
        why,
    }
}

const NO_SUCH_KEY: Failure = Failure {
    status: Status::Bind,
    code: ReturnCode::EntryNotFound,
    why: "no MD of the domain has the key",
};

impl Nic {
    pub(crate) fn run_key_command(
        &mut self,
        sender: &Sender,
        command: &KeyCommand,
    ) -> Result<(), Failure> {
        let key = Key::from_match_bits(command.match_bits).ok_or(NO_SUCH_KEY)?;
        if command.command == Command::Invalidate {
            let index = self.find_invalidable(sender.domain, key.get(), None)?;
            self.invalidate_md(index);
            return Ok(());
        }
        let (index, md) = self
            .key_owner(sender.domain, key.get()..=key.get())
            .ok_or(NO_SUCH_KEY)?;
        let binder = (md.kind == MdKind::Window2).then_some(sender.serial);
        let (view, parent) = match command.command {
            Command::Bind => self.bound_view(md, command)?.unzip(),
            _ => (Some(registered_view(md, command)?), None),
        };
        self.invalidate_md(index);
        self.mds.update(index, |md| {
            (md.key, md.lkey) = (key, lkey(index, key.get() as u8));
            (md.view, md.parent, md.binder) = (view, parent, binder);
        });
        if let Some(parent) = parent {
            self.mds.update(parent, |parent| parent.windows += 1);
        }
        Ok(())
    }

    /// Returns what a window will show and of which region, unless the command unbinds it.
    fn bound_view(
        &self,
        window: &Md,
        command: &KeyCommand,
    ) -> Result<Option<(View, u32)>, Failure> {
        match window.kind {
            MdKind::Window1 if command.length == 0 => return Ok(None),
            MdKind::Window1 => {}
            MdKind::Window2 => {
                check(
                    window.view.is_none(),
                    ReturnCode::ResourceBusy,
                    "the window is still bound",
                )?;
                check(
                    command.length > 0,
                    ReturnCode::CmdInvalidArg,
                    "a type 2 window cannot be empty",
                )?;
            }
            _ => {
                return Err(failure(
                    ReturnCode::OpViolation,
                    "the key is not a window's",
                ))
            }
        }
        let (parent, region) = self
            .region_by_lkey(window.domain, command.lkey)
            .ok_or(failure(
                ReturnCode::InvalidAc,
                "the lkey names no region of the domain",
            ))?;
        let needed = if command.access.writes() {
            Access::BIND | Access::LOCAL_WRITE
        } else {
            Access::BIND
        };
        check(
            region.access.contains(needed),
            ReturnCode::PagePermError,
            "the region does not allow this window",
        )?;
        let span = region
            .at_address(command.addr, command.length)
            .ok_or(failure(
                ReturnCode::AddrOutOfRange,
                "the window is not inside the region",
            ))?;
        Ok(Some((
            View {
                span,
                base: command.base,
                access: command.access,
            },
            parent,
        )))
    }

    /// Returns the MD that invalidating `key` affects. A peer does so through the PTE `through`.
    pub(super) fn find_invalidable(
        &self,
        domain: u16,
        key: u64,
        through: Option<u64>,
    ) -> Result<u32, Failure> {
        let (index, md) = self.key_owner(domain, key..=key).ok_or(NO_SUCH_KEY)?;
        let kind = matches!(md.kind, MdKind::Window2 | MdKind::FastReg);
        check(
            kind,
            ReturnCode::OpViolation,
            "this kind of key cannot be invalidated",
        )?;
        // Kernel consumers invalidate an MD whose state they do not know.
        let unused = md.view.is_none() && md.kind == MdKind::FastReg;
        check(
            unused || md.key.get() == key,
            ReturnCode::EntryNotFound,
            "the key is out of date",
        )?;
        let reachable = through.is_none() || md.kind == MdKind::FastReg || md.binder == through;
        check(
            reachable,
            ReturnCode::PermViolation,
            "the window is not bound to this PTE",
        )?;
        Ok(index)
    }
}

fn registered_view(md: &Md, command: &KeyCommand) -> Result<View, Failure> {
    check(
        md.kind == MdKind::FastReg,
        ReturnCode::OpViolation,
        "the key is not for fast registration",
    )?;
    let table = Table {
        root: command.addr,
        offset: command.offset,
        levels: 1,
        page_shift: command.page_shift,
        executable: false,
    };
    View::new(table, command.base, command.length, command.access).ok_or(failure(
        ReturnCode::CmdInvalidArg,
        "the page table does not cover the range",
    ))
}
