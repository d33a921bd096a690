// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! A NIC as a PCI function, served over vfio-user to one guest after another.
//!
//! The `vfio_user` crate answers an error even where QEMU wants no reply, so no access here fails:
//! one that makes no sense reads as all ones and writes nothing, as on a bus.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::thread;

use cxi_sim::engine::Engine;
use cxi_sim::proto::regs::{self, BAR0_SIZE, BAR2_SIZE, VECTORS};
use vfio_bindings::bindings::vfio::{self, vfio_region_info, vfio_region_sparse_mmap_area};
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

use crate::config::{self, Config};
use crate::dma::{Backing, SHARED_MEMORY};
use crate::seat::{turn_away, Seat, HANDOVER};

const BAR0: u32 = vfio::VFIO_PCI_BAR0_REGION_INDEX;
const BAR2: u32 = vfio::VFIO_PCI_BAR2_REGION_INDEX;
const CONFIG: u32 = vfio::VFIO_PCI_CONFIG_REGION_INDEX;

/// An address at which every PC has RAM.
const SURELY_RAM: u64 = 16 << 20;

/// Starts the threads that serve a NIC.
pub fn start(
    engine: &Engine,
    nic: usize,
    listener: UnixListener,
    doorbells: Arc<MmapRegion>,
) -> io::Result<()> {
    let server = Server::from_owned_fd(
        listener.try_clone()?.into(),
        true,
        irqs(),
        regions(&doorbells),
    );
    let (engine, seat) = (engine.clone(), Arc::new(Mutex::new(Seat::default())));
    let watched = seat.clone();
    thread::Builder::new()
        .name(format!("nic{nic}-door"))
        .spawn(move || turn_away(nic, &listener, &watched))?;
    thread::Builder::new()
        .name(format!("nic{nic}"))
        .spawn(move || loop {
            let mut function = Function {
                engine: &engine,
                nic,
                doorbells: &doorbells,
                seat: &seat,
                connected: false,
                config: Config::default(),
                backing: Backing::default(),
                vectors: Arc::default(),
                warned: false,
            };
            if let Err(error @ vfio_user::Error::SocketAccept(_)) = server.run(&mut function) {
                cxi_sim::report(format_args!("nic{nic}: {error}"));
                thread::sleep(HANDOVER);
            }
        })?;
    Ok(())
}

fn irqs() -> Vec<IrqInfo> {
    let describe = |index| IrqInfo {
        index,
        flags: vfio::VFIO_IRQ_INFO_EVENTFD,
        count: if index == vfio::VFIO_PCI_MSIX_IRQ_INDEX {
            VECTORS as u32
        } else {
            0
        },
    };
    (0..vfio::VFIO_PCI_NUM_IRQS).map(describe).collect()
}

fn regions(doorbells: &MmapRegion) -> Vec<ServerRegion> {
    let describe = |index| {
        let trapped = vfio::VFIO_REGION_INFO_FLAG_READ | vfio::VFIO_REGION_INFO_FLAG_WRITE;
        let (size, flags) = match index {
            BAR0 => (BAR0_SIZE, trapped),
            BAR2 => (BAR2_SIZE, trapped | vfio::VFIO_REGION_INFO_FLAG_MMAP),
            CONFIG => (config::SIZE, trapped),
            _ => (0, 0),
        };
        let (size, argsz) = (size as u64, size_of::<vfio_region_info>() as u32);
        let file = doorbells.file_offset().filter(|_| index == BAR2);
        // The crate sends the descriptor only along with a list of areas.
        let area = SparseArea {
            area: vfio_region_sparse_mmap_area { offset: 0, size },
        };
        ServerRegion {
            region_info: vfio_region_info {
                argsz,
                flags,
                index,
                size,
                ..Default::default()
            },
            sparse_areas: file.map(|_| area).into_iter().collect(),
            mmap_fd: file.map(|file| file.file().as_raw_fd()),
        }
    };
    (0..vfio::VFIO_PCI_NUM_REGIONS).map(describe).collect()
}

/// One guest's view of a NIC.
struct Function<'a> {
    engine: &'a Engine,
    nic: usize,
    doorbells: &'a MmapRegion,
    seat: &'a Mutex<Seat>,
    connected: bool,
    config: Config,
    backing: Backing,
    vectors: Arc<Mutex<[Option<File>; VECTORS]>>,
    warned: bool,
}

impl Function<'_> {
    /// Gives the NIC to this guest. The server does not say when one connects, so each access asks.
    fn connect(&mut self) {
        if std::mem::replace(&mut self.connected, true) {
            return;
        }
        self.seat.lock().unwrap().take();
        let vectors = self.vectors.clone();
        let raise = move |vector: usize| {
            if let Some(Some(eventfd)) = vectors.lock().unwrap().get_mut(vector) {
                // It fails only if the counter is full, and then the interrupt is pending.
                drop(eventfd.write(&1u64.to_ne_bytes()));
            }
        };
        self.engine
            .with(|fabric, _| fabric.connect(self.nic, Box::new(raise)));
    }

    /// Says why the NIC cannot reach a guest's memory, once for each guest.
    fn warn(&mut self, reason: std::fmt::Arguments) {
        if !std::mem::replace(&mut self.warned, true) {
            cxi_sim::report(format_args!("nic{}: {reason}", self.nic));
        }
    }

    /// With `share=off`, QEMU sends a descriptor, but the guest's writes never reach its file.
    fn check_first_command(&mut self) {
        let header = self.engine.with(|fabric, _| {
            let [low, high] = [regs::ADMIN_BASE_LO, regs::ADMIN_BASE_HI]
                .map(|offset| u64::from(fabric.read_register(self.nic, offset)));
            fabric.memory(self.nic).peek((high << 32) | low)
        });
        if header == Some(0) {
            self.warn_unshared();
        }
    }

    fn warn_unshared(&mut self) {
        self.warn(format_args!(
            "the guest's memory is not shared; start QEMU with {SHARED_MEMORY}"
        ));
    }
}

impl Drop for Function<'_> {
    fn drop(&mut self) {
        if self.connected {
            self.engine.with(|fabric, _| fabric.disconnect(self.nic));
            self.seat.lock().unwrap().leave();
        }
    }
}

/// Whether an access is to whole registers of BAR0.
fn whole_registers(offset: usize, length: usize) -> bool {
    offset < BAR0_SIZE && matches!(length, 4 | 8) && offset % length == 0
}

impl ServerBackend for Function<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.connect();
        let (nic, offset) = (self.nic, offset as usize);
        data.fill(0xff);
        self.engine.with(|fabric, _| match region {
            _ if fabric.reads_all_ones(nic) => {}
            CONFIG => self.config.read(offset, data),
            BAR0 if whole_registers(offset, data.len()) => {
                for (offset, bytes) in (offset..).step_by(4).zip(data.chunks_exact_mut(4)) {
                    bytes.copy_from_slice(&fabric.read_register(nic, offset).to_le_bytes());
                }
            }
            BAR2 => drop(self.doorbells.as_volatile_slice().read_slice(data, offset)),
            _ => {}
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.connect();
        let (nic, offset) = (self.nic, offset as usize);
        match region {
            CONFIG => {
                self.config.write(offset, data);
                self.engine
                    .with(|fabric, _| fabric.set_bus_master(nic, self.config.bus_master()));
            }
            BAR0 if whole_registers(offset, data.len()) => {
                for (offset, bytes) in (offset..).step_by(4).zip(data.chunks_exact(4)) {
                    let value = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
                    if offset == regs::ADMIN_TAIL && value == 1 {
                        self.check_first_command();
                    }
                    self.engine.write_register(nic, offset, value);
                }
            }
            BAR2 => drop(self.doorbells.as_volatile_slice().write_slice(data, offset)),
            _ => {}
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        self.connect();
        let Some(file) = file else {
            // ROMs and frame buffers come without a descriptor too, and do no harm.
            if SURELY_RAM.checked_sub(address).is_some_and(|at| at < size) {
                self.warn_unshared();
            }
            return Ok(());
        };
        let writable = flags.contains(DmaMapFlags::WRITE);
        let result = self.backing.region(file, offset, size).and_then(|region| {
            self.engine
                .with(|fabric, _| {
                    fabric
                        .memory(self.nic)
                        .map(address, size, region, offset as usize, writable)
                })
                .map_err(|error| io::Error::other(format!("{error:?}")))
        });
        if let Err(error) = result {
            self.warn(format_args!(
                "cannot map the guest's memory at {address:#x}: {error}"
            ));
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.engine.with(|fabric, _| {
            if flags.contains(DmaUnmapFlags::UNMAP_ALL) {
                fabric.memory(self.nic).clear();
            } else {
                fabric.memory(self.nic).unmap(address, size);
            }
        });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.connect();
        self.config = Config::default();
        self.engine.with(|fabric, _| {
            fabric.set_bus_master(self.nic, false);
            fabric.reset(self.nic);
        });
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        if index != vfio::VFIO_PCI_MSIX_IRQ_INDEX || flags & vfio::VFIO_IRQ_SET_ACTION_TRIGGER == 0
        {
            return Ok(());
        }
        let mut vectors = self.vectors.lock().unwrap();
        if flags & vfio::VFIO_IRQ_SET_DATA_EVENTFD != 0 {
            let mut eventfds = eventfds.into_iter();
            let named = vectors.iter_mut().skip(start as usize).take(count as usize);
            named.for_each(|vector| *vector = eventfds.next());
        } else if count == 0 {
            *vectors = Default::default();
        }
        Ok(())
    }
}
