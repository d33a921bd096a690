// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The messages between hosts. A batch is a run of them in postcard's encoding.

use serde::{Deserialize, Serialize};

use crate::fabric::Change;
use crate::link::ScriptedDrop;
use crate::packet::{Header, Packet, SourceFault};
use crate::subnet::{Lane, PortId, PortNews, Report};

/// The version of these messages. Hosts must have the same.
pub(crate) const VERSION: u32 = 2;

/// What one host tells another.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// The first from each host to every other: its [`VERSION`], and a checksum of its fabric. This
    /// one never changes its form or its place.
    Hello { version: u32, fabric: u32 },
    /// A burst that has been sent on a cut lane, after crossing `hops` links. Its payload follows.
    Burst {
        lane: Lane,
        hops: usize,
        header: Header,
        len: u32,
    },
    /// The credits of bursts that have left the buffer at the far end of a cut lane.
    Credits { lane: Lane, bytes: u64, bursts: u32 },
    /// One of the sender's ports has changed.
    Port(PortNews),
    /// A subnet manager has taken over from the static routes.
    Managed,
    /// The scripted drops that a port's link has left.
    Drops(PortId, Vec<ScriptedDrop>),
    /// From host 0: a user's command.
    Change(Change),
    /// From host 0: asks for an `Answer`, after a `Report` if `report` is set.
    Query { number: u64, report: bool },
    /// A part of the state of the sender's nodes.
    Report(Report),
    /// The counters of one of the sender's NICs.
    Counters(usize, Vec<u64>),
    /// The sender has acted on all that came before the `Query` with this number.
    Answer(u64),
    /// From host 0: whether it is capturing and, if so, whether more than MADs.
    Capturing(Option<bool>),
    /// For host 0's captures, a burst that one of the sender's nodes has made. Its payload follows.
    Captured { header: Header, len: u32 },
}

impl Message {
    /// Appends it to a batch.
    pub(crate) fn write(&self, batch: &mut Vec<u8>) {
        let mut end = std::mem::take(batch);
        end = postcard::to_extend(self, end).expect("a vector takes any message");
        *batch = end;
    }

    /// Appends it and a burst's payload to a batch, or nothing if that cannot be read.
    pub(crate) fn write_with(
        &self,
        burst: &Packet,
        batch: &mut Vec<u8>,
    ) -> Result<(), SourceFault> {
        let before = batch.len();
        self.write(batch);
        (burst.payload.append_to(batch)).inspect_err(|_| batch.truncate(before))
    }

    /// Decodes the first message of a batch, and advances past it.
    pub(crate) fn take(batch: &mut &[u8]) -> Option<Self> {
        let (message, rest) = postcard::take_from_bytes(batch).ok()?;
        *batch = rest;
        Some(message)
    }
}

/// Returns the burst with a header and the next `len` bytes of a batch, if that has so many.
pub(crate) fn take_burst<'a>(header: Header, len: u32, batch: &mut &'a [u8]) -> Option<Packet<'a>> {
    let (payload, rest) = batch.split_at_checked(len as usize)?;
    *batch = rest;
    let payload = payload.into();
    Some(Packet { header, payload })
}

/// For `#[serde(with)]`: one of the device interface's codes, as its number.
pub(crate) mod code {
    use serde::{de::Error, Deserialize, Deserializer, Serializer};

    use crate::proto::layout::{Field, LittleEndian};

    pub(crate) fn serialize<T: Field<LittleEndian>, S: Serializer>(
        code: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut word = [0];
        code.put(&mut word, 0, T::BITS);
        serializer.serialize_u64(word[0])
    }

    pub(crate) fn deserialize<'de, T: Field<LittleEndian>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        let word = [u64::deserialize(deserializer)?];
        T::get(&word, 0, T::BITS).ok_or(Error::custom("an unknown code"))
    }
}

/// For `#[serde(with)]`: one of the device interface's structures, as an admin command's body.
pub(crate) mod body {
    use serde::{de::Error, Deserialize, Deserializer, Serialize, Serializer};

    use crate::proto::{admin::Body, layout::Layout};

    pub(crate) fn serialize<S: Serializer>(
        value: &impl Layout,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let body: Body = value.encode();
        body.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, T: Layout, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        T::decode(&Body::deserialize(deserializer)?).ok_or(Error::custom("a malformed structure"))
    }
}
