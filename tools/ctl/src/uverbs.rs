// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A uverbs context, and the driver's service methods on it.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::abi;

/// Plain old data: a type that the kernel may read and overwrite as bytes.
///
/// # Safety
///
/// It has no padding, and any bytes are a value of it.
unsafe trait Pod {}

// SAFETY: It is an integer.
unsafe impl Pod for u32 {}
// SAFETY: The ABI's structures hold only integers, and have no implicit padding.
unsafe impl Pod for abi::cxiverbs_alloc_ucontext_resp {}
// SAFETY: As above.
unsafe impl Pod for abi::cxiverbs_service {}
// SAFETY: As above.
unsafe impl Pod for abi::cxiverbs_service_status {}
// SAFETY: As above.
unsafe impl Pod for abi::cxiverbs_service_counters {}
// SAFETY: As above.
unsafe impl Pod for abi::cxiverbs_service_limits {}

/// An attribute of a uverbs ioctl: one input or output of a method.
///
/// Invariant: if it points to memory, that is a `Pod` value of its length, borrowed for `'a`,
/// and mutably if it is an output.
#[repr(transparent)]
struct Attr<'a>(abi::ib_uverbs_attr, PhantomData<&'a mut ()>);

impl<'a> Attr<'a> {
    /// Returns a mandatory attribute of the size of `T`. `data` is the value or its address.
    fn new<T>(id: u32, data: u64) -> Self {
        let mut attr = abi::ib_uverbs_attr {
            attr_id: id as u16,
            len: size_of::<T>() as u16,
            flags: abi::UVERBS_ATTR_F_MANDATORY as u16,
            ..Default::default()
        };
        attr.__bindgen_anon_1.data = data;
        Self(attr, PhantomData)
    }

    /// Returns the input that names a service. Having at most 8 bytes, it is passed inline.
    fn service_id(id: u32) -> Self {
        let mut data = [0; 8];
        data[..4].copy_from_slice(&id.to_ne_bytes());
        Self::new::<u32>(abi::CXIVERBS_ATTR_SERVICE_ID, u64::from_ne_bytes(data))
    }

    /// Returns an input that the kernel reads from `value`.
    fn input<T: Pod>(id: u32, value: &'a T) -> Self {
        const { assert!(size_of::<T>() > 8) };
        Self::new::<T>(id, std::ptr::from_ref(value) as u64)
    }

    /// Returns an output that the kernel writes to `value`.
    fn output<T: Pod>(id: u32, value: &'a mut T) -> Self {
        Self::new::<T>(id, std::ptr::from_mut(value) as u64)
    }

    /// Lets a driver that does not know the attribute ignore it.
    fn optional(mut self) -> Self {
        self.0.flags = 0;
        self
    }

    /// Whether the kernel has written this output.
    fn is_written(&self) -> bool {
        self.0.flags & abi::UVERBS_ATTR_F_VALID_OUTPUT as u16 != 0
    }
}

/// Calls a method of a uverbs object with `RDMA_VERBS_IOCTL`, and returns the attributes as the
/// kernel has left them.
fn invoke<'a, const N: usize>(
    file: &File,
    object: u32,
    method: u32,
    attrs: [Attr<'a>; N],
) -> io::Result<[Attr<'a>; N]> {
    /// The ioctl's argument: a header, then the attributes.
    #[repr(C)]
    struct Request<'a, const N: usize>(abi::ib_uverbs_ioctl_hdr, [Attr<'a>; N]);

    let header = abi::ib_uverbs_ioctl_hdr {
        length: size_of::<Request<N>>() as u16,
        object_id: object as u16,
        method_id: method as u16,
        num_attrs: N as u16,
        driver_id: abi::RDMA_DRIVER_UNKNOWN,
        ..Default::default()
    };
    let mut request = Request(header, attrs);
    let command = abi::CXICTL_VERBS_IOCTL as libc::Ioctl;
    // SAFETY: The request is a header and as many attributes as it says. By `Attr`'s invariant the
    // kernel may read and write what those point to.
    match unsafe { libc::ioctl(file.as_raw_fd(), command, &raw mut request) } {
        0 => Ok(request.1),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An open uverbs context on one NIC. No program that this one executes inherits it.
pub struct Context {
    file: File,
    /// What the driver said of the device.
    pub device: abi::cxiverbs_alloc_ucontext_resp,
}

impl Context {
    /// Opens a context on a uverbs device node. Unlike the provider, it takes no service or VNI
    /// from the environment.
    pub fn open(node: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(node)?;
        let mut device = abi::cxiverbs_alloc_ucontext_resp::default();
        let attrs = [Attr::output(abi::UVERBS_ATTR_UHW_OUT, &mut device)];
        invoke(
            &file,
            abi::UVERBS_OBJECT_DEVICE,
            abi::UVERBS_METHOD_GET_CONTEXT,
            attrs,
        )?;
        Ok(Self { file, device })
    }

    /// Calls a method of the driver's service object.
    fn call<const N: usize>(&self, method: u32, attrs: [Attr; N]) -> io::Result<()> {
        invoke(&self.file, abi::CXIVERBS_OBJECT_SERVICE, method, attrs).map(drop)
    }

    /// Creates a service and returns its id.
    pub fn create(&self, service: &abi::cxiverbs_service) -> io::Result<u32> {
        let mut id = 0;
        let attrs = [
            Attr::input(abi::CXIVERBS_ATTR_SERVICE_SPEC, service),
            Attr::output(abi::CXIVERBS_ATTR_SERVICE_ID, &mut id),
        ];
        self.call(abi::CXIVERBS_METHOD_SERVICE_CREATE, attrs)?;
        Ok(id)
    }

    /// Enables, disables or destroys a service, or changes its limits.
    pub fn change(&self, id: u32, change: Change) -> io::Result<()> {
        let method = match change {
            Change::Enable => abi::CXIVERBS_METHOD_SERVICE_ENABLE,
            Change::Disable => abi::CXIVERBS_METHOD_SERVICE_DISABLE,
            Change::Delete => abi::CXIVERBS_METHOD_SERVICE_DESTROY,
            Change::SetLimits(limits) => {
                let limits = Attr::input(abi::CXIVERBS_ATTR_SERVICE_LIMITS, &limits);
                let method = abi::CXIVERBS_METHOD_SERVICE_SET_LIMITS;
                return self.call(method, [Attr::service_id(id), limits]);
            }
        };
        self.call(method, [Attr::service_id(id)])
    }

    /// Returns the first service from `id` on that the caller may see.
    pub fn query(&self, id: u32) -> io::Result<Option<Report>> {
        let (mut service, mut status, mut counters) = Default::default();
        let attrs = [
            Attr::service_id(id),
            Attr::output(abi::CXIVERBS_ATTR_SERVICE_SPEC, &mut service),
            Attr::output(abi::CXIVERBS_ATTR_SERVICE_STATUS, &mut status),
            Attr::output(abi::CXIVERBS_ATTR_SERVICE_COUNTERS, &mut counters).optional(),
        ];
        let (object, method) = (
            abi::CXIVERBS_OBJECT_SERVICE,
            abi::CXIVERBS_METHOD_SERVICE_QUERY,
        );
        let has_counters = match invoke(&self.file, object, method, attrs) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?[3].is_written(),
        };
        let counters = has_counters.then_some(counters);
        Ok(Some(Report {
            service,
            status,
            counters,
        }))
    }
}

/// What the driver says of a service.
pub struct Report {
    pub service: abi::cxiverbs_service,
    pub status: abi::cxiverbs_service_status,
    /// An older driver has none.
    pub counters: Option<abi::cxiverbs_service_counters>,
}

/// What can be done to a service that exists.
#[derive(Clone, Copy)]
pub enum Change {
    Enable,
    Disable,
    Delete,
    SetLimits(abi::cxiverbs_service_limits),
}

impl Change {
    /// Returns the verb for it, for messages.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Enable => "enable",
            Self::Disable => "disable",
            Self::Delete => "delete",
            Self::SetLimits(_) => "change the limits of",
        }
    }
}
