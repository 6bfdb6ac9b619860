//! An isolator with a small capacity of its own, torn down whatever the test does.

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gleaner_isolator::{
    Account, Command, Container, Ending, Isolator, Launch, Limits, Options, OutputReader,
    Placement, State, Tier,
};
use nix::poll::{PollFd, PollFlags, poll};

pub const MIB: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Bench {
    pub isolator: Isolator,
    pub options: Options,
    dir: tempfile::TempDir,
}

impl Bench {
    pub fn open() -> gleaner_isolator::Result<Self> {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let options = Options {
            state_dir: dir.path().into(),
            placement: Placement::Auto,
            capacity_millicpus: Some(1000),
            capacity_mem_bytes: Some(256 * MIB),
        };
        Ok(Self {
            isolator: Isolator::open(&options)?,
            options,
            dir,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn shell(&self, name: &str, script: &str) -> Launch {
        Launch {
            name: name.into(),
            tier: Tier::Revocable,
            dir: self.path("runs").join(name),
            limits: Limits {
                weight_millicpus: 100,
                pids: Some(200),
                ..Limits::default()
            },
            command: Command {
                volumes: Vec::new(),
                program: "sh".into(),
                argv: ["sh", "-c", script].map(Into::into).into(),
                environment: vec![("PATH".into(), "/usr/bin:/bin".into())],
                workdir: self.dir.path().into(),
                umask: 0o022,
                privileged: false,
                hidden: Vec::new(),
                downloads: Vec::new(),
                user: Account::by_uid(gleaner_isolator::effective_uid())
                    .unwrap()
                    .unwrap()
                    .credentials,
            },
            output_limit_bytes: MIB,
            follower_expected: false,
        }
    }

    pub fn start(&self, launch: &Launch) -> Container {
        self.isolator.launch(launch).unwrap()
    }

    /// Waits for the file that `echo $$` writes.
    pub fn pid(&self, name: &str) -> u32 {
        wait_for(name, || {
            fs::read_to_string(self.path(name))
                .ok()?
                .strip_suffix('\n')?
                .parse()
                .ok()
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        let torn_down = self.isolator.tear_down();
        if !std::thread::panicking() {
            torn_down.unwrap();
        }
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits as the agent does: on the descriptor alone.
pub fn final_state(container: &Container) -> State {
    let events = container.events().unwrap();
    loop {
        let state = container.state().unwrap();
        if state.is_final() {
            return state;
        }
        let woken = poll(
            &mut [PollFd::new(events.as_fd(), PollFlags::POLLIN)],
            60_000_u16,
        );
        assert_eq!(woken, Ok(1), "stuck in {state:?}");
    }
}

#[track_caller]
pub fn ending(container: &Container) -> Ending {
    match final_state(container) {
        State::Ended(ending) => ending,
        other => panic!("it came to {other:?}"),
    }
}

pub fn stdout(launch: &Launch) -> String {
    let output = OutputReader::open(&launch.dir, false)
        .unwrap()
        .read(0, 0, 1 << 20)
        .unwrap();
    String::from_utf8(output.stdout.bytes).unwrap()
}

pub fn is_v2() -> bool {
    fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap()
}

/// A process's directory in the hierarchy that has `controller`.
pub fn cgroup_of(pid: u32, controller: &str) -> PathBuf {
    let wanted = if is_v2() { "" } else { controller };
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let found = lines.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers
            .split(',')
            .any(|name| name == wanted)
            .then(|| format!("/sys/fs/cgroup/{wanted}{path}"))
    });
    found.unwrap().into()
}
