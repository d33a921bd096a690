// SPDX-License-Identifier: GPL-2.0

//! Sending a subnet management packet (SMP) that answers no request, such as a trap.

use core::ptr;

use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    types::ScopeGuard,
};

use super::{bindings, AhAttr, Mad};

/// Sends `mad` from QP0 of the port that `to` names, and waits until it has left or been flushed.
///
/// # Safety
///
/// `device` stays registered during the call, and has the port that `to` names.
pub(super) unsafe fn send(device: *mut bindings::ib_device, to: AhAttr, mad: &Mad) -> Result {
    // SAFETY: The device is registered and has the port. An agent that only sends needs no
    // registration request, no receive handler and no context.
    let agent = from_err_ptr(unsafe {
        bindings::ib_register_mad_agent(
            device,
            to.port,
            bindings::IB_QPT_SMI,
            ptr::null_mut(),
            0,
            Some(sent),
            None,
            ptr::null_mut(),
            0,
        )
    })?;
    // SAFETY: The agent is registered, and is not used after the guard. The call waits until its
    // buffers have been freed.
    let _registered = ScopeGuard::new(|| unsafe { bindings::ib_unregister_mad_agent(agent) });

    let flags = bindings::RDMA_CREATE_AH_SLEEPABLE;
    // SAFETY: A registered agent has a QP, which has a PD. The core copies the address.
    let ah = from_err_ptr(unsafe {
        bindings::rdma_create_ah((*(*agent).qp).pd, &mut to.to_raw(), flags)
    })?;
    // SAFETY: The guard runs only if no buffer has taken the handle over.
    let unowned = ScopeGuard::new(|| unsafe { destroy_ah(ah) });

    // SAFETY: The agent is registered.
    let buffer = from_err_ptr(unsafe {
        bindings::ib_create_send_mad(
            agent,
            0,
            0,
            0,
            bindings::IB_MGMT_MAD_HDR as c_int,
            bindings::IB_MGMT_MAD_DATA as c_int,
            kernel::bindings::GFP_KERNEL,
            bindings::IB_MGMT_BASE_VERSION as u8,
        )
    })?;
    unowned.dismiss();

    // SAFETY: The buffer is new, and its header and data make up a whole MAD. Once it is posted
    // `sent` frees it, and otherwise it is still ours.
    unsafe {
        (*buffer).mad.cast::<Mad>().write(*mad);
        (*buffer).ah = ah;
        to_result(bindings::ib_post_send_mad(buffer, ptr::null_mut())).inspect_err(|_| free(buffer))
    }
}

/// Destroys the address handle of a MAD.
///
/// # Safety
///
/// `ah` is a kernel consumer's address handle, which nothing uses any more. The caller may sleep.
unsafe fn destroy_ah(ah: *mut bindings::ib_ah) {
    // SAFETY: By the caller's promise.
    unsafe {
        bindings::rdma_destroy_ah_user(ah, bindings::RDMA_DESTROY_AH_SLEEPABLE, ptr::null_mut())
    };
}

/// Frees a MAD's buffer and its address handle.
///
/// # Safety
///
/// `buffer` and its address handle were made by [`send`], and the core is not using them.
unsafe fn free(buffer: *mut bindings::ib_mad_send_buf) {
    // SAFETY: By the caller's promise. The buffer goes last, since it keeps the agent registered.
    unsafe {
        destroy_ah((*buffer).ah);
        bindings::ib_free_send_mad(buffer);
    }
}

/// The core's callback when a MAD has been sent, which frees it.
///
/// # Safety
///
/// `completion` hands back a buffer that [`send`] posted, in process context.
unsafe extern "C" fn sent(
    _agent: *mut bindings::ib_mad_agent,
    completion: *mut bindings::ib_mad_send_wc,
) {
    // SAFETY: By the caller's promise.
    unsafe { free((*completion).send_buf) };
}
