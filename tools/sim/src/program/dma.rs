// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC's access to its guest's memory: the mappings that QEMU announces, the writes that go
//! through QEMU, and the warning for memory that is out of reach.

use std::fs::File;
use std::ops::Range;
use std::sync::{mpsc, Arc, Once, OnceLock};
use std::{fmt, io, thread};

use crate::engine::Engine;
use crate::memory::Vmm;
use crate::proto::regs;
use vfio_bindings::bindings::vfio;

use super::backing::BackingFiles;
use super::vfio_user::{Connection, Errno, FieldReader};

/// The QEMU options that give a guest memory which the model can map.
pub const SHARED_MEMORY: &str =
    "-machine q35,memory-backend=ram -object memory-backend-memfd,id=ram,size=2G,share=on";

/// Addresses at which a PC has RAM or nothing.
const LOW_RAM: Range<u64> = 1 << 20..2 << 30;
/// Where RAM goes on after the PCI hole. Firmware may put devices' memory there too.
const HIGH_RAM: u64 = 4 << 30;

/// Prints why a NIC cannot reach its guest's memory, at most once for each guest.
struct OnceWarning {
    nic: usize,
    once: Once,
}

impl OnceWarning {
    /// Prints the warning, unless one has been printed for this guest.
    fn warn(&self, reason: fmt::Arguments) {
        self.once
            .call_once(|| crate::report(format_args!("nic{}: {reason}", self.nic)));
    }

    /// Warns that QEMU does not share the memory at `address`, and says which options would.
    fn unshared(&self, address: u64) {
        self.warn(format_args!(
            "the guest's memory is not shared at {address:#x}; every memory backend must be a memfd \
             or a file with share=on, as in {SHARED_MEMORY}"
        ));
    }
}

/// The model's [`Vmm`] for QEMU: it queues writes for the thread that sends DMA_WRITE.
struct Qemu {
    connection: Arc<Connection>,
    /// Most guests never need that thread, so the first write starts it.
    writes: OnceLock<mpsc::Sender<(u64, Vec<u8>)>>,
    warning: Arc<OnceWarning>,
}

impl Qemu {
    /// Starts the thread that sends DMA_WRITE, so that the fabric never waits for the socket, and
    /// returns its queue. The thread ends when the NIC is disconnected.
    fn start_writer(&self) -> mpsc::Sender<(u64, Vec<u8>)> {
        let (writes, queue) = mpsc::channel::<(u64, Vec<u8>)>();
        let (nic, connection) = (self.warning.nic, self.connection.clone());
        let started = thread::Builder::new()
            .name(format!("nic{nic}-dma"))
            .spawn(move || {
                queue.iter().zip(0u64..).try_for_each(|(write, id)| {
                    connection.send_dma_write(id as u16, write.0, &write.1)
                })
            });
        if let Err(error) = started {
            crate::report(format_args!("nic{nic}: closing a connection: {error}"));
            self.connection.shutdown_read();
        }
        writes
    }
}

impl Vmm for Qemu {
    fn write(&self, address: u64, data: Vec<u8>) {
        let writes = self.writes.get_or_init(|| self.start_writer());
        // It fails only if the connection is ending.
        drop(writes.send((address, data)));
    }

    fn report_unshared(&self, address: u64) {
        self.warning.unshared(address);
    }
}

/// Handles one guest's DMA messages of vfio-user, and keeps its NIC's mappings up to date.
pub struct GuestDma<'a> {
    engine: &'a Engine,
    nic: usize,
    backing: BackingFiles,
    warning: Arc<OnceWarning>,
    /// Whether the device has been written to. Until then, firmware has not given it or any other
    /// device an address.
    accessed: bool,
}

impl<'a> GuestDma<'a> {
    /// Connects a NIC's DMA to its QEMU.
    pub fn new(engine: &'a Engine, nic: usize, connection: &Arc<Connection>) -> Self {
        let warning = Arc::new(OnceWarning {
            nic,
            once: Once::new(),
        });
        let qemu = Qemu {
            connection: connection.clone(),
            writes: OnceLock::new(),
            warning: warning.clone(),
        };
        engine.with(|fabric, _| fabric.memory(nic).set_vmm(Box::new(qemu)));
        Self {
            engine,
            nic,
            backing: BackingFiles::new(connection.socket()),
            warning,
            accessed: false,
        }
    }

    /// Records that the guest has written to the device, so firmware may have placed BARs.
    pub fn note_device_access(&mut self) {
        self.accessed = true;
    }

    /// Handles QEMU's reply to a DMA_WRITE: warns if it failed, and tells the NIC that it is over.
    pub fn finish_write(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.warning
                .warn(format_args!("QEMU could not write guest memory: {error}"));
        }
        self.engine
            .with(|fabric, now| fabric.finish_write(self.nic, now));
    }

    /// Executes DMA_MAP: lets the NIC reach a range of guest memory. QEMU would stop the guest on
    /// an error, so memory that cannot be mapped is only left out of the NIC's reach.
    pub fn map(&mut self, mut fields: FieldReader, file: Option<File>) -> Result<(), Errno> {
        let (_size, flags) = (fields.u32()?, fields.u32()?);
        let (offset, address, size) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let writable = flags & vfio::VFIO_DMA_MAP_FLAG_WRITE != 0;
        let has_file = file.is_some();
        let region = file.map_or(Ok(None), |file| self.backing.region(file, offset, size));
        let result = region.and_then(|region| {
            // ROMs and frame buffers come without a file too, and do no harm until they are used.
            if region.is_none() && writable && (has_file || self.is_ram(address, size)) {
                self.warning.unshared(address);
            }
            self.engine.with(|fabric, _| {
                let memory = fabric.memory(self.nic);
                match region {
                    Some(region) => memory.map(address, size, region, offset as usize, writable),
                    None => memory.map_unshared(address, size),
                }
            })
        });
        if let Err(error) = result {
            self.warning.warn(format_args!(
                "cannot map the guest's memory at {address:#x}: {error}"
            ));
        }
        Ok(())
    }

    /// Guesses from its address whether a range is RAM, rather than a ROM or a device's memory.
    fn is_ram(&self, address: u64, size: u64) -> bool {
        (address < LOW_RAM.end && address.saturating_add(size) > LOW_RAM.start)
            || (address >= HIGH_RAM && !self.accessed)
    }

    /// Executes DMA_UNMAP: removes a range of the NIC's DMA mappings, or all of them.
    pub fn unmap(&self, mut fields: FieldReader) -> Result<(), Errno> {
        let (_size, flags) = (fields.u32()?, fields.u32()?);
        let (address, size) = (fields.u64()?, fields.u64()?);
        self.engine.with(|fabric, _| {
            if flags & vfio::VFIO_DMA_UNMAP_FLAG_ALL != 0 {
                fabric.memory(self.nic).clear();
            } else {
                fabric.memory(self.nic).unmap(address, size);
            }
        });
        Ok(())
    }

    /// Warns if the first admin command reads as zero. That reveals `share=off` when the model
    /// cannot inspect QEMU's process, since the guest's writes then never reach the file.
    pub fn check_first_command(&self) {
        self.engine.with(|fabric, _| {
            let [low, high] = [regs::ADMIN_BASE_LO, regs::ADMIN_BASE_HI]
                .map(|offset| u64::from(fabric.read_register(self.nic, offset)));
            let queue = (high << 32) | low;
            if fabric.memory(self.nic).peek(queue) == Some(0) {
                self.warning.unshared(queue);
            }
        });
    }
}
