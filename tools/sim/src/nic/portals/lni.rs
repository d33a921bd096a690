// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Logical network interfaces (LNIs): who owns what, in which VNIs, and with which memory.

use crate::memory::Span;
use crate::nic::admin::{require, AdminResult};
use crate::nic::md::MappedRange;
use crate::nic::Nic;
use crate::proto::admin::{AdminStatus, Empty, TrafficClass};
use crate::proto::code::ReturnCode;
use crate::proto::memory::{split_device_address, Access};
use crate::proto::portals::admin::{
    LniCreate, LniDestroy, LniRevoke, ProfileSet, TranslationCreate, TranslationDestroy,
};
use crate::proto::portals::LCIDS;

/// A communication profile.
#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    /// The VNI of its traffic.
    pub(super) vni: u16,
    /// The class of that.
    pub(super) class: TrafficClass,
}

/// An LNI.
#[derive(Default)]
pub(super) struct Lni {
    /// Its account.
    pub(super) account: u16,
    /// Its profiles, by LCID.
    pub(super) profiles: [Option<Profile>; LCIDS as usize],
    /// Whether it may no longer have profiles or addresses.
    pub(super) revoked: bool,
    /// The objects that it owns.
    pub(super) objects: u32,
    /// Its operations that have not completed.
    pub(super) outstanding: u32,
    /// The connections that it has opened.
    pub(super) connections: u32,
    /// Its command queues that take the commands of counting events, oldest first.
    pub(super) triggered_cmdqs: Vec<u16>,
}

impl Lni {
    /// Returns one of its profiles that has a VNI.
    pub(super) fn profile_in(&self, vni: u16) -> Option<Profile> {
        self.profiles.into_iter().flatten().find(|it| it.vni == vni)
    }
}

/// Memory that an LNI's commands can name.
pub(super) struct Translation {
    /// The LNI.
    lni: u16,
    /// The memory.
    range: MappedRange,
    /// Whether the device may read it.
    readable: bool,
    /// Whether the device may write it.
    writable: bool,
}

impl Nic {
    /// Executes `LniCreate`.
    pub(super) fn create_lni(&mut self, request: LniCreate) -> AdminResult {
        let lni = Lni {
            account: request.account,
            ..Lni::default()
        };
        self.portals.lnis.insert(request.lni, lni)?;
        Ok(Empty {})
    }

    /// Executes `LniDestroy`.
    pub(super) fn destroy_lni(&mut self, LniDestroy { lni }: LniDestroy) -> AdminResult {
        require(
            self.portals.lnis.lookup(lni)?.objects == 0,
            AdminStatus::Busy,
        )?;
        self.cancel_connections(lni, None);
        self.portals.lnis.remove(lni, |_| false)?;
        Ok(Empty {})
    }

    /// Executes `LniRevoke`.
    pub(super) fn revoke_lni(&mut self, LniRevoke { lni }: LniRevoke) -> AdminResult {
        let revoked = self.portals.lnis.lookup_mut(lni)?;
        (revoked.revoked, revoked.profiles) = (true, Default::default());
        self.cancel_connections(lni, None);
        let ptes = self.portals.ptes.iter().filter(|(_, pte)| pte.lni == lni);
        for pte in ptes.map(|(index, _)| index as u16).collect::<Vec<_>>() {
            self.disconnect_portal(pte);
        }
        Ok(Empty {})
    }

    /// Executes `ProfileSet`.
    pub(super) fn set_profile(&mut self, request: ProfileSet) -> AdminResult {
        let lni = self.portals.lnis.lookup_mut(request.lni)?;
        require(request.vni == 0 || !lni.revoked, AdminStatus::BadState)?;
        let new = (request.vni != 0).then_some(Profile {
            vni: request.vni,
            class: request.traffic_class,
        });
        let old = std::mem::replace(&mut lni.profiles[usize::from(request.lcid)], new);
        if let Some(old) = old.filter(|old| lni.profile_in(old.vni).is_none()) {
            self.cancel_connections(request.lni, Some(old.vni));
        }
        Ok(Empty {})
    }

    /// Executes `TranslationCreate`.
    pub(super) fn create_translation(&mut self, request: TranslationCreate) -> AdminResult {
        let lni = self.portals.lnis.lookup_mut(request.lni)?;
        let translation = Translation {
            lni: request.lni,
            range: MappedRange::new(request.table, 0, request.length, Access::NONE)
                .ok_or(AdminStatus::Invalid)?,
            readable: request.readable,
            writable: request.writable,
        };
        (self.portals.translations).insert(request.translation, translation)?;
        lni.objects += 1;
        Ok(Empty {})
    }

    /// Executes `TranslationDestroy`.
    pub(super) fn destroy_translation(&mut self, request: TranslationDestroy) -> AdminResult {
        let translation = (self.portals.translations).remove(request.translation, |_| false)?;
        self.disown(translation.lni)
    }

    /// Ends the destruction of one of an LNI's objects.
    pub(super) fn disown(&mut self, lni: u16) -> AdminResult {
        self.portals.lnis.lookup_mut(lni)?.objects -= 1;
        Ok(Empty {})
    }

    /// Returns an LNI's account.
    #[inline]
    pub(super) fn account_of(&self, lni: u16) -> u16 {
        self.portals.lnis.get(lni).map_or(0, |lni| lni.account)
    }

    /// Returns the memory at one of an LNI's I/O virtual addresses, to read it or to write it. No
    /// bytes need no address.
    #[inline]
    pub(super) fn translate(
        &self,
        lni: u16,
        addr: u64,
        len: u32,
        write: bool,
    ) -> Result<Span, ReturnCode> {
        if len == 0 {
            return Ok(Span::default());
        }
        let (index, offset) = split_device_address(addr);
        let translation = self.portals.translations.get(index);
        let (translation, span) = (translation.filter(|it| it.lni == lni))
            .and_then(|it| Some((it, it.range.at_offset(offset, len.into())?)))
            .ok_or(ReturnCode::NoTranslation)?;
        match (write, translation.readable, translation.writable) {
            (false, true, _) | (true, _, true) => Ok(span),
            _ => Err(ReturnCode::PagePermError),
        }
    }
}
