// SPDX-License-Identifier: GPL-2.0

//! Safe Rust functions as the callbacks of C.
//!
//! What C guarantees about each argument is stated once, by the parameter's type: a `&T` is valid
//! and unchanged during the call, a `&mut MaybeUninit<T>` is a result, and so on. [`callback`] makes
//! the C function that converts the arguments. Whoever hands that to C promises that the types are
//! true.

use core::mem::{self, MaybeUninit};

use kernel::{prelude::*, types::Opaque};

/// A parameter of a callback, which C passes as a `Raw`.
pub(crate) trait FromRaw<Raw> {
    /// Converts the argument that C passed to the parameter's type.
    ///
    /// # Safety
    ///
    /// `raw` meets the invariants of `Self` for as long as the result is used.
    unsafe fn from_raw(raw: Raw) -> Self;
}

impl<T> FromRaw<T> for T {
    unsafe fn from_raw(raw: T) -> T {
        raw
    }
}

/// Lets a type be the parameter for a C pointer. It is a reference to something that starts with
/// the pointer's target, or a `repr(transparent)` wrapper of the pointer.
macro_rules! pointer_parameters {
    ($([$($generics:tt)*] $raw:ty => $parameter:ty;)*) => {$(
        impl<$($generics)*> $crate::os::callback::FromRaw<$raw> for $parameter {
            #[allow(clippy::transmute_ptr_to_ref, reason = "not every parameter is a reference")]
            unsafe fn from_raw(raw: $raw) -> Self {
                // SAFETY: The type is represented as one pointer, and the caller promises that
                // `raw` meets its invariants.
                unsafe { ::core::mem::transmute::<$raw, Self>(raw) }
            }
        }
    )*};
}
pub(crate) use pointer_parameters;

pointer_parameters! {
    // An input that is initialised, and does not change during the call.
    [T] *const T => &T;
    [T] *mut T => &T;
    // A structure that is partly initialised, or that others may change.
    [T] *mut T => &Opaque<T>;
    // A result, which nothing else accesses during the call.
    [T] *mut T => &mut MaybeUninit<T>;
}

/// The result of a callback, which C takes as a `Raw`.
pub(crate) trait IntoRaw<Raw> {
    /// Converts the result to what the C caller expects.
    fn into_raw(self) -> Raw;
}

impl<T> IntoRaw<T> for T {
    fn into_raw(self) -> T {
        self
    }
}

/// Zero, or a negative error number.
impl IntoRaw<c_int> for Result {
    fn into_raw(self) -> c_int {
        self.map(|()| 0).into_raw()
    }
}

/// A count, or a negative error number.
impl IntoRaw<c_int> for Result<c_int> {
    fn into_raw(self) -> c_int {
        self.unwrap_or_else(Error::to_errno)
    }
}

/// An object, or an `ERR_PTR`.
impl<T> IntoRaw<*mut T> for Result<*mut T> {
    fn into_raw(self) -> *mut T {
        self.unwrap_or_else(Error::to_ptr)
    }
}

/// A Rust function with `Signature` that C can call through a `Pointer`.
pub(crate) trait Callback<Signature, Pointer>: Copy {
    /// The C function. Its caller must pass what [`FromRaw`] demands for each parameter.
    const POINTER: Pointer;
}

/// Implements [`Callback`] for the functions with some number of parameters.
macro_rules! callbacks {
    ($(($($name:ident: $raw:ident => $type:ident),*);)*) => {$(
        impl<Function, Output, RawOutput, $($raw, $type),*>
            Callback<(Output, $($type),*), unsafe extern "C" fn($($raw),*) -> RawOutput> for Function
        where
            Function: Fn($($type),*) -> Output + Copy,
            Output: IntoRaw<RawOutput>,
            $($type: FromRaw<$raw>,)*
        {
            const POINTER: unsafe extern "C" fn($($raw),*) -> RawOutput = {
                /// # Safety
                ///
                /// Each argument meets the invariants of its parameter during the call.
                unsafe extern "C" fn call<Function, Output, RawOutput, $($raw, $type),*>(
                    $($name: $raw),*
                ) -> RawOutput
                where
                    Function: Fn($($type),*) -> Output + Copy,
                    Output: IntoRaw<RawOutput>,
                    $($type: FromRaw<$raw>,)*
                {
                    const { assert!(size_of::<Function>() == 0) };
                    // SAFETY: A function's type has no bytes, so this is a copy of the value that
                    // `callback` was given. The caller promises the rest.
                    let (function, $($name),*) = unsafe {
                        (mem::zeroed::<Function>(), $($type::from_raw($name)),*)
                    };
                    function($($name),*).into_raw()
                }
                call::<Function, Output, RawOutput, $($raw, $type),*>
            };
        }
    )*};
}

callbacks! {
    (a: RA => A);
    (a: RA => A, b: RB => B);
    (a: RA => A, b: RB => B, c: RC => C);
    (a: RA => A, b: RB => B, c: RC => C, d: RD => D);
    (a: RA => A, b: RB => B, c: RC => C, d: RD => D, e: RE => E);
    (a: RA => A, b: RB => B, c: RC => C, d: RD => D, e: RE => E, f: RF => F, g: RG => G);
    (a: RA => A, b: RB => B, c: RC => C, d: RD => D, e: RE => E, f: RF => F, g: RG => G,
        h: RH => H);
    (a: RA => A, b: RB => B, c: RC => C, d: RD => D, e: RE => E, f: RF => F, g: RG => G,
        h: RH => H, i: RI => I);
}

/// Returns the C function that calls `function`, for a table of operations.
///
/// `function` must be generic over the lifetimes in its parameters, as it is if they are elided,
/// so that it cannot keep an argument beyond the call.
pub(crate) const fn callback<F: Callback<S, P>, S, P>(_function: F) -> Option<P> {
    Some(F::POINTER)
}
