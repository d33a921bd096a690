// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! The messages of the vfio-user protocol, on one connection to QEMU.
//!
//! QEMU's `docs/interop/vfio-user.rst` specifies them. The `vfio_user` crate is not used because
//! its server cannot send requests of its own, and the model needs DMA_WRITE.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use vmm_sys_util::sock_ctrl_msg::ScmSocket;

/// The numbers of the vfio-user commands.
pub mod command {
    pub const VERSION: u16 = 1;
    pub const DMA_MAP: u16 = 2;
    pub const DMA_UNMAP: u16 = 3;
    pub const DEVICE_GET_INFO: u16 = 4;
    pub const DEVICE_GET_REGION_INFO: u16 = 5;
    pub const DEVICE_GET_IRQ_INFO: u16 = 7;
    pub const DEVICE_SET_IRQS: u16 = 8;
    pub const REGION_READ: u16 = 9;
    pub const REGION_WRITE: u16 = 10;
    pub const DMA_WRITE: u16 = 12;
    pub const DEVICE_RESET: u16 = 13;
}

/// The most data in one message. It is the protocol's default, as is one descriptor to a message.
pub const MAX_DATA: usize = 1 << 20;

const HEADER: usize = 16;
/// Room for the fixed fields that go before the data.
const MAX_BODY: usize = MAX_DATA + 64;

const TYPE_MASK: u32 = 0xf;
const TYPE_REQUEST: u32 = 0;
const TYPE_REPLY: u32 = 1;
const NO_REPLY: u32 = 1 << 4;
const ERROR: u32 = 1 << 5;

/// An `errno` value, with which a request is refused.
pub type Errno = i32;

/// Reads the little-endian fields of a message's body in order. It holds the bytes not yet read.
pub struct FieldReader<'a>(pub &'a [u8]);

impl FieldReader<'_> {
    /// Reads the next `N` bytes, or fails with `EINVAL` if the message is too short.
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Errno> {
        let (field, rest) = self.0.split_first_chunk().ok_or(libc::EINVAL)?;
        self.0 = rest;
        Ok(*field)
    }

    /// Reads the next 32-bit field.
    pub fn u32(&mut self) -> Result<u32, Errno> {
        self.take().map(u32::from_le_bytes)
    }

    /// Reads the next 64-bit field.
    pub fn u64(&mut self) -> Result<u64, Errno> {
        self.take().map(u64::from_le_bytes)
    }
}

/// A vfio-user message from QEMU: a request, or its reply to one of the model's.
pub struct Message {
    id: u16,
    pub command: u16,
    flags: u32,
    error: u32,
    pub body: Vec<u8>,
    pub file: Option<File>,
}

impl Message {
    /// Returns the outcome that a reply reports, or `None` for a request.
    pub fn outcome(&self) -> Option<io::Result<()>> {
        (self.flags & TYPE_MASK == TYPE_REPLY).then(|| match self.flags & ERROR {
            0 => Ok(()),
            _ => Err(io::Error::from_raw_os_error(self.error as i32)),
        })
    }
}

/// The body of a successful vfio-user reply, and the file descriptor that goes with it.
#[derive(Default)]
pub struct Reply<'a> {
    pub body: Vec<u8>,
    pub file: Option<&'a File>,
}

impl Reply<'_> {
    /// Makes a body of 32-bit fields followed by 64-bit ones.
    pub fn new(narrow: &[u32], wide: &[u64]) -> Self {
        Self::default().and(narrow, wide)
    }

    /// Appends 32-bit fields and then 64-bit ones to the body.
    pub fn and(mut self, narrow: &[u32], wide: &[u64]) -> Self {
        self.body
            .extend(narrow.iter().flat_map(|field| field.to_le_bytes()));
        self.body
            .extend(wide.iter().flat_map(|field| field.to_le_bytes()));
        self
    }
}

impl From<Vec<u8>> for Reply<'_> {
    fn from(body: Vec<u8>) -> Self {
        Self { body, file: None }
    }
}

/// A vfio-user connection to one QEMU. One thread receives, and any may send.
pub struct Connection {
    stream: UnixStream,
    /// Held while a message is being written.
    sending: Mutex<()>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream,
            sending: Mutex::new(()),
        }
    }

    /// Returns the socket to the VMM.
    pub fn socket(&self) -> &UnixStream {
        &self.stream
    }

    /// Receives the first message, VERSION, or returns `None` if the client sends anything else.
    pub fn receive_version(&self) -> io::Result<Option<Message>> {
        // The id and the command decide, since another kind of client may send less than a header.
        let mut header = [0; HEADER];
        (&self.stream).read_exact(&mut header[..4])?;
        if header[2..4] != command::VERSION.to_le_bytes() {
            return Ok(None);
        }
        self.receive_rest(header, 4, None).map(Some)
    }

    /// Returns the next message. The end of the connection is an error.
    pub fn receive(&self) -> io::Result<Message> {
        let mut header = [0; HEADER];
        loop {
            match self.stream.recv_with_fd(&mut header) {
                Ok((length, file)) => return self.receive_rest(header, length, file),
                Err(error) if error.errno() == libc::EINTR => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Reads the rest of a message, of whose header `received` bytes have arrived.
    fn receive_rest(
        &self,
        mut header: [u8; HEADER],
        received: usize,
        file: Option<File>,
    ) -> io::Result<Message> {
        (&self.stream).read_exact(&mut header[received..])?;
        let header = u128::from_le_bytes(header);
        let size = (header >> 32) as u32 as usize;
        if !(HEADER..=HEADER + MAX_BODY).contains(&size) {
            let reason = format!("a vfio-user message cannot have {size} bytes");
            return Err(io::Error::new(ErrorKind::InvalidData, reason));
        }
        let mut body = vec![0; size - HEADER];
        (&self.stream).read_exact(&mut body)?;
        Ok(Message {
            id: header as u16,
            command: (header >> 16) as u16,
            flags: (header >> 64) as u32,
            error: (header >> 96) as u32,
            body,
            file,
        })
    }

    /// Answers a request, unless it wants no answer.
    pub fn reply(&self, request: &Message, result: Result<Reply, Errno>) -> io::Result<()> {
        if request.flags & NO_REPLY != 0 {
            return Ok(());
        }
        let (flags, error, reply) = match result {
            Ok(reply) => (TYPE_REPLY, 0, reply),
            Err(errno) => (TYPE_REPLY | ERROR, errno as u32, Reply::default()),
        };
        let mut bytes = header(request.id, request.command, reply.body.len(), flags, error);
        bytes.extend(reply.body);
        self.send(&bytes, reply.file)
    }

    /// Asks QEMU to write at most [`MAX_DATA`] bytes of the guest's memory. It replies in order.
    pub fn send_dma_write(&self, id: u16, address: u64, data: &[u8]) -> io::Result<()> {
        let fields = [address, data.len() as u64].map(u64::to_le_bytes);
        let length = size_of_val(&fields) + data.len();
        let header = header(id, command::DMA_WRITE, length, TYPE_REQUEST, 0);
        self.send(&[&header, fields.as_flattened(), data].concat(), None)
    }

    /// Writes one whole message, with a file descriptor if there is one.
    fn send(&self, bytes: &[u8], file: Option<&File>) -> io::Result<()> {
        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let sent = match file {
            Some(file) => self.stream.send_with_fd(bytes, file.as_raw_fd())?,
            None => 0,
        };
        (&self.stream).write_all(&bytes[sent..])
    }

    /// Takes no more messages. Those that have arrived can still be received and answered.
    pub fn shutdown_read(&self) {
        // It fails only if QEMU has gone.
        drop(self.stream.shutdown(Shutdown::Read));
    }

    /// Ends the connection so that QEMU reads an end of file.
    ///
    /// Closing a socket that has unread data gives its peer `ECONNRESET`, on which QEMU 11.1
    /// aborts.
    pub fn close(&self) {
        drop(self.stream.shutdown(Shutdown::Both));
        drop(io::copy(&mut &self.stream, &mut io::sink()));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// Returns the header of a vfio-user message whose body has `body` bytes.
fn header(id: u16, command: u16, body: usize, flags: u32, error: u32) -> Vec<u8> {
    let first = u32::from(id) | (u32::from(command) << 16);
    [first, (HEADER + body) as u32, flags, error]
        .map(u32::to_le_bytes)
        .concat()
}
