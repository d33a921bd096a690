// SPDX-License-Identifier: GPL-2.0

//! The driver's own uverbs methods, declared as constant tables.
//!
//! Every id is in the drivers' namespace: it has bit 12 set, and a small number below that. The
//! methods take no handle but that of device memory, and their caller needs a context.

#![expect(clippy::unwrap_used, reason = "in constants, where it fails the build")]

use core::marker::PhantomData;

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

use super::{bindings, context::ContextObject, dm::DmObject, DmInfo, Driver, DriverData};
use crate::os::callback::{callback, pointer_parameters};

/// Returns the uverbs `id` if it is one of the first `count` ids of the drivers' namespace.
const fn driver_id(id: u32, count: u32) -> Option<u16> {
    match id.checked_sub(bindings::UVERBS_API_NS_FLAG) {
        Some(number) if number < count => Some(id as u16),
        _ => None,
    }
}

/// The number of attribute ids for buffers: all that the core has room for, but the last.
const ATTR_IDS: u32 = (1 << (bindings::UVERBS_API_ATTR_KEY_BITS - 1)) - 2;
/// The last id, which only a handle of device memory can have.
const DM_HANDLE: u16 = (bindings::UVERBS_API_NS_FLAG + ATTR_IDS) as u16;

/// The declaration of one input or output of a uverbs method. Its constructors are for constants: a
/// bad id fails the build.
///
/// ```compile_fail,E0080
/// /// This id is in the core's namespace.
/// const INPUT: method::Attr = method::Attr::input::<u32>(1);
/// ```
#[repr(transparent)]
pub struct Attr(bindings::uverbs_attr_def);

impl Attr {
    // The bits of `struct uverbs_attr_spec`, whose accessors are not `const`.
    const ZERO_TRAILING: u8 = 1 << 0;
    const MANDATORY: u8 = 1 << 2;

    /// Declares a buffer attribute with this direction, these flags and these length limits.
    const fn new(id: u32, kind: u32, flags: u8, min_len: usize, len: usize) -> Self {
        assert!(len <= u16::MAX as usize);
        // SAFETY: Zero is a valid value of every field.
        let mut def: bindings::uverbs_attr_def = unsafe { core::mem::zeroed() };
        def.id = driver_id(id, ATTR_IDS).unwrap();
        def.attr.type_ = kind as u8;
        def.attr._bitfield_1 = bindings::__BindgenBitfieldUnit::new([flags]);
        def.attr.u.ptr.min_len = min_len as u16;
        def.attr.u.ptr.len = len as u16;
        Self(def)
    }

    /// Declares a mandatory input of one `T`, which may be followed by zeros.
    pub const fn input<T: DriverData>(id: u32) -> Self {
        let flags = Self::MANDATORY | Self::ZERO_TRAILING;
        Self::new(
            id,
            bindings::UVERBS_ATTR_TYPE_PTR_IN,
            flags,
            size_of::<T>(),
            size_of::<T>(),
        )
    }

    /// Declares a mandatory output with room for at least one `T`.
    pub const fn output<T: DriverData>(id: u32) -> Self {
        let kind = bindings::UVERBS_ATTR_TYPE_PTR_OUT;
        Self::new(id, kind, Self::MANDATORY, size_of::<T>(), u16::MAX as usize)
    }

    /// Declares a mandatory handle of device memory, for [`Call::dm`]. Its id must be 0x101e.
    pub const fn dm_handle(id: u32) -> Self {
        assert!(id == DM_HANDLE as u32);
        // SAFETY: Zero is a valid value of every field.
        let mut def: bindings::uverbs_attr_def = unsafe { core::mem::zeroed() };
        def.id = DM_HANDLE;
        def.attr.type_ = bindings::UVERBS_ATTR_TYPE_IDR as u8;
        def.attr._bitfield_1 = bindings::__BindgenBitfieldUnit::new([Self::MANDATORY]);
        def.attr.u.obj.obj_type = bindings::UVERBS_OBJECT_DM as u16;
        def.attr.u.obj.access = bindings::UVERBS_ACCESS_READ as u8;
        Self(def)
    }

    /// Declares an optional output of any length.
    pub const fn output_array(id: u32) -> Self {
        Self::new(
            id,
            bindings::UVERBS_ATTR_TYPE_PTR_OUT,
            0,
            0,
            u16::MAX as usize,
        )
    }
}

/// The code that runs when a process calls one of the driver's uverbs methods.
///
/// # Examples
///
/// ```
/// use method::{Attr, Call, Handler, Method, Object};
///
/// const IN: u32 = 0x1000;
/// const OUT: u32 = 0x1001;
///
/// struct Double<D>(D);
///
/// impl<D: Driver> Double<D> {
///     /// For `Driver::OBJECTS`.
///     const OBJECT: Object<D> = Object::new(
///         0x1000,
///         &[&Method::new::<Self>(0x1000, &[&Attr::input::<u32>(IN), &Attr::output::<u32>(OUT)])],
///     );
/// }
///
/// impl<D: Driver> Handler<D> for Double<D> {
///     fn handle(call: &Call<'_, D>) -> Result {
///         call.write(OUT, &call.read::<u32>(IN)?.wrapping_mul(2))
///     }
/// }
/// ```
pub trait Handler<D: Driver> {
    /// Runs the uverbs method, in the calling process.
    fn handle(call: &Call<'_, D>) -> Result;
}

/// The declaration of a uverbs method: its id, attributes and handler.
#[repr(transparent)]
pub struct Method<D>(bindings::uverbs_method_def, PhantomData<fn(D) -> D>);

impl<D: Driver> Method<D> {
    /// Declares a uverbs method of one of the driver's objects, which `H` handles.
    pub const fn new<H: Handler<D>>(id: u32, attrs: &'static [&'static Attr]) -> Self {
        let id = driver_id(id, bindings::UVERBS_API_METHOD_KEY_NUM_DRIVER).unwrap();
        Self::with(id, attrs, callback(handle::<D, H>))
    }

    /// Adds attributes to the method of [`Object::device`] that [`super::Context::query`] serves.
    pub const fn query_context(attrs: &'static [&'static Attr]) -> Self {
        Self::with(bindings::UVERBS_METHOD_QUERY_CONTEXT as u16, attrs, None)
    }

    /// Declares a uverbs method without checking its id. The handler is optional.
    const fn with(
        id: u16,
        attrs: &'static [&'static Attr],
        handler: Option<unsafe extern "C" fn(*mut bindings::uverbs_attr_bundle) -> c_int>,
    ) -> Self {
        let def = bindings::uverbs_method_def {
            id,
            flags: 0,
            num_attrs: attrs.len(),
            attrs: attrs.as_ptr().cast(),
            handler,
        };
        Self(def, PhantomData)
    }
}

/// The declaration of a uverbs object, which here is only an id for a set of methods.
pub struct Object<D>(bindings::uverbs_object_def, PhantomData<fn(D) -> D>);

impl<D: Driver> Object<D> {
    /// Declares a uverbs object of the driver's own, with these methods.
    pub const fn new(id: u32, methods: &'static [&'static Method<D>]) -> Self {
        Self::with(
            driver_id(id, bindings::UVERBS_API_OBJ_KEY_NUM_DRIVER).unwrap(),
            methods,
        )
    }

    /// Declares additions to the methods of the core's uverbs device object.
    pub const fn device(methods: &'static [&'static Method<D>]) -> Self {
        Self::with(bindings::UVERBS_OBJECT_DEVICE as u16, methods)
    }

    /// Declares a uverbs object without checking its id.
    const fn with(id: u16, methods: &'static [&'static Method<D>]) -> Self {
        let def = bindings::uverbs_object_def {
            id,
            type_attrs: core::ptr::null(),
            num_methods: methods.len(),
            methods: methods.as_ptr().cast(),
        };
        Self(def, PhantomData)
    }
}

/// Returns the driver's uverbs objects as the list of `uapi_definition` that the core reads.
pub(super) fn definitions<D: Driver>() -> Result<KVec<bindings::uapi_definition>> {
    let mut list = KVec::new();
    for object in D::OBJECTS {
        let mut definition = bindings::uapi_definition {
            kind: bindings::UAPI_DEF_CHAIN_OBJ_TREE as u8,
            ..Default::default()
        };
        definition.__bindgen_anon_1.object_start.object_id = object.0.id;
        definition.__bindgen_anon_2.chain_obj_tree = &object.0;
        list.push(definition, GFP_KERNEL)?;
    }
    // A definition of zeros ends the list.
    list.push(Default::default(), GFP_KERNEL)?;
    Ok(list)
}

/// The core's `uverbs_attr_bundle`: the inputs and outputs of a running uverbs method.
///
/// # Invariants
///
/// The method is one of a device of a `D`, and runs during `'a`. The attributes with the driver's
/// ids were declared by [`Attr`], so each but [`DM_HANDLE`] is a buffer in the calling process.
#[repr(transparent)]
pub(super) struct Attributes<'a, D>(*mut bindings::uverbs_attr_bundle, PhantomData<&'a D>);

pointer_parameters! {
    [D] *mut bindings::uverbs_attr_bundle => Attributes<'_, D>;
}

/// The attributes and the caller's context of a running uverbs method. An attribute that the caller
/// left out gives `ENOENT`.
pub struct Call<'a, D: Driver> {
    attrs: Attributes<'a, D>,
    /// The caller's context.
    pub context: &'a D::Context,
}

impl<'a, D: Driver> Call<'a, D> {
    /// Pairs a running method's attributes with the caller's context. Fails if it has none.
    pub(super) fn new(attrs: Attributes<'a, D>) -> Result<Self> {
        // SAFETY: The attributes are valid by their invariant.
        let context = from_err_ptr(unsafe { bindings::ib_uverbs_get_ucontext(attrs.0) })?;
        // SAFETY: A method runs within the SRCU section that keeps its file's context live.
        let context = unsafe { ContextObject::<D>::from_nullable(context) }.ok_or(EINVAL)?;
        Ok(Self {
            attrs,
            context: &context.driver,
        })
    }

    /// Copies the input attribute `id` from the calling process.
    pub fn read<T: DriverData>(&self, id: u32) -> Result<T> {
        let id = driver_id(id, ATTR_IDS).ok_or(ENOENT)?;
        let mut value = T::new_zeroed();
        let (to, size) = ((&raw mut value).cast(), size_of::<T>());
        // SAFETY: The attributes are valid, and the id is within their bitmap. `to` has `size`
        // bytes, and any bytes make a `T`.
        to_result(unsafe { bindings::uverbs_copy_from_or_zero(to, self.attrs.0, id, size) })?;
        Ok(value)
    }

    /// Describes the device memory whose handle the caller has passed as [`Attr::dm_handle`].
    pub fn dm(&self) -> Result<DmInfo> {
        // SAFETY: The attributes are valid, and this id is within their bitmap and is a handle's.
        let raw = from_err_ptr(unsafe { bindings::uverbs_attr_get_obj(self.attrs.0, DM_HANDLE) })?;
        // SAFETY: The core has looked the handle up as device memory, and keeps that during the call.
        let dm = unsafe { DmObject::<D>::from_nullable(raw.cast::<bindings::ib_dm>()) };
        Ok(dm.ok_or(EINVAL)?.info())
    }

    /// Writes the output attribute `id`, cut or padded with zeros to the caller's buffer.
    pub fn write<T: IntoBytes + zerocopy::Immutable + ?Sized>(&self, id: u32, value: &T) -> Result {
        let id = driver_id(id, ATTR_IDS).ok_or(ENOENT)?.into();
        let bytes = value.as_bytes();
        // SAFETY: The attributes and the id are as in `read`, and the length is that of `bytes`.
        to_result(unsafe {
            bindings::uverbs_copy_to_struct_or_zero(
                self.attrs.0,
                id,
                bytes.as_ptr().cast(),
                bytes.len(),
            )
        })
    }
}

/// The handler that the core calls for a method of `H`.
fn handle<D: Driver, H: Handler<D>>(attrs: Attributes<'_, D>) -> Result {
    H::handle(&Call::new(attrs)?)
}
