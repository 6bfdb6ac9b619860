//! Holds what the revocable tier sends on one interface to a rate.
//!
//! The limit is on the tier's cgroup. The interface and its queueing discipline are only read, so
//! the host's own packets take the path that they always did, and there is nothing to put back.

use std::io;
use std::os::fd::AsRawFd;

use nix::net::if_::if_nametoindex;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use super::bpf::{self, Direction, Filter, Instruction, Map, op};
use super::unified_dir;
use crate::error::{Error, Result};
use crate::kernel;
use crate::placement::{Layout, Tier};

/// How far ahead of its rate the tier may get. Past half of it, TCP is told to slow down.
const BURST_NANOS: i32 = 100_000_000;
/// Up to this size a packet may get twice as far ahead, so that downloads are still acknowledged.
const SMALL_PACKET_BYTES: i32 = 128;

const PASS: i32 = 1;
/// Unlike a plain drop, the sender takes it for a full queue and not for an error.
const DROP_AS_CONGESTED: i32 = 2;
const PASS_AS_CONGESTED: i32 = 3;

/// Cumulative bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Egress {
    /// By everyone, as the interface counts.
    pub total: u64,
    /// By the revocable tier, without the link's own headers.
    pub revocable: u64,
    /// Of the revocable tier, and either dropped or passed with a sign to slow down.
    pub held_back: u64,
}

/// Dropping it lifts the limit.
#[derive(Debug)]
pub struct EgressGate {
    interface: String,
    filter: Filter,
    /// The interface's index, and the nanoseconds that a KiB takes; 0 is no limit.
    settings: Map<u32, 2>,
    /// Bytes sent, bytes held back, and the time by which what was sent is paid for.
    state: Map<u32, 3>,
    nanos_per_kib: u64,
}

impl EgressGate {
    /// The interface need not exist yet.
    pub(crate) fn open(layout: &Layout, interface: &str) -> Result<Self> {
        let dir = unified_dir(&layout.tier(Tier::Revocable).containers)?;
        let (settings, state) = (Map::cell()?, Map::cell()?);
        Ok(Self {
            interface: interface.to_owned(),
            filter: Filter::attach(dir, Direction::Out, &policer(&settings, &state))?,
            settings,
            state,
            nanos_per_kib: 0,
        })
    }

    /// Also follows an interface or a tier that has been made again.
    pub fn read(&mut self) -> Result<Egress> {
        self.filter.follow()?;
        self.write_settings()?;
        let table = kernel::read("/proc/net/dev".as_ref())?;
        let total = sent_bytes(&table, &self.interface).ok_or_else(|| self.missing())?;
        let [revocable, held_back, _] = self.state.get(0).ok_or_else(|| self.missing())?;
        Ok(Egress {
            total,
            revocable,
            held_back,
        })
    }

    pub fn limit(&mut self, bytes_per_second: Option<u64>) -> Result<()> {
        let nanos = |rate: u64| (1024 * 1_000_000_000 / rate.max(1024)).max(1);
        self.nanos_per_kib = bytes_per_second.map_or(0, nanos);
        self.write_settings()
    }

    /// In bytes a second, as the driver says. Virtual interfaces often do not.
    pub fn speed(&self) -> Option<u64> {
        const GET_SETTINGS: u32 = 1;
        let flags = SockFlag::SOCK_CLOEXEC;
        let socket = socket(AddressFamily::Unix, SockType::Datagram, flags, None).ok()?;
        // `ethtool_cmd`. sysfs has the speed too, but of the namespace that mounted it.
        let mut settings = [0_u16; 22];
        let command = GET_SETTINGS.to_ne_bytes();
        settings[0] = u16::from_ne_bytes([command[0], command[1]]);
        settings[1] = u16::from_ne_bytes([command[2], command[3]]);
        // SAFETY: all zeroes are a valid `ifreq`, its name stays terminated, and the kernel
        // writes 44 bytes through its pointer.
        let result = unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            let name = self.interface.bytes().take(libc::IFNAMSIZ - 1);
            for (to, from) in request.ifr_name.iter_mut().zip(name) {
                *to = libc::c_char::from_ne_bytes([from]);
            }
            request.ifr_ifru.ifru_data = settings.as_mut_ptr().cast();
            libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
        };
        let megabits = u32::from(settings[14]) << 16 | u32::from(settings[6]);
        let is_known = result == 0 && ![0, u16::MAX.into(), u32::MAX].contains(&megabits);
        is_known.then(|| u64::from(megabits) * 125_000)
    }

    fn write_settings(&self) -> Result<()> {
        let index = if_nametoindex(self.interface.as_str()).map_err(|_| self.missing())?;
        let settings = [index.into(), self.nanos_per_kib];
        self.settings.set(0, settings).map_err(|cause: io::Error| {
            Error::Unworkable(format!("cannot write to a BPF map: {cause}"))
        })
    }

    fn missing(&self) -> Error {
        Error::Unworkable(format!(
            "there is no interface {:?}; `ip link` lists them",
            self.interface
        ))
    }
}

/// Lines such as "eth0: RECEIVED (and 7 more counters) SENT ...".
fn sent_bytes(table: &str, interface: &str) -> Option<u64> {
    let mut rows = table.lines().filter_map(|line| line.split_once(':'));
    let (_, counters) = rows.find(|(name, _)| name.trim() == interface)?;
    kernel::number(counters.split_ascii_whitespace().nth(8)?)
}

/// CPUs that race for the time that is due may let a little more through, which needs no lock.
fn policer(settings: &Map<u32, 2>, state: &Map<u32, 3>) -> [Instruction; 35] {
    // Registers: 6 the packet, then its length; 7 the settings, then the price; 8 the state;
    // 9 the verdict.
    let (index, price) = (0, 8);
    let (sent, held_back, due) = (0, 8, 16);
    [
        op::copy(6, 1),
        op::cell(7, settings),
        op::second_half(),
        op::cell(8, state),
        op::second_half(),
        op::set(9, PASS),
        op::load_32(1, 6, bpf::PACKET_INTERFACE),
        op::load(2, 7, index),
        op::skip_unless_equal(1, 2, 24),
        op::load_32(6, 6, bpf::PACKET_LENGTH),
        op::load(7, 7, price),
        op::skip_if_zero(7, 20),
        // 1 is when the tier is next due, but no earlier than now; 2 is how far ahead that is.
        op::call(bpf::CLOCK_HELPER),
        op::load(1, 8, due),
        op::skip_if_above(1, 0, 1),
        op::copy(1, 0),
        op::copy(2, 1),
        op::subtract(2, 0),
        op::set(3, BURST_NANOS / 2),
        op::skip_if_above(3, 2, 8),
        // It is well ahead.
        op::add_atomically(8, held_back, 6),
        op::set(3, BURST_NANOS),
        op::skip_if_above_value(6, SMALL_PACKET_BYTES, 1),
        op::set(3, 2 * BURST_NANOS),
        op::skip_if_above(3, 2, 2),
        op::set(0, DROP_AS_CONGESTED),
        op::exit(),
        op::set(9, PASS_AS_CONGESTED),
        // It pays.
        op::multiply(7, 6),
        op::shift_right(7, 10),
        op::add(1, 7),
        op::store(8, due, 1),
        op::add_atomically(8, sent, 6),
        op::copy(0, 9),
        op::exit(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_is_found_by_its_whole_name() {
        let table = "Inter-|Receive|Transmit\n veth0: 1 0 0 0 0 0 0 0 22 0\n  eth0:3 0 0 0 0 0 0 0 44 0\nbad: 1\n";
        let sent = ["eth0", "veth0", "eth", "bad"].map(|name| sent_bytes(table, name));
        assert_eq!(sent, [Some(44), Some(22), None, None]);
    }
}
