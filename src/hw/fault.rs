// SPDX-License-Identifier: GPL-2.0

//! Page faults: passing each to the owner of its table, and telling the device how it has ended.

use kernel::{prelude::*, rbtree::RBTree, sync::Arc};

use super::{Nic, OnDemandTable};
use crate::proto::admin::Request;
use crate::proto::paging::{FaultEnd, FaultInfo, FaultQuery};

/// The owner of an [`OnDemandTable`], who brings in the pages that the device asks for.
pub(crate) trait FaultHandler: Send + Sync {
    /// Arranges for [`Nic::end_fault`] to be called with the number `fault`, or fails. It may sleep,
    /// but must not wait for the pages: the device's other events wait for it.
    fn begin(&self, fault: u32, info: FaultInfo) -> Result;
}

/// The handlers of a NIC's tables, by the addresses of their roots.
pub(super) type FaultHandlers = RBTree<u64, KBox<dyn FaultHandler>>;

/// Keeps a [`FaultHandler`] subscribed. Once this is dropped, the handler is not called again.
pub(crate) struct FaultSubscription(Arc<OnDemandTable>);

impl FaultSubscription {
    /// Passes the faults in `table` to `handler`.
    pub(crate) fn new(table: &Arc<OnDemandTable>, handler: KBox<dyn FaultHandler>) -> Result<Self> {
        let mut handlers = table.nic().fault_handlers.lock();
        handlers.try_create_and_insert(table.descriptor().root, handler, GFP_KERNEL_ACCOUNT)?;
        Ok(Self(table.clone()))
    }
}

impl Drop for FaultSubscription {
    fn drop(&mut self) {
        let root = self.0.descriptor().root;
        let _handler = self.0.nic().fault_handlers.lock().remove(&root);
    }
}

impl Nic {
    /// Passes the fault that a notification names to its handler.
    pub(super) fn report_fault(&self, fault: u32) {
        // Under the lock, the root that the device names cannot have become another table's.
        let handlers = self.fault_handlers.lock();
        let Some(info) = self.submit_for_fault(&FaultQuery { fault }) else {
            return;
        };
        let handler = handlers.get(&info.root);
        if handler.is_none_or(|handler| handler.begin(fault, info).is_err()) {
            self.end_fault(fault, true);
        }
    }

    /// Has the device try a fault's operation again, and fail it if `failed` and the page is absent.
    pub(crate) fn end_fault(&self, fault: u32, failed: bool) {
        self.submit_for_fault(&FaultEnd { fault, failed });
    }

    /// Submits a command about a fault. Returns `None` if the fault has ended by itself, as it does
    /// with its QP or its region. Any other refusal would stall a QP for ever, and stops the device.
    fn submit_for_fault<R: Request>(&self, request: &R) -> Option<R::Reply> {
        let reply = self.submit(request);
        if reply.as_ref().is_err_and(|&error| error != EINVAL) {
            self.fail(format_args!("it refused {:?}", R::OPCODE));
        }
        reply.ok()
    }
}
