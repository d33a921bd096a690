// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What atomics compute. An operand is the low bytes of a `u128`.

use std::cmp::Ordering;

use crate::packet::portals::Atomic;
use crate::proto::portals::command::{AtomicOp, AtomicType, Comparison};

impl Atomic {
    /// Whether its type has its operation.
    pub(super) fn is_defined(self) -> bool {
        use AtomicOp::*;
        let for_equality = matches!(self.comparison, Comparison::Equal | Comparison::NotEqual);
        match self.operand_type {
            AtomicType::Float | AtomicType::Double => {
                matches!(self.op, Min | Max | Sum | Swap | CompareSwap)
            }
            AtomicType::FloatComplex | AtomicType::DoubleComplex => {
                matches!(self.op, Sum | Swap) || (self.op == CompareSwap && for_equality)
            }
            AtomicType::U128 => self.op == CompareSwap && self.comparison == Comparison::Equal,
            _ => true,
        }
    }

    /// Returns what its address must be a multiple of.
    pub(super) fn alignment(self) -> u64 {
        let is_complex = matches!(
            self.operand_type,
            AtomicType::FloatComplex | AtomicType::DoubleComplex
        );
        u64::from(self.operand_type.size() >> u32::from(is_complex))
    }

    /// Returns the target's new value. Bytes past the type's size have any value.
    pub(super) fn apply(self, target: u128, first: u128, second: u128) -> u128 {
        let kind = self.operand_type;
        let mask = u128::MAX >> (128 - 8 * kind.size());
        let [target, first, second] = [target, first, second].map(|value| value & mask);
        let first_if = |condition| if condition { first } else { target };
        match self.op {
            AtomicOp::Min => first_if(compare(kind, first, target) == Some(Ordering::Less)),
            AtomicOp::Max => first_if(compare(kind, first, target) == Some(Ordering::Greater)),
            AtomicOp::Sum => sum(kind, target, first),
            AtomicOp::LogicalOr => (target != 0 || first != 0).into(),
            AtomicOp::LogicalAnd => (target != 0 && first != 0).into(),
            AtomicOp::LogicalXor => ((target != 0) != (first != 0)).into(),
            AtomicOp::BitwiseOr => target | first,
            AtomicOp::BitwiseAnd => target & first,
            AtomicOp::BitwiseXor => target ^ first,
            AtomicOp::Swap => first,
            AtomicOp::CompareSwap => {
                first_if(holds(self.comparison, compare(kind, second, target)))
            }
            AtomicOp::AndXor => (target & !second) ^ first,
        }
    }
}

/// Whether two values that compare as `order` pass a comparison.
fn holds(comparison: Comparison, order: Option<Ordering>) -> bool {
    match comparison {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => order.is_none_or(Ordering::is_ne),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
    }
}

/// Returns the real and the imaginary part of a `FloatComplex`. The first is also a `Float`.
fn floats(value: u128) -> [f32; 2] {
    [value as u32, (value >> 32) as u32].map(f32::from_bits)
}

/// Returns the parts of a `DoubleComplex`. The first is also a `Double`.
fn doubles(value: u128) -> [f64; 2] {
    [value as u64, (value >> 64) as u64].map(f64::from_bits)
}

/// Compares two values. A NaN has no order, nor have complex numbers that differ.
fn compare(kind: AtomicType, a: u128, b: u128) -> Option<Ordering> {
    let signed = |value: u128| (value << (128 - 8 * kind.size())) as i128;
    match kind {
        AtomicType::I8 | AtomicType::I16 | AtomicType::I32 | AtomicType::I64 => {
            Some(signed(a).cmp(&signed(b)))
        }
        AtomicType::Float => floats(a)[0].partial_cmp(&floats(b)[0]),
        AtomicType::Double => doubles(a)[0].partial_cmp(&doubles(b)[0]),
        AtomicType::FloatComplex => (floats(a) == floats(b)).then_some(Ordering::Equal),
        AtomicType::DoubleComplex => (doubles(a) == doubles(b)).then_some(Ordering::Equal),
        _ => Some(a.cmp(&b)),
    }
}

/// Adds two values.
fn sum(kind: AtomicType, a: u128, b: u128) -> u128 {
    match kind {
        AtomicType::Float | AtomicType::FloatComplex => {
            let part = |index: usize| u128::from((floats(a)[index] + floats(b)[index]).to_bits());
            part(0) | (part(1) << 32)
        }
        AtomicType::Double | AtomicType::DoubleComplex => {
            let part = |index: usize| u128::from((doubles(a)[index] + doubles(b)[index]).to_bits());
            part(0) | (part(1) << 64)
        }
        _ => a.wrapping_add(b),
    }
}
