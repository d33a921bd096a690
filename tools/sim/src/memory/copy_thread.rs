// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A second thread, which does half of each long copy while the host has a core to spare.
//!
//! Both halves are done before the copy returns, so nothing else in the model sees that thread.

use std::cell::Cell;
use std::marker::PhantomData;

use rayon_core::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

thread_local! {
    /// Whether the long copies of this thread are shared with its [`CopyThread`].
    static ENABLED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread shares its long copies.
pub(super) fn is_enabled() -> bool {
    ENABLED.get()
}

/// The thread that shares the long copies of the one that started it. It sleeps between them.
pub struct CopyThread {
    _pool: ThreadPool,
    /// It stays with the thread that started it.
    _not_send: PhantomData<*const ()>,
}

impl CopyThread {
    /// Starts it, disabled. A thread can start only one in its life.
    pub fn start() -> Result<Self, ThreadPoolBuildError> {
        let pool = ThreadPoolBuilder::new()
            .use_current_thread()
            .num_threads(2)
            .thread_name(|_| "copy".into());
        Ok(Self {
            _pool: pool.build()?,
            _not_send: PhantomData,
        })
    }

    /// Starts or stops giving it work.
    pub fn set_enabled(&self, enabled: bool) {
        ENABLED.set(enabled);
    }
}

impl Drop for CopyThread {
    fn drop(&mut self) {
        self.set_enabled(false);
    }
}
