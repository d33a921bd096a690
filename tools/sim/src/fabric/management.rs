// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The packets that the switch's management takes and makes. They cross links like any others.

use super::forward::Hop;
use super::Fabric;
use crate::packet::{Header, Packet, Service, SourceFault};
use crate::proto::mad::{self, PERMISSIVE_LID};
use crate::switch::MadPacket;

/// The Q_Key of every QP1.
const GSI_QKEY: u32 = 0x8001_0000;

impl Fabric {
    /// Whether the switch's management gets a packet: any from QP0, and one from QP1 to the
    /// switch's LID.
    #[inline]
    pub(super) fn is_for_management(&self, header: &Header) -> bool {
        header.is_smp()
            || (header.service == Service::Ud
                && header.source_qp == 1
                && self.switch.owns_lid(header.dlid))
    }

    /// Hands a datagram from a NIC to the switch's management, cut or filled to the size of a MAD.
    pub(super) fn submit_management(
        &mut self,
        nic: usize,
        packet: &Packet,
    ) -> Result<(), SourceFault> {
        let (header, payload) = (&packet.header, packet.payload.clone().into_bytes()?);
        let packet = MadPacket {
            nic,
            slid: header.slid,
            dlid: header.dlid,
            sl: header.sl,
            pkey: header.pkey,
            source_qp: header.source_qp,
            dest_qp: header.dest_qp,
            mad: std::array::from_fn::<_, { mad::SIZE }, _>(|at| *payload.get(at).unwrap_or(&0)),
        };
        let now = self.now;
        self.switch_mut().submit(packet, now);
        Ok(())
    }

    /// Sends a MAD that the switch has made or forwarded to the NIC that it is for.
    pub(super) fn send_management(&mut self, mad: MadPacket) {
        let header = Header {
            sl: mad.sl,
            dlid: mad.dlid,
            slid: mad.slid,
            service: Service::Ud,
            first: true,
            last: true,
            pkey: mad.pkey,
            dest_qp: mad.dest_qp,
            source_qp: mad.source_qp,
            qkey: if mad.dest_qp == 0 { 0 } else { GSI_QKEY },
            ..Header::default()
        };
        let packet = Packet {
            header,
            payload: mad.mad.as_slice().into(),
        };
        // One that the switch only forwards was captured when it left its NIC.
        if mad.slid == PERMISSIVE_LID || self.switch.owns_lid(mad.slid) {
            self.capture(&packet);
        }
        let own_lid = self.switch.port(mad.nic).info.lid;
        let loopback = [mad.slid, mad.dlid] == [own_lid; 2];
        // The packet has its own data, which can always be read.
        let _ = if loopback && !self.nics[mad.nic].is_stalled() {
            self.arrive(mad.nic, &packet)
        } else {
            self.cross_or_discard(Hop::to_nic(mad.nic), &packet, self.now)
        };
    }
}
