// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Matching a message with a receive, and ending that receive.

use super::{Header, Stop, Target, CATCH_UP};
use crate::memory::Span;
use crate::nic::list::Receive;
use crate::nic::{trace, Buffer, Claim, Failure, Nic};
use crate::proto::admin::{PteState, Transport};
use crate::proto::code::{HeaderKind, ReturnCode, Status};
use crate::proto::command::GRH_SIZE;
use crate::proto::counter::Counter;
use crate::proto::event::{DeviceBufferEvent, Event, TargetEvent};
use crate::proto::key::VNI_MASK;
use crate::proto::layout::Layout;
use crate::proto::memory::Access;
use crate::proto::notify::NotificationKind;

impl Target {
    /// Returns how many bytes of its receive a message takes up.
    fn delivered(&self, header: &Header) -> u32 {
        header.command.request_len + GRH_SIZE * u32::from(self.transport.is_datagram())
    }
}

fn place(receive: &Receive) -> Option<DeviceBufferEvent> {
    match receive.buffer {
        Buffer::Device { addr, .. } => Some(DeviceBufferEvent {
            remote_offset: 0,
            start: addr,
        }),
        _ => None,
    }
}

impl Nic {
    /// Returns the position of the receive that a new message takes. Adds to `passed` the number
    /// of receives that it looked at in vain.
    #[inline]
    pub(crate) fn match_receive(
        &mut self,
        target: &Target,
        header: &Header,
        passed: &mut usize,
    ) -> Option<usize> {
        // The key of a WRITE with immediate is its region's.
        let match_bits = if header.command.rdma {
            target.match_bits & VNI_MASK
        } else {
            target.match_bits
        };
        let mut find = |nic: &Self| {
            let holder = nic
                .ptes
                .get(target.holder)
                .filter(|holder| holder.state != PteState::Error)?;
            let position = holder.lists.match_receive(match_bits, header.slid);
            *passed += position.unwrap_or(holder.lists.receives.len());
            position
        };
        find(self).or_else(|| {
            // The list is searched again only if a command has been waiting to change it.
            self.take_in(target.holder, 1).then(|| {
                self.take_in(target.holder, CATCH_UP - 1);
                find(self)
            })?
        })
    }

    /// Counts a message that found no receive.
    pub(crate) fn not_ready(&mut self, target: &Target) -> Stop {
        trace!(
            self,
            "pte {}: match bits {:#x} match no receive",
            target.pte,
            target.match_bits
        );
        self.counters[Counter::RxNoReceive] += 1;
        Stop::NoReceive(
            self.ptes
                .get(target.pte)
                .map_or(0, |pte| pte.attributes.min_rnr_timer),
        )
    }

    /// Keeps a receive for the later pieces of a message.
    pub(crate) fn claim_receive(&mut self, target: &Target, position: usize) -> Option<Claim> {
        Some(
            self.ptes
                .get_mut(target.holder)?
                .lists
                .receives
                .get_mut(position)?
                .claim(),
        )
    }

    pub(crate) fn claimed_receive(&self, target: &Target, claim: &Claim) -> Option<usize> {
        self.ptes.get(target.holder)?.lists.find_claimed(claim)
    }

    /// Sets `spans` to the part of a receive that a message takes up, or fails the receive.
    #[inline]
    pub(crate) fn open_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        spans: &mut Vec<Span>,
    ) -> Result<(), Stop> {
        let len = target.delivered(header).into();
        let holder = self.ptes.get(target.holder);
        let Some((holder, receive)) =
            holder.and_then(|holder| Some((holder, holder.lists.receives.get(position)?)))
        else {
            return Err(self.not_ready(target));
        };
        if receive.buffer.len() < len {
            let failure = Failure {
                status: Status::LocalLength,
                code: ReturnCode::NoSpace,
                why: "the receive is too short",
            };
            self.end_receive(target, header, position, Err(failure));
            return Err(self.refuse(
                target,
                Counter::RxInvalidRequest,
                Failure {
                    status: Status::RemoteInvalid,
                    ..failure
                },
                None,
            ));
        }
        self.resolve(
            holder.domain,
            &receive.buffer,
            len,
            Access::LOCAL_WRITE,
            spans,
        )
        .map_err(|code| self.fail_receive(target, header, position, code))
    }

    /// Ends a receive whose buffer is bad. That is its owner's fault, and stops any PTE but an RU one.
    #[cold]
    pub(crate) fn fail_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        code: ReturnCode,
    ) -> Stop {
        let failure = Failure::protection(code);
        self.end_receive(target, header, position, Err(failure));
        if target.transport != Transport::Ru {
            self.fail_pte(target.pte, None);
        }
        self.refuse(
            target,
            Counter::LocalProtectionErrors,
            Failure {
                status: Status::RemoteOperation,
                ..failure
            },
            None,
        )
    }

    /// Ends a receive whose data is in place, after the invalidation that the message asks for.
    #[inline]
    pub(crate) fn finish_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
    ) -> Result<(), Stop> {
        if header.command.header_kind == HeaderKind::Invalidate {
            match self.find_invalidable(
                target.domain,
                header.command.header_data,
                Some(target.serial),
            ) {
                Ok(md) => self.invalidate_md(md),
                Err(failure) => {
                    self.end_receive(
                        target,
                        header,
                        position,
                        Err(Failure {
                            status: Status::RemoteInvalid,
                            ..failure
                        }),
                    );
                    return Err(self.refuse_invalid(target, failure.code, failure.why));
                }
            }
        }
        if self.end_receive(target, header, position, Ok(())) {
            Ok(())
        } else {
            Err(Failure {
                status: Status::RemoteOperation,
                code: ReturnCode::Dropped,
                why: "the target's EQ has overrun",
            }
            .into())
        }
    }

    /// Unlinks a receive and gives its event. Says whether the EQ took that.
    #[inline]
    fn end_receive(
        &mut self,
        target: &Target,
        header: &Header,
        position: usize,
        result: Result<(), Failure>,
    ) -> bool {
        let Some(lists) = self
            .ptes
            .get_mut(target.holder)
            .map(|holder| &mut holder.lists)
        else {
            return false;
        };
        let Some(receive) = lists.receives.remove(position) else {
            return false;
        };
        trace!(
            self,
            "pte {}: match bits {:#x} match receive {} of pte {}",
            target.pte,
            target.match_bits,
            receive.entry.buffer_id,
            target.holder
        );
        let low = lists.receives.len() < lists.limit as usize;
        let mut event = TargetEvent {
            pte: target.holder,
            buffer_id: receive.entry.buffer_id,
            auto_unlinked: true,
            mlength: target.delivered(header),
            grh: target.transport.is_datagram() && header.address.av.grh,
            ..self.message_event(target, header)
        };
        if let Err(failure) = result {
            (event.status, event.return_code, event.mlength) = (failure.status, failure.code, 0);
        }
        let posted = (result.is_ok() && !receive.entry.reports)
            || self.post_target_event(
                target.pte,
                target.eq,
                event,
                place(&receive),
                header.command.solicited,
            );
        if low {
            self.check_limit(target.holder);
        }
        posted
    }

    fn check_limit(&mut self, holder: u16) {
        self.take_in(holder, CATCH_UP);
        let lists = self.ptes.get_mut(holder).map(|holder| &mut holder.lists);
        if let Some(lists) = lists.filter(|lists| lists.receives.len() < lists.limit as usize) {
            lists.limit = 0;
            self.notify_pte(holder, NotificationKind::SharedLimit);
        }
    }

    /// Gives the event for a receive of a PTE in error.
    pub(in crate::nic) fn flush_receive(&mut self, index: u16, receive: &Receive) {
        let Some(pte) = self
            .ptes
            .get(index)
            .filter(|pte| pte.transport != Transport::Shared)
        else {
            return;
        };
        let event = TargetEvent {
            pte: index,
            buffer_id: receive.entry.buffer_id,
            auto_unlinked: true,
            vni: pte.profile.vni.get(),
            status: Failure::FLUSHED.status,
            return_code: Failure::FLUSHED.code,
            ..self.bare_event(pte.endpoint)
        };
        self.post_target_event(index, pte.eq, event, place(receive), true);
    }

    /// Delivers an event, with Cassini's fields if it has a `place`. Says whether the EQ took it.
    #[inline]
    pub(super) fn post_target_event(
        &mut self,
        pte: u16,
        eq: u16,
        event: TargetEvent,
        place: Option<DeviceBufferEvent>,
        solicited: bool,
    ) -> bool {
        trace!(
            self,
            "pte {pte}: event {:?} of {} bytes on eq {eq}: {:?}",
            event.event_type,
            event.mlength,
            event.status
        );
        let mut slot = Event::Target(event).encode();
        if let Some(place) = place {
            let cassini = TargetEvent {
                source: 0,
                pkey_index: 0,
                sl: 0,
                header_kind: HeaderKind::Plain,
                rdma: false,
                grh: false,
                timestamp: 0,
                ..event
            };
            slot = Event::Target(cassini).encode();
            place.encode_into(&mut slot);
        }
        let posted =
            eq == 0 || self.report(pte, eq, &slot, solicited || event.status != Status::Success);
        if !posted {
            self.fail_pte(pte, Some(NotificationKind::PteFatal));
        }
        posted
    }
}
