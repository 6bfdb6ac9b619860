//! Cgroups as a test sees them, on v1 or v2. Shares no code with the isolator, which it checks.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid, access};

use super::wait::poll;

struct Mount {
    /// Empty on v2.
    options: Vec<String>,
    root: PathBuf,
    point: PathBuf,
}

static MOUNTS: LazyLock<Vec<Mount>> = LazyLock::new(|| {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
    table.lines().filter_map(parse_mount).collect()
});

static OWN: LazyLock<Cgroup> = LazyLock::new(|| Cgroup::of(std::process::id()));

fn parse_mount(line: &str) -> Option<Mount> {
    let (place, filesystem) = line.split_once(" - ")?;
    let place: Vec<_> = place.split(' ').collect();
    let options = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup", _, options] => options.split(',').map(String::from).collect(),
        ["cgroup2", ..] => Vec::new(),
        _ => return None,
    };
    Some(Mount {
        options,
        root: place[3].into(),
        point: place[4].into(),
    })
}

impl Mount {
    fn has(&self, controller: &str) -> bool {
        self.options.iter().any(|option| option == controller)
    }
}

/// A hybrid host counts as v1.
pub fn is_v2() -> bool {
    !MOUNTS.iter().any(|mount| mount.has("memory"))
}

/// One directory in each hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// With the hierarchy's controllers, as `/proc/PID/cgroup` lists them.
    dirs: Vec<(String, PathBuf)>,
}

impl Cgroup {
    pub fn is_v2() -> bool {
        is_v2()
    }

    /// The one that the tests were started in.
    pub fn own() -> &'static Self {
        &OWN
    }

    #[track_caller]
    pub fn of(pid: u32) -> Self {
        match fs::read_to_string(format!("/proc/{pid}/cgroup")) {
            Ok(text) => Self::parse(&text),
            Err(error) => panic!("process {pid} has no cgroup: {error}"),
        }
    }

    /// From the text of `/proc/PID/cgroup`.
    pub fn parse(text: &str) -> Self {
        let locate = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let mount = MOUNTS
                .iter()
                .find(|mount| match controllers.split(',').next() {
                    Some("") | None => mount.options.is_empty(),
                    Some(first) => mount.has(first),
                })?;
            let within = Path::new(path).strip_prefix(&mount.root).ok()?;
            Some((controllers.to_owned(), mount.point.join(within)))
        };
        Self {
            dirs: text.lines().filter_map(locate).collect(),
        }
    }

    /// The directory that holds `controller`'s files.
    #[track_caller]
    pub fn dir(&self, controller: &str) -> &Path {
        let wanted = if is_v2() { "" } else { controller };
        let found = self
            .dirs
            .iter()
            .find(|(list, _)| list.split(',').any(|name| name == wanted));
        &found.expect("no hierarchy has that controller").1
    }

    /// A file such as `cpu.idle`, in the hierarchy that its name begins with.
    #[track_caller]
    pub fn file(&self, name: &str) -> PathBuf {
        match name.split('.').next() {
            Some("cgroup") | None => self.dir("memory").join(name),
            Some(controller) => self.dir(controller).join(name),
        }
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let path = self.file(name);
        match fs::read_to_string(&path) {
            Ok(text) => text.trim().to_owned(),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// One figure of a file such as `memory.stat`.
    #[track_caller]
    pub fn stat(&self, name: &str, key: &str) -> u64 {
        let text = self.read(name);
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value.expect("no such key").parse().unwrap()
    }

    #[track_caller]
    pub fn write(&self, name: &str, value: &str) {
        let path = self.file(name);
        if let Err(error) = fs::write(&path, value) {
            panic!("cannot write {value} to {}: {error}", path.display());
        }
    }

    #[track_caller]
    pub fn memory_limit(&self) -> Option<u64> {
        let limit = self.read(memory_limit_file()).parse().ok();
        limit.filter(|&bytes: &u64| bytes < 1 << 60)
    }

    #[track_caller]
    pub fn set_memory_limit(&self, bytes: u64) {
        self.write(memory_limit_file(), &bytes.to_string());
    }

    /// Cache included.
    #[track_caller]
    pub fn memory_usage(&self) -> u64 {
        self.read(if is_v2() {
            "memory.current"
        } else {
            "memory.usage_in_bytes"
        })
        .parse()
        .unwrap()
    }

    #[track_caller]
    pub fn cpu_usage_usec(&self) -> u64 {
        if is_v2() {
            self.stat("cpu.stat", "usage_usec")
        } else {
            self.read("cpuacct.usage").parse::<u64>().unwrap() / 1000
        }
    }

    pub fn exists(&self) -> bool {
        self.dir("memory").exists()
    }

    pub fn parent(&self) -> Self {
        self.map(|dir| dir.parent().unwrap().to_owned())
    }

    /// Makes a child in every hierarchy, unless it is there already.
    pub fn make_child(&self, name: &str) -> Self {
        let child = self.map(|dir| dir.join(name));
        for (controllers, dir) in child.dirs.iter().filter(|(_, dir)| !dir.exists()) {
            fs::create_dir(dir)
                .unwrap_or_else(|error| panic!("cannot make {}: {error}", dir.display()));
            // A v1 cpuset starts empty, and takes no process until it is filled.
            if controllers.contains("cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    child.write(file, &self.read(file));
                }
            }
        }
        child
    }

    /// The same, but for where it is in one v1 hierarchy.
    pub fn with_dir_of(&self, controller: &str, other: &Self) -> Self {
        let (own, theirs) = (self.dir(controller), other.dir(controller));
        self.map(|dir| if dir == own { theirs } else { dir }.to_owned())
    }

    fn map(&self, change: impl Fn(&Path) -> PathBuf) -> Self {
        Self {
            dirs: self
                .dirs
                .iter()
                .map(|(list, dir)| (list.clone(), change(dir)))
                .collect(),
        }
    }

    /// This group's directories and all beneath them, children first.
    pub fn tree(&self) -> Vec<PathBuf> {
        fn walk(dir: &Path, found: &mut Vec<PathBuf>) {
            let Ok(entries) = fs::read_dir(dir) else {
                return;
            };
            for entry in entries.flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    walk(&entry.path(), found);
                }
            }
            found.push(dir.to_owned());
        }
        let mut found = Vec::new();
        for (_, dir) in &self.dirs {
            walk(dir, &mut found);
        }
        found
    }

    /// The processes in and beneath this group, in any hierarchy.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for dir in self.tree() {
            let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
            pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        // 0 stands for a process in another pid namespace.
        pids.retain(|&pid| pid != 0);
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    pub(super) fn is_writable(&self) -> bool {
        !self.dirs.is_empty()
            && self
                .dirs
                .iter()
                .all(|(_, dir)| access(dir, AccessFlags::W_OK).is_ok())
    }

    pub(super) fn passes_controllers(&self) -> bool {
        !is_v2() || self.read("cgroup.subtree_control").contains("memory")
    }

    /// Gives the children of an empty v2 group every controller that it has.
    pub fn pass_controllers_down(&self) {
        if is_v2() {
            for controller in self.read("cgroup.controllers").split_whitespace() {
                self.write("cgroup.subtree_control", &format!("+{controller}"));
            }
        }
    }

    pub(super) fn open_for_joining(&self) -> Vec<File> {
        let open = |dir: &Path| {
            OpenOptions::new()
                .write(true)
                .open(dir.join("cgroup.procs"))
        };
        self.dirs
            .iter()
            .map(|(_, dir)| open(dir).unwrap())
            .collect()
    }

    /// Kills all that is in and beneath a group that the harness made, and removes it.
    pub fn destroy(&self) -> bool {
        let gone = poll(|| {
            for pid in self.pids() {
                let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
            }
            for dir in self.tree() {
                // A frozen v1 process does not die until it is thawed.
                if dir.join("freezer.state").exists() {
                    let _ = fs::write(dir.join("freezer.state"), "THAWED");
                }
                let _ = fs::remove_dir(dir);
            }
            self.tree().is_empty().then_some(())
        });
        gone.is_some()
    }
}

fn memory_limit_file() -> &'static str {
    if is_v2() {
        "memory.max"
    } else {
        "memory.limit_in_bytes"
    }
}
