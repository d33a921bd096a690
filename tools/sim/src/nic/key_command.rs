// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The transmit commands that change what a key reaches: BIND, REGISTER and INVALIDATE.

use super::md::{MappedRange, Md};
use super::{CompletionError, Initiator, Nic};
use crate::proto::admin::MdKind;
use crate::proto::code::{Command, ReturnCode, Status};
use crate::proto::command::KeyCommand;
use crate::proto::key::{lkey, Key};
use crate::proto::memory::{Access, Table};

/// Fails with a memory window bind error unless `condition` holds.
fn check(condition: bool, code: ReturnCode, why: &'static str) -> Result<(), CompletionError> {
    if condition {
        Ok(())
    } else {
        Err(failure(code, why))
    }
}

/// Returns a memory window bind error, the status of every failed BIND, REGISTER or INVALIDATE.
fn failure(code: ReturnCode, why: &'static str) -> CompletionError {
    CompletionError {
        status: Status::Bind,
        code,
        why,
    }
}

const NO_SUCH_KEY: CompletionError = CompletionError {
    status: Status::Bind,
    code: ReturnCode::EntryNotFound,
    why: "no MD of the domain has the key",
};

impl Nic {
    /// Executes a window's BIND, a fast-registration MD's REGISTER, or an INVALIDATE of either.
    pub(crate) fn run_key_command(
        &mut self,
        initiator: &Initiator,
        command: &KeyCommand,
    ) -> Result<(), CompletionError> {
        let key = Key::from_match_bits(command.match_bits).ok_or(NO_SUCH_KEY)?;
        if command.command == Command::Invalidate {
            let index = self.find_invalidable(initiator.domain, key.get(), None)?;
            self.invalidate_md(index);
            return Ok(());
        }
        let (index, md) = self
            .key_owner(initiator.domain, key.get()..=key.get())
            .ok_or(NO_SUCH_KEY)?;
        let bound_pte = (md.kind == MdKind::Window2).then_some(initiator.serial);
        let (range, parent) = match command.command {
            Command::Bind => self.window_range(md, command)?.unzip(),
            _ => (Some(fast_reg_range(md, command)?), None),
        };
        self.invalidate_md(index);
        self.mds.update(index, |md| {
            (md.key, md.lkey) = (key, lkey(index, key.get() as u8));
            (md.range, md.parent, md.bound_pte) = (range, parent, bound_pte);
        });
        if let Some(parent) = parent {
            self.mds.update(parent, |parent| parent.windows += 1);
        }
        Ok(())
    }

    /// Checks a BIND. Returns the memory that the window will cover and the index of its region, or
    /// `None` if the command unbinds it.
    fn window_range(
        &self,
        window: &Md,
        command: &KeyCommand,
    ) -> Result<Option<(MappedRange, u32)>, CompletionError> {
        match window.kind {
            MdKind::Window1 if command.length == 0 => return Ok(None),
            MdKind::Window1 => {}
            MdKind::Window2 => {
                check(
                    window.range.is_none(),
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
            MappedRange {
                span,
                base: command.base,
                access: command.access,
            },
            parent,
        )))
    }

    /// Returns the index of the MD with remote key `key`, if it may be invalidated. For a peer's
    /// Send with Invalidate, `via_pte` is the serial number of the receiving PTE.
    pub(super) fn find_invalidable(
        &self,
        domain: u16,
        key: u64,
        via_pte: Option<u64>,
    ) -> Result<u32, CompletionError> {
        let (index, md) = self.key_owner(domain, key..=key).ok_or(NO_SUCH_KEY)?;
        let kind = matches!(md.kind, MdKind::Window2 | MdKind::FastReg);
        check(
            kind,
            ReturnCode::OpViolation,
            "this kind of key cannot be invalidated",
        )?;
        // Kernel consumers invalidate an MD whose state they do not know.
        let unused = md.range.is_none() && md.kind == MdKind::FastReg;
        check(
            unused || md.key.get() == key,
            ReturnCode::EntryNotFound,
            "the key is out of date",
        )?;
        let reachable = via_pte.is_none() || md.kind == MdKind::FastReg || md.bound_pte == via_pte;
        check(
            reachable,
            ReturnCode::PermViolation,
            "the window is not bound to this PTE",
        )?;
        Ok(index)
    }
}

/// Checks a REGISTER, and returns the memory that the fast-registration MD will cover.
fn fast_reg_range(md: &Md, command: &KeyCommand) -> Result<MappedRange, CompletionError> {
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
        ..Table::default()
    };
    MappedRange::new(table, command.base, command.length, command.access).ok_or(failure(
        ReturnCode::CmdInvalidArg,
        "the page table does not cover the range",
    ))
}
