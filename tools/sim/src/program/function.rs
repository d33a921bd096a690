// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC as a PCI function, served over vfio-user to one guest.
//!
//! No access to a region fails: one that makes no sense reads as all ones and writes nothing, as on
//! a bus.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::engine::Engine;
use crate::proto::portals::BAR4_SIZE;
use crate::proto::regs::{self, BAR0_SIZE, BAR2_SIZE, VECTORS};
use vfio_bindings::bindings::vfio;
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

use super::config_space::{self, ConfigSpace};
use super::dma::GuestDma;
use super::vfio_user::{command, Connection, Errno, FieldReader, Message, Reply, MAX_DATA};

const BAR0: u32 = vfio::VFIO_PCI_BAR0_REGION_INDEX;
const BAR2: u32 = vfio::VFIO_PCI_BAR2_REGION_INDEX;
/// The region of the counting events' doorbells.
const BAR4: u32 = vfio::VFIO_PCI_BAR4_REGION_INDEX;
const CONFIG: u32 = vfio::VFIO_PCI_CONFIG_REGION_INDEX;

/// Serves a NIC to one QEMU until the connection ends. `version` is that QEMU's first message.
pub fn serve(
    engine: &Engine,
    nic: usize,
    doorbells: &MmapRegion,
    connection: &Arc<Connection>,
    version: Message,
) -> io::Result<()> {
    let mut function = PciFunction::connect(engine, nic, doorbells, connection)?;
    let mut message = version;
    loop {
        match message.outcome() {
            Some(outcome) => function.dma.finish_write(outcome),
            None => {
                let result = function.execute(&mut message);
                connection.reply(&message, result)?;
            }
        }
        message = connection.receive()?;
    }
}

/// A NIC as the PCI function that one guest sees: configuration space, BARs, MSI-X vectors and DMA.
struct PciFunction<'a> {
    engine: &'a Engine,
    nic: usize,
    doorbells: &'a MmapRegion,
    config: ConfigSpace,
    dma: GuestDma<'a>,
    vectors: Arc<Mutex<[Option<File>; VECTORS]>>,
}

impl Drop for PciFunction<'_> {
    fn drop(&mut self) {
        self.engine.with(|fabric, _| fabric.disconnect(self.nic));
    }
}

/// Whether an access is to whole registers of BAR0.
fn is_register_access(offset: usize, length: usize) -> bool {
    offset < BAR0_SIZE && matches!(length, 4 | 8) && offset % length == 0
}

/// Returns the reply to VERSION: the protocol's version and the server's limits.
fn version() -> Reply<'static> {
    let capabilities = serde_json::json!({
        "capabilities": {"max_msg_fds": 1, "max_data_xfer_size": MAX_DATA},
    });
    // Major 0 and minor 0, then a C string.
    let mut reply = Reply::new(&[0], &[]);
    reply.body.extend(format!("{capabilities}\0").bytes());
    reply
}

/// Returns the reply to DEVICE_GET_INFO.
fn device_info() -> Reply<'static> {
    const SIZE: u32 = 16;
    let flags = vfio::VFIO_DEVICE_FLAGS_PCI | vfio::VFIO_DEVICE_FLAGS_RESET;
    let (regions, irqs) = (vfio::VFIO_PCI_NUM_REGIONS, vfio::VFIO_PCI_NUM_IRQS);
    Reply::new(&[SIZE, flags, regions, irqs], &[])
}

/// Answers DEVICE_GET_IRQ_INFO. The only interrupts are MSI-X.
fn irq_info(mut fields: FieldReader) -> Result<Reply<'static>, Errno> {
    let (_size, _flags, index) = (fields.u32()?, fields.u32()?, fields.u32()?);
    let count = match index {
        vfio::VFIO_PCI_MSIX_IRQ_INDEX => VECTORS as u32,
        0..vfio::VFIO_PCI_NUM_IRQS => 0,
        _ => return Err(libc::EINVAL),
    };
    let size = size_of::<vfio::vfio_irq_info>() as u32;
    let flags = vfio::VFIO_IRQ_INFO_EVENTFD;
    Ok(Reply::new(&[size, flags, index, count], &[]))
}

impl<'a> PciFunction<'a> {
    /// Attaches the guest on `connection` to a NIC. Dropping the result detaches it.
    fn connect(
        engine: &'a Engine,
        nic: usize,
        doorbells: &'a MmapRegion,
        connection: &Arc<Connection>,
    ) -> io::Result<Self> {
        let function = Self {
            engine,
            nic,
            doorbells,
            config: ConfigSpace::default(),
            dma: GuestDma::new(engine, nic, connection),
            vectors: Arc::default(),
        };
        let vectors = function.vectors.clone();
        let raise = move |vector: usize| {
            if let Some(Some(eventfd)) = vectors.lock().unwrap().get_mut(vector) {
                // It fails only if the counter is full, and then the interrupt is pending.
                drop(eventfd.write(&1u64.to_ne_bytes()));
            }
        };
        engine.with(|fabric, _| fabric.connect(nic, Box::new(raise)));
        Ok(function)
    }

    /// Executes one vfio-user request, and returns its reply.
    fn execute(&mut self, request: &mut Message) -> Result<Reply<'a>, Errno> {
        let (mut fields, file) = (FieldReader(&request.body), request.file.take());
        match request.command {
            command::VERSION => Ok(version()),
            command::DEVICE_GET_INFO => Ok(device_info()),
            command::DEVICE_GET_REGION_INFO => self.region_info(fields),
            command::DEVICE_GET_IRQ_INFO => irq_info(fields),
            command::DEVICE_SET_IRQS => self.set_irqs(fields, file).map(|()| Reply::default()),
            command::DEVICE_RESET => {
                self.reset();
                Ok(Reply::default())
            }
            command::DMA_MAP => self.dma.map(fields, file).map(|()| Reply::default()),
            command::DMA_UNMAP => self.dma.unmap(fields).map(|()| request.body.clone().into()),
            command::REGION_READ | command::REGION_WRITE => {
                let (offset, region, count) = (fields.u64()?, fields.u32()?, fields.u32()?);
                let mut reply = Reply::new(&[], &[offset]).and(&[region, count], &[]);
                let (offset, count, start) = (offset as usize, count as usize, reply.body.len());
                if request.command == command::REGION_WRITE {
                    self.region_write(region, offset, fields.0.get(..count).ok_or(libc::EINVAL)?);
                } else if count <= MAX_DATA {
                    reply.body.resize(start + count, 0xff);
                    self.region_read(region, offset, &mut reply.body[start..]);
                } else {
                    return Err(libc::EINVAL);
                }
                Ok(reply)
            }
            _ => Err(libc::ENOSYS),
        }
    }

    /// Answers DEVICE_GET_REGION_INFO. BAR2 comes with a file, for QEMU to map.
    fn region_info(&self, mut fields: FieldReader) -> Result<Reply<'a>, Errno> {
        let (_size, _flags, index) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let trapped = vfio::VFIO_REGION_INFO_FLAG_READ | vfio::VFIO_REGION_INFO_FLAG_WRITE;
        let (length, flags) = match index {
            BAR0 => (BAR0_SIZE, trapped),
            BAR2 => (BAR2_SIZE, trapped | vfio::VFIO_REGION_INFO_FLAG_MMAP),
            BAR4 => (BAR4_SIZE, trapped),
            CONFIG => (config_space::SIZE, trapped),
            0..vfio::VFIO_PCI_NUM_REGIONS => (0, 0),
            _ => return Err(libc::EINVAL),
        };
        let size = size_of::<vfio::vfio_region_info>() as u32;
        let file = self.doorbells.file_offset().filter(|_| index == BAR2);
        Ok(Reply {
            file: file.map(|file| file.file()),
            // It has no capabilities, and starts at offset 0 of its file.
            ..Reply::new(&[size, flags, index, 0], &[length as u64, 0])
        })
    }

    /// Executes REGION_READ. `data` starts as all ones, and stays so if the access is invalid.
    fn region_read(&self, region: u32, offset: usize, data: &mut [u8]) {
        let nic = self.nic;
        self.engine.read(|fabric| match region {
            _ if fabric.reads_all_ones(nic) => {}
            CONFIG => self.config.read(offset, data),
            BAR0 if is_register_access(offset, data.len()) => {
                for (offset, bytes) in (offset..).step_by(4).zip(data.chunks_exact_mut(4)) {
                    bytes.copy_from_slice(&fabric.read_register(nic, offset).to_le_bytes());
                }
            }
            BAR2 => drop(self.doorbells.as_volatile_slice().read_slice(data, offset)),
            _ => {}
        });
    }

    /// Executes REGION_WRITE, to configuration space or a BAR.
    fn region_write(&mut self, region: u32, offset: usize, data: &[u8]) {
        let nic = self.nic;
        self.dma.note_device_access();
        match region {
            CONFIG => {
                self.config.write(offset, data);
                self.engine
                    .with(|fabric, _| fabric.set_bus_master(nic, self.config.bus_master()));
            }
            BAR0 if is_register_access(offset, data.len()) => {
                for (offset, bytes) in (offset..).step_by(4).zip(data.chunks_exact(4)) {
                    let value = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
                    if matches!(offset, regs::ADMIN_TAIL | regs::ADMIN_POLL) && value == 1 {
                        self.dma.check_first_command();
                    }
                    self.engine.write_register(nic, offset, value);
                }
            }
            BAR2 => drop(self.doorbells.as_volatile_slice().write_slice(data, offset)),
            BAR4 if offset < BAR4_SIZE => {
                if let Ok(value) = data.try_into().map(u64::from_le_bytes) {
                    (self.engine).with(|fabric, now| fabric.ring_counter(nic, offset, value, now));
                }
            }
            _ => {}
        }
    }

    /// Executes DEVICE_RESET: resets configuration space and the NIC.
    fn reset(&mut self) {
        self.config = ConfigSpace::default();
        self.engine.with(|fabric, _| {
            fabric.set_bus_master(self.nic, false);
            fabric.reset(self.nic);
        });
    }

    /// Executes DEVICE_SET_IRQS: sets or clears the eventfds that raise the MSI-X vectors.
    fn set_irqs(&self, mut fields: FieldReader, mut eventfd: Option<File>) -> Result<(), Errno> {
        let (_size, flags, index) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (start, count) = (fields.u32()?, fields.u32()?);
        if index != vfio::VFIO_PCI_MSIX_IRQ_INDEX || flags & vfio::VFIO_IRQ_SET_ACTION_TRIGGER == 0
        {
            return Ok(());
        }
        let mut vectors = self.vectors.lock().unwrap();
        if flags & vfio::VFIO_IRQ_SET_DATA_EVENTFD != 0 {
            let named = vectors.iter_mut().skip(start as usize).take(count as usize);
            named.for_each(|vector| *vector = eventfd.take());
        } else if count == 0 {
            *vectors = Default::default();
        }
        Ok(())
    }
}
