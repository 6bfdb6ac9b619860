//! Just enough of bpf(2) for two short programs, so that a build needs no BPF compiler.
//!
//! A program is attached by a link, which the kernel undoes when the agent's descriptor closes.
//! So nothing outlives the agent, however it ends.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::error::{Error, Result};

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP: i32 = 1;
const MAP_UPDATE: i32 = 2;
const MAP_DELETE: i32 = 3;
const PROGRAM_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;

const HASH_MAP: u32 = 1;
const ARRAY_MAP: u32 = 2;
const NO_PREALLOCATION: u32 = 1;
const CGROUP_PACKET_PROGRAM: u32 = 8;

pub(super) const MAP_LOOKUP_HELPER: i32 = 1;
pub(super) const CLOCK_HELPER: i32 = 5;
pub(super) const CGROUP_ID_HELPER: i32 = 79;

/// Offsets in the kernel's `__sk_buff`.
pub(super) const PACKET_LENGTH: i16 = 0;
pub(super) const PACKET_INTERFACE: i16 = 40;

#[derive(Clone, Copy, Debug)]
pub(super) enum Direction {
    In = 0,
    Out = 1,
}

/// # Safety
/// `attributes` must be laid out as `command` expects, and its pointers must be valid for it.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    (i32::try_from(result).ok().filter(|it| *it >= 0)).ok_or_else(io::Error::last_os_error)
}

/// # Safety
/// As [`bpf`], for a command that returns a new descriptor.
unsafe fn create<T>(what: &str, command: i32, attributes: &T) -> Result<OwnedFd> {
    // SAFETY: the caller's promise.
    let created = unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) };
    created.map_err(|cause| {
        let need = match cause.raw_os_error() {
            Some(libc::EPERM) => "root, with CAP_BPF and CAP_NET_ADMIN",
            _ => "Linux 5.8 with CONFIG_CGROUP_BPF",
        };
        Error::Unworkable(format!("cannot {what} ({cause}); that needs {need}"))
    })
}

fn number(fd: &impl AsRawFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// From an integer to `N` numbers.
#[derive(Debug)]
pub(super) struct Map<K, const N: usize>(OwnedFd, PhantomData<K>);

impl<const N: usize> Map<u32, N> {
    /// With the one key 0, whose value a program can address directly.
    pub fn cell() -> Result<Self> {
        Self::new(ARRAY_MAP, 1, 0)
    }
}

impl<const N: usize> Map<u64, N> {
    pub fn table(most_entries: u32) -> Result<Self> {
        Self::new(HASH_MAP, most_entries, NO_PREALLOCATION)
    }
}

impl<K: Copy, const N: usize> Map<K, N> {
    #[expect(clippy::cast_possible_truncation, reason = "they are a few bytes")]
    fn new(kind: u32, entries: u32, flags: u32) -> Result<Self> {
        let (key, value) = (size_of::<K>() as u32, size_of::<[u64; N]>() as u32);
        let attributes = [kind, key, value, entries, flags];
        // SAFETY: these are the command's first five fields, and none is a pointer.
        let fd = unsafe { create("make a BPF map", MAP_CREATE, &attributes) }?;
        Ok(Self(fd, PhantomData))
    }

    pub fn get(&self, key: K) -> Option<[u64; N]> {
        let mut value = [0; N];
        self.call(MAP_LOOKUP, key, Some(&mut value)).ok()?;
        Some(value)
    }

    pub fn set(&self, key: K, mut value: [u64; N]) -> io::Result<()> {
        self.call(MAP_UPDATE, key, Some(&mut value))
    }

    pub fn remove(&self, key: K) {
        let _ = self.call(MAP_DELETE, key, None);
    }

    fn call(&self, command: i32, key: K, value: Option<&mut [u64; N]>) -> io::Result<()> {
        #[repr(C)]
        struct Element {
            map: [u32; 2],
            key: u64,
            value: u64,
        }
        let element = Element {
            map: [number(&self.0), 0],
            key: (&raw const key) as u64,
            value: value.map_or(0, |value| value.as_mut_ptr() as u64),
        };
        // SAFETY: key and value have the sizes that the map was made with, and outlive the call.
        unsafe { bpf(command, &element) }.map(drop)
    }
}

/// A register is its number. A jump counts the instructions that it skips.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// The instructions, each named for what it does to its first register.
pub(super) mod op {
    use std::os::fd::AsRawFd;

    use super::{Instruction, Map};

    fn new(code: u8, to: u8, from: u8, offset: i16, immediate: i32) -> Instruction {
        let little = cfg!(target_endian = "little");
        Instruction {
            code,
            registers: if little {
                from << 4 | to
            } else {
                to << 4 | from
            },
            offset,
            immediate,
        }
    }

    pub fn set(to: u8, value: i32) -> Instruction {
        new(0xb7, to, 0, 0, value)
    }

    pub fn copy(to: u8, from: u8) -> Instruction {
        new(0xbf, to, from, 0, 0)
    }

    pub fn add_value(to: u8, value: i32) -> Instruction {
        new(0x07, to, 0, 0, value)
    }

    pub fn add(to: u8, from: u8) -> Instruction {
        new(0x0f, to, from, 0, 0)
    }

    pub fn subtract(to: u8, from: u8) -> Instruction {
        new(0x1f, to, from, 0, 0)
    }

    pub fn multiply(to: u8, from: u8) -> Instruction {
        new(0x2f, to, from, 0, 0)
    }

    pub fn shift_right(to: u8, bits: i32) -> Instruction {
        new(0x77, to, 0, 0, bits)
    }

    pub fn load_32(to: u8, base: u8, offset: i16) -> Instruction {
        new(0x61, to, base, offset, 0)
    }

    pub fn load(to: u8, base: u8, offset: i16) -> Instruction {
        new(0x79, to, base, offset, 0)
    }

    pub fn store(base: u8, offset: i16, from: u8) -> Instruction {
        new(0x7b, base, from, offset, 0)
    }

    pub fn add_atomically(base: u8, offset: i16, from: u8) -> Instruction {
        new(0xdb, base, from, offset, 0)
    }

    /// [`second_half`] must follow.
    pub fn map<const N: usize>(to: u8, map: &Map<u64, N>) -> Instruction {
        new(0x18, to, 1, 0, map.0.as_raw_fd())
    }

    /// The address of a cell's value. [`second_half`] must follow.
    pub fn cell<const N: usize>(to: u8, map: &Map<u32, N>) -> Instruction {
        new(0x18, to, 2, 0, map.0.as_raw_fd())
    }

    pub fn second_half() -> Instruction {
        new(0, 0, 0, 0, 0)
    }

    pub fn skip_if_zero(register: u8, count: i16) -> Instruction {
        new(0x15, register, 0, count, 0)
    }

    pub fn skip_unless_equal(register: u8, other: u8, count: i16) -> Instruction {
        new(0x5d, register, other, count, 0)
    }

    pub fn skip_if_above(register: u8, other: u8, count: i16) -> Instruction {
        new(0x2d, register, other, count, 0)
    }

    pub fn skip_if_above_value(register: u8, value: i32, count: i16) -> Instruction {
        new(0x25, register, 0, count, value)
    }

    pub fn call(helper: i32) -> Instruction {
        new(0x85, 0, 0, 0, helper)
    }

    pub fn exit() -> Instruction {
        new(0x95, 0, 0, 0, 0)
    }
}

/// A program that sees the packets of the sockets in and beneath one cgroup.
#[derive(Debug)]
pub(super) struct Filter {
    program: OwnedFd,
    direction: Direction,
    dir: PathBuf,
    /// With the inode of the cgroup that it is to.
    link: Option<(u64, OwnedFd)>,
}

impl Filter {
    pub fn attach(dir: PathBuf, direction: Direction, code: &[Instruction]) -> Result<Self> {
        #[repr(C)]
        struct Load {
            kind: u32,
            length: u32,
            code: u64,
            licence: u64,
            log_and_flags: [u32; 6],
            name: [u8; 16],
            offload_to: u32,
            direction: u32,
        }
        let load = Load {
            kind: CGROUP_PACKET_PROGRAM,
            length: u32::try_from(code.len()).unwrap_or(0),
            code: code.as_ptr() as u64,
            licence: c"Apache-2.0".as_ptr() as u64,
            log_and_flags: [0; 6],
            name: *b"gleaner\0\0\0\0\0\0\0\0\0",
            offload_to: 0,
            direction: direction as u32,
        };
        let mut filter = Self {
            // SAFETY: `Load` is the start of the command's fields, and its pointers outlive the call.
            program: unsafe { create("load a BPF program", PROGRAM_LOAD, &load) }?,
            direction,
            dir,
            link: None,
        };
        filter.follow().map(|()| filter)
    }

    /// Attaches it anew if the cgroup has been made again.
    pub fn follow(&mut self) -> Result<()> {
        use crate::error::Attempt;
        let cgroup = File::open(&self.dir).attempt("open", &self.dir)?;
        let inode = cgroup.metadata().attempt("open", &self.dir)?.ino();
        if self.link.as_ref().is_none_or(|(then, _)| *then != inode) {
            let what = format!("attach a BPF program to {}", self.dir.display());
            let (program, direction) = (number(&self.program), self.direction as u32);
            let attributes = [program, number(&cgroup), direction, 0];
            // SAFETY: these are the command's first four fields, and none is a pointer.
            self.link = Some((inode, unsafe { create(&what, LINK_CREATE, &attributes) }?));
        }
        Ok(())
    }
}
