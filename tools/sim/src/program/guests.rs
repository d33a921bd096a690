// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The guests' connections: accepting them, keeping a NIC to one at a time, and closing them.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::engine::Engine;
use vm_memory::MmapRegion;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use super::vfio_user::Connection;
use super::{control, function};

/// How long the model waits for a guest's connection to end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The vfio-user connection of each NIC that has a guest. A NIC has one at a time.
pub struct GuestConnections {
    connections: Mutex<Vec<Option<Arc<Connection>>>>,
    disconnected: Condvar,
}

impl GuestConnections {
    pub fn new(nics: usize) -> Arc<Self> {
        Arc::new(Self {
            connections: Mutex::new(vec![None; nics]),
            disconnected: Condvar::new(),
        })
    }

    /// Starts the thread that accepts the connections to the NICs' sockets. `doorbells` has each
    /// NIC's BAR2.
    pub fn listen(
        self: &Arc<Self>,
        engine: &Engine,
        listeners: Vec<(usize, UnixListener)>,
        doorbells: Vec<Arc<MmapRegion>>,
    ) -> io::Result<()> {
        let epoll = Epoll::new()?;
        for ((_, listener), position) in listeners.iter().zip(0..) {
            let event = EpollEvent::new(EventSet::IN, position);
            epoll.ctl(ControlOperation::Add, listener.as_raw_fd(), event)?;
        }
        let (guests, engine) = (self.clone(), engine.clone());
        let accept = move || loop {
            let mut ready = [EpollEvent::default()];
            // With valid arguments, only a signal ends the wait without an event.
            if let Ok(1) = epoll.wait(-1, &mut ready) {
                let &(nic, ref listener) = &listeners[ready[0].data() as usize];
                let start = |(stream, _)| guests.start(&engine, nic, stream, &doorbells[nic]);
                if let Err(error) = listener.accept().and_then(start) {
                    crate::report(format_args!("nic{nic}: {error}"));
                    thread::sleep(Duration::from_secs(1));
                }
            }
        };
        thread::Builder::new()
            .name("accept".into())
            .spawn(accept)
            .map(drop::<JoinHandle<()>>)
    }

    /// Starts the thread that serves a new connection.
    fn start(
        self: &Arc<Self>,
        engine: &Engine,
        nic: usize,
        stream: UnixStream,
        doorbells: &Arc<MmapRegion>,
    ) -> io::Result<()> {
        let (guests, engine, doorbells) = (self.clone(), engine.clone(), doorbells.clone());
        let serve = move || match guests.serve(&engine, nic, stream, &doorbells) {
            Err(error) if !is_disconnection(&error) => {
                crate::report(format_args!("nic{nic}: closing a connection: {error}"));
            }
            _ => {}
        };
        thread::Builder::new()
            .name(format!("nic{nic}"))
            .spawn(serve)
            .map(drop)
    }

    /// Serves one connection to a NIC's socket, or refuses it if the NIC is in use.
    fn serve(
        &self,
        engine: &Engine,
        nic: usize,
        stream: UnixStream,
        doorbells: &MmapRegion,
    ) -> io::Result<()> {
        let connection = Arc::new(Connection::new(stream));
        let Some(version) = connection.receive_version()? else {
            let reason = format!("this is the socket of NIC {nic}, not the control socket");
            return control::reply(connection.socket(), Err(reason));
        };
        {
            let mut connections = self.wait_while(|connections| connections[nic].is_some());
            if connections[nic].is_some() {
                drop(connections);
                crate::report(format_args!(
                    "nic{nic} is in use: refusing a second guest; give each its own NIC"
                ));
                return connection.reply(&version, Err(libc::EBUSY));
            }
            connections[nic] = Some(connection.clone());
        }
        let result = function::serve(engine, nic, doorbells, &connection, version);
        connection.close();
        self.lock()[nic] = None;
        self.disconnected.notify_all();
        result
    }

    /// Ends every connection, after the requests that have arrived are answered or time is up.
    pub fn close(&self) {
        self.lock()
            .iter()
            .flatten()
            .for_each(|it| it.shutdown_read());
        let connections = self.wait_while(|connections| connections.iter().any(Option::is_some));
        connections.iter().flatten().for_each(|it| it.close());
    }

    /// Locks the connections, which are indexed by NIC.
    fn lock(&self) -> MutexGuard<Vec<Option<Arc<Connection>>>> {
        self.connections
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for guests to disconnect while `condition` holds, for at most [`CLOSE_TIMEOUT`].
    fn wait_while(
        &self,
        condition: impl FnMut(&mut Vec<Option<Arc<Connection>>>) -> bool,
    ) -> MutexGuard<Vec<Option<Arc<Connection>>>> {
        self.disconnected
            .wait_timeout_while(self.lock(), CLOSE_TIMEOUT, condition)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }
}

/// Whether an error only means that QEMU has closed the connection.
fn is_disconnection(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}
