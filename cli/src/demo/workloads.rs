//! What the demo's tasks run. They take their cues from files in their working directory, so the
//! story holds on a machine of any speed.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::exit;

/// While this file exists, the service is busy.
pub const RUSH: &str = "rush";
/// No job finishes before this file exists.
pub const RUSH_OVER: &str = "rush-over";

pub const SERVICE_QUIET_MIB: usize = 24;
pub const SERVICE_BUSY_MIB: usize = 320;
pub const JOB_MIB: usize = 96;

const MIB: usize = 1 << 20;
/// The busy service takes 1 MiB in each, slowly enough to watch.
const SERVICE_TICK: Duration = Duration::from_millis(25);
const JOB_DURATION: Duration = Duration::from_secs(10);
const BLOCK_BYTES: usize = 64 * 1024;
/// Should the demo itself be killed, its tasks still go away.
const LONGEST_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Subcommand)]
pub enum Workload {
    #[command(hide = true)]
    Service,
    #[command(hide = true)]
    Compress,
}

impl Workload {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Service => serve(),
            Self::Compress => compress()?,
        }
        Ok(exit::SUCCESS)
    }
}

fn serve() {
    let started = Instant::now();
    // Blocks this large are mapped one by one, so dropping them returns them to the kernel.
    let block = || std::hint::black_box(vec![1_u8; MIB]);
    let mut memory: Vec<_> = (0..SERVICE_QUIET_MIB).map(|_| block()).collect();
    while started.elapsed() < LONGEST_LIFE {
        if !Path::new(RUSH).exists() {
            memory.truncate(SERVICE_QUIET_MIB);
        } else if memory.len() < SERVICE_BUSY_MIB {
            memory.push(block());
        }
        std::thread::sleep(SERVICE_TICK);
    }
}

/// Compresses a log that it holds in memory, block by block, and checks each result.
fn compress() -> Result<()> {
    let started = Instant::now();
    let log = web_log().repeat(JOB_MIB);
    for block in log.chunks(BLOCK_BYTES).cycle() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(block)?;
        let mut restored = Vec::new();
        GzDecoder::new(encoder.finish()?.as_slice()).read_to_end(&mut restored)?;
        ensure!(restored == block, "a block did not survive compression");

        match started.elapsed() {
            age if age > LONGEST_LIFE => bail!("the demo that started this job has gone"),
            age if age > JOB_DURATION && Path::new(RUSH_OVER).exists() => break,
            _ => {}
        }
    }
    Ok(())
}

/// 1 MiB of it.
fn web_log() -> Vec<u8> {
    let lines = (0_u32..).flat_map(|request| {
        let [host, page, size, _] = request.wrapping_mul(0x9E37_79B9).to_be_bytes();
        format!("10.0.0.{host} GET /page/{page}?request={request} 200 {size}\n").into_bytes()
    });
    lines.take(MIB).collect()
}
