// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The same fields in both orders, against their known encodings.

use super::*;

layout! {
    /// Fields that do not start or end on a byte.
    struct Little[8] {
        flag: bool = 1:1,
        number: u16 = 4:11,
    }
}

layout! {
    order = BigEndian;

    /// The fields of [`Little`].
    struct Big[2] {
        flag: bool = 1:1,
        number: u16 = 4:11,
    }
}

#[test]
fn little_endian_counts_from_the_lowest_bit() {
    let (flag, number) = (true, 0x5a3);
    assert_eq!(Little { flag, number }.encode(), [0x5a32]);
    assert_eq!(Little::decode(&[0x5a32]), Some(Little { flag, number }));
}

#[test]
fn big_endian_counts_from_the_highest_bit() {
    let (flag, number, mut bytes) = (true, 0x5a3, [0; 2]);
    Big { flag, number }.encode(&mut bytes);
    assert_eq!(bytes, [0x4b, 0x46]);
    assert_eq!(Big::decode(&bytes), Big { flag, number });
}

#[test]
fn big_endian_replaces_its_fields_and_keeps_other_bits() {
    let mut bytes = [0xff; 3];
    Big::default().encode(&mut bytes);
    assert_eq!(bytes, [0xb0, 0x01, 0xff]);
}

#[test]
fn a_value_is_cut_to_its_width() {
    let (flag, number, mut bytes) = (false, u16::MAX, [0; 2]);
    assert_eq!(Little { flag, number }.encode(), [0x7ff0]);
    Big { flag, number }.encode(&mut bytes);
    assert_eq!(bytes, [0x0f, 0xfe]);
}

#[test]
fn a_short_buffer_reads_as_zero() {
    assert_eq!(Little::decode(&[]), Some(Little::default()));
    assert_eq!(Big::decode(&[0x0f]).number, 0x780);
    assert_eq!(<[u16; 2]>::decode(&[1, 2, 3]), [0x102, 0x300]);
}
