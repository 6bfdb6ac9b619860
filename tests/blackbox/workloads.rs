//! The test binary as a task: `blackbox workload STEP...` takes the steps in order, then exits 0.
//!
//! | step | what it does |
//! |---|---|
//! | `say WORD`, `warn WORD` | prints a line to stdout, or to stderr |
//! | `touch FILE` | makes the file |
//! | `pid FILE` | writes its pid there, for `World::wait_for_pid` |
//! | `append FILE WORD` | adds a line to the file |
//! | `await FILE` | waits until the file exists |
//! | `sleep MILLISECONDS`, `stay` | pauses for that long, or until killed |
//! | `exit CODE` | exits |
//! | `hold MIB` | takes and touches that much more memory |
//! | `grow MIB MILLISECONDS` | the same, 1 MiB at a time with that pause between |
//! | `slurp MIB` | the same in one `read`, which must not fail or fall short |
//! | `share MIB` | takes and touches that much shared memory, which ends with it |
//! | `free` | gives all of it back |
//! | `spin THREADS` | burns CPU in the background |
//! | `fork COUNT` | starts children that stay, and prints `forked N`: as many as it was allowed |
//! | `churn` | starts and reaps short-lived children in the background |
//! | `daemonize` | exits, and takes the other steps in a child with a session of its own |
//! | `fill FILE MIB` | writes a file and syncs it: in `/dev/shm` for tmpfs |
//! | `reread FILE` | reads the file over and over in the background |
//! | `read-disk FILE MILLISECONDS` | reads the file past the cache in the background, with that pause after each MiB |
//! | `send ADDRESS` | sends on one TCP connection in the background, as fast as it can |
//! | `flood MIB` | prints that much in numbered lines of 64 bytes |
//! | `ignore-term` | ignores SIGTERM |
//! | `exit-on-term CODE` | prints `terminated` on SIGTERM, and exits |
//!
//! `%a` in a step stands for `GLEANER_ATTEMPT`, and `%p` for the pid. `bench/loads.rs` has more steps.
//! No workload lives longer than 15 minutes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{self, ExitCode};
use std::str::FromStr;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{env, hint, thread};

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, alarm, fork, pause, setsid};

pub const MODE: &str = "workload";

const MIB: usize = 1 << 20;
const LIFETIME_SECONDS: u32 = 900;

static CODE_ON_TERM: AtomicI32 = AtomicI32::new(0);

pub struct Steps(std::vec::IntoIter<String>);

impl Steps {
    pub fn word(&mut self) -> String {
        self.0.next().expect("a step lacks an argument")
    }

    pub fn number<T: FromStr>(&mut self) -> T {
        let word = self.word();
        word.parse()
            .unwrap_or_else(|_| panic!("{word} is not a number"))
    }
}

pub fn main() -> ExitCode {
    alarm::set(LIFETIME_SECONDS);
    let attempt = env::var("GLEANER_ATTEMPT").unwrap_or_default();
    let words: Vec<_> = env::args()
        .skip(2)
        .map(|word| word.replace("%a", &attempt))
        .map(|word| word.replace("%p", &process::id().to_string()))
        .collect();
    let mut steps = Steps(words.into_iter());
    let mut held = Vec::new();
    while let Some(step) = steps.0.next() {
        match step.as_str() {
            "say" => println!("{}", steps.word()),
            "warn" => eprintln!("{}", steps.word()),
            "touch" => fs::write(steps.word(), "").unwrap(),
            "pid" => fs::write(steps.word(), format!("{}\n", process::id())).unwrap(),
            "append" => append(&steps.word(), &steps.word()),
            "await" => await_file(&steps.word()),
            "sleep" => thread::sleep(Duration::from_millis(steps.number())),
            "stay" => stay(),
            "exit" => return ExitCode::from(steps.number::<u8>()),
            "hold" => grow(&mut held, steps.number(), Duration::ZERO),
            "grow" => grow(
                &mut held,
                steps.number(),
                Duration::from_millis(steps.number()),
            ),
            "slurp" => held.push(slurp(steps.number())),
            "share" => share(steps.number()),
            "free" => held.clear(),
            "spin" => (0..steps.number()).for_each(|_: u32| forever(|| hint::black_box(()))),
            "fork" => {
                let forked = (0..steps.number()).map_while(|_: u32| child(stay)).count();
                println!("forked {forked}");
            }
            "churn" => forever(|| {
                if let Some(pid) = child(|| ()) {
                    let _ = waitpid(pid, None);
                }
            }),
            "daemonize" => daemonize(),
            "fill" => fill(&steps.word(), steps.number()),
            "reread" => reread(steps.word()),
            "read-disk" => read_disk(&steps.word(), Duration::from_millis(steps.number())),
            "send" => send(&steps.word()),
            "flood" => flood(steps.number()),
            "ignore-term" => on_term(SigHandler::SigIgn),
            "exit-on-term" => {
                CODE_ON_TERM.store(steps.number(), Ordering::Relaxed);
                on_term(SigHandler::Handler(exit_politely));
            }
            other => crate::bench::loads::take(other, &mut steps),
        }
    }
    ExitCode::SUCCESS
}

fn append(file: &str, word: &str) {
    let mut file = OpenOptions::new()
        .create(true)
        .append(true)
        .open(file)
        .unwrap();
    file.write_all(format!("{word}\n").as_bytes()).unwrap();
}

fn await_file(file: &str) {
    while !Path::new(file).exists() {
        thread::sleep(Duration::from_millis(20));
    }
}

fn stay() {
    loop {
        pause();
    }
}

pub fn forever(mut work: impl FnMut() + Send + 'static) {
    thread::spawn(move || {
        loop {
            work();
        }
    });
}

fn grow(held: &mut Vec<Vec<u8>>, mebibytes: usize, pause: Duration) {
    for _ in 0..mebibytes {
        // Zeroed pages are not there until written to, and one byte a page is quick to emulate.
        let mut block = vec![0u8; MIB];
        block.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        held.push(hint::black_box(block));
        thread::sleep(pause);
    }
}

fn slurp(mebibytes: usize) -> Vec<u8> {
    let mut block = vec![0u8; mebibytes * MIB];
    let count = File::open("/dev/zero").unwrap().read(&mut block).unwrap();
    assert_eq!(count, block.len());
    block
}

fn share(mebibytes: usize) {
    let (access, kind) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_POPULATE,
    );
    // SAFETY: the mapping is new, and is never used.
    let mapped = unsafe { libc::mmap(std::ptr::null_mut(), mebibytes * MIB, access, kind, -1, 0) };
    assert_ne!(mapped, libc::MAP_FAILED);
}

fn child(life: fn()) -> Option<Pid> {
    // SAFETY: the child makes only system calls, and ends without running destructors.
    unsafe {
        match fork().ok()? {
            ForkResult::Parent { child } => Some(child),
            ForkResult::Child => {
                alarm::set(LIFETIME_SECONDS);
                life();
                libc::_exit(0)
            }
        }
    }
}

fn daemonize() {
    // SAFETY: steps that start threads come after this one, so the child is a whole copy.
    if unsafe { fork() }.unwrap().is_parent() {
        process::exit(0);
    }
    alarm::set(LIFETIME_SECONDS);
    setsid().unwrap();
}

fn fill(file: &str, mebibytes: usize) {
    let mut file = File::create(file).unwrap();
    let block = vec![1u8; MIB];
    for _ in 0..mebibytes {
        file.write_all(&block).unwrap();
    }
    file.sync_all().unwrap();
}

fn reread(file: String) {
    let mut block = vec![0u8; MIB];
    forever(move || {
        let mut file = File::open(&file).unwrap();
        while file.read(&mut block).unwrap() > 0 {}
        thread::sleep(Duration::from_millis(50));
    });
}

fn read_disk(file: &str, pause: Duration) {
    use std::os::unix::fs::{FileExt, OpenOptionsExt};
    let mut options = OpenOptions::new();
    let file = options
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(file)
        .unwrap();
    let (mut room, mut offset) = (vec![0u8; MIB + 4096], 0);
    forever(move || {
        let aligned = room.as_ptr().align_offset(4096);
        offset = match file.read_at(&mut room[aligned..][..MIB], offset).unwrap() {
            0 => 0,
            length => offset + length as u64,
        };
        thread::sleep(pause);
    });
}

fn send(address: &str) {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    forever(move || stream.write_all(&[0; 1 << 14]).unwrap());
}

/// The line that `flood` prints at this position, from 0.
pub fn flood_line(number: usize) -> String {
    const FILLER: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    format!("{} {FILLER}\n", 1_000_000_000 + number)
}

fn flood(mebibytes: usize) {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for number in 0..mebibytes * MIB / 64 {
        out.write_all(flood_line(number).as_bytes()).unwrap();
    }
    out.flush().unwrap();
}

extern "C" fn exit_politely(_: i32) {
    const FAREWELL: &[u8] = b"terminated\n";
    // SAFETY: both calls are safe in a signal handler, and the buffer is static.
    unsafe {
        libc::write(1, FAREWELL.as_ptr().cast(), FAREWELL.len());
        libc::_exit(CODE_ON_TERM.load(Ordering::Relaxed));
    }
}

fn on_term(handler: SigHandler) {
    // SAFETY: `exit_politely` is the only handler given.
    unsafe { signal(Signal::SIGTERM, handler) }.unwrap();
}
