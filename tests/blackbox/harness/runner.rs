//! Runs each test in a world and a thread of its own.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, RwLock, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::stat::{Mode, umask};
use tempfile::TempDir;

use super::cgroup::{self, Cgroup};
use super::needs::{self, Need, Place, Verdict};
use super::wait::INTERRUPTED;
use super::world::{Binaries, World};

/// Tests mostly wait, so more of them run at once than there may be cores.
const THREADS: usize = 3;
/// For a test that hangs outside every wait. Revocable work is very slow on a busy machine.
fn longest_test() -> Duration {
    let measuring = env::var_os("BLACKBOX_MEASURE").is_some();
    Duration::from_secs(if measuring { 24 * 3600 } else { 600 })
}

pub struct Test {
    name: String,
    needs: &'static [Need],
    body: fn(&World),
}

impl Test {
    pub fn new(module: &str, function: &str, needs: &'static [Need], body: fn(&World)) -> Self {
        let module = module.split_once("::").map_or(module, |(_, within)| within);
        Self {
            name: format!("{module}::{function}"),
            needs,
            body,
        }
    }
}

/// What the tests of one run share.
struct Run {
    dir: PathBuf,
    binaries: OnceLock<Arc<Binaries>>,
    /// Held for writing by a test that needs to be `Alone`.
    machine: RwLock<()>,
}

thread_local! {
    /// On a test's thread, where its panic message goes instead of the terminal.
    static PANIC_MESSAGE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn run(mut tests: Vec<Test>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    prepare_process();
    let dir = make_run_dir();
    let run = Arc::new(Run {
        dir: dir.path().canonicalize().unwrap(),
        binaries: OnceLock::new(),
        machine: RwLock::default(),
    });

    // Last, so that the others do not queue behind them.
    tests.sort_by_key(|test| test.needs.contains(&Need::Alone));
    let trials = tests.into_iter().enumerate().filter_map(|(number, test)| {
        let (run, name) = (run.clone(), test.name.clone());
        Some(match needs::judge(test.needs) {
            Verdict::Run => Trial::test(name, move || run.one(number, &test)),
            Verdict::Elsewhere => return None,
            Verdict::Skip(why) => Trial::ignorable_test(name, || Ok(Completion::ignored_with(why))),
            Verdict::Fail(why) => Trial::test(name, || Err(why.into())),
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn prepare_process() {
    umask(Mode::from_bits_truncate(0o022));

    extern "C" fn note_interruption(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for kind in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { signal(kind, SigHandler::Handler(note_interruption)) }.unwrap();
    }

    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANIC_MESSAGE.with_borrow_mut(|message| match message {
            Some(message) => message.push_str(&info.to_string()),
            None => print(info),
        });
    }));

    // On v2, only a group with no processes of its own can pass controllers down.
    let own = Cgroup::own();
    if cgroup::is_v2()
        && needs::is_root()
        && own.is_writable()
        && own.pids() == [std::process::id()]
    {
        own.make_child("runner").write("cgroup.procs", "0");
        own.pass_controllers_down();
    }
}

/// In `/var/tmp`, which every user can reach and which is on a disk: tests need real page cache.
fn make_run_dir() -> TempDir {
    let dir = tempfile::Builder::new()
        .prefix("blackbox-")
        .tempdir_in("/var/tmp")
        .unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    dir
}

fn copy_binaries(dir: &Path) -> Binaries {
    let gleaner = env::var_os("BLACKBOX_GLEANER").unwrap_or(env!("CARGO_BIN_EXE_gleaner").into());
    // The guest's are open to all and read-only already, and copying is slow there.
    if Place::current() == Some(Place::Guest) {
        return Binaries {
            gleaner: gleaner.into(),
            workload: env::current_exe().unwrap(),
        };
    }
    let copy = |from: &Path, name: &str| {
        let to = dir.join(name);
        fs::copy(from, &to)
            .unwrap_or_else(|error| panic!("cannot copy {}: {error}", from.display()));
        fs::set_permissions(&to, Permissions::from_mode(0o755)).unwrap();
        to
    };
    Binaries {
        gleaner: copy(gleaner.as_ref(), "gleaner"),
        workload: copy("/proc/self/exe".as_ref(), "blackbox"),
    }
}

impl Run {
    fn one(&self, number: usize, test: &Test) -> Result<(), Failed> {
        let binaries = self
            .binaries
            .get_or_init(|| Arc::new(copy_binaries(&self.dir)));
        let alone = test.needs.contains(&Need::Alone);
        let _exclusive = alone.then(|| self.machine.write());
        let _shared = (!alone).then(|| self.machine.read());
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Err("interrupted".into());
        }

        let start = Instant::now();
        let world = World::new(&self.dir, number, binaries.clone());
        let mut faults = match run_body(test.body, &world) {
            Ok(()) => world.stop_and_inspect(),
            Err(message) => vec![message],
        };
        if !faults.is_empty() {
            faults.push(world.report());
        }
        faults.extend(world.destroy());
        if env::var_os("BLACKBOX_TIMES").is_some() {
            eprintln!("{:6.1} s {}", start.elapsed().as_secs_f64(), test.name);
        }
        if faults.is_empty() {
            Ok(())
        } else {
            Err(faults.join("\n").into())
        }
    }
}

/// The thread keeps a test's namespaces to itself, and can be left behind if the test hangs.
fn run_body(body: fn(&World), world: &World) -> Result<(), String> {
    let (sender, outcome) = mpsc::channel();
    let world = world.clone();
    thread::spawn(move || {
        PANIC_MESSAGE.set(Some(String::new()));
        let result = panic::catch_unwind(AssertUnwindSafe(|| body(&world)));
        let _ = sender.send(result.map_err(|_| PANIC_MESSAGE.take().unwrap_or_default()));
    });
    outcome
        .recv_timeout(longest_test())
        .unwrap_or_else(|_| Err(format!("still running after {:?}", longest_test())))
}
