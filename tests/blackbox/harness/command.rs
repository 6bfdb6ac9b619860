//! Describes a process to start: as whom, where, and in which cgroup.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid, User, setgid, setgroups, sethostname, setuid};
use serde_json::Value;

use super::cgroup::Cgroup;
use super::process::{Output, Process};
use super::world::World;
use crate::workloads;

/// Starts in the world's directory, with a small environment of its own and no input.
#[must_use]
pub struct Cmd {
    world: World,
    command: Command,
    cgroup: Option<Cgroup>,
    user: Option<(Uid, Gid)>,
    node_name: Option<String>,
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
}

impl Cmd {
    pub(super) fn new(world: &World, program: &OsStr) -> Self {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env(
                "PATH",
                "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            )
            .env("HOME", world.dir())
            .env("RUST_BACKTRACE", "1")
            .current_dir(world.dir())
            .stdin(Stdio::null());
        Self {
            world: world.clone(),
            command,
            cgroup: None,
            user: None,
            node_name: None,
            stdout: None,
            stderr: None,
        }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds arguments that are split at spaces.
    pub fn words(self, words: &str) -> Self {
        self.args(words.split_whitespace())
    }

    /// Adds `-- sh -c SCRIPT`.
    pub fn sh(self, script: &str) -> Self {
        self.args(["--", "sh", "-c", script])
    }

    /// Adds `--` and the test binary with these [`workloads`] steps.
    pub fn workload(self, steps: &str) -> Self {
        let program = self.world.workload_path().to_owned();
        self.arg("--")
            .arg(program)
            .arg(workloads::MODE)
            .words(steps)
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Runs as this account, with the way to their systemd if they have one. Needs root.
    #[track_caller]
    pub fn user(mut self, name: &str) -> Self {
        let user = User::from_name(name).unwrap().expect("no such user");
        let runtime = format!("/run/user/{}", user.uid);
        if name == super::needs::SESSION_USER {
            self.world.note_session_user();
            self.command.env(
                "DBUS_SESSION_BUS_ADDRESS",
                format!("unix:path={runtime}/bus"),
            );
            self.command.env("XDG_RUNTIME_DIR", runtime);
        }
        self.user = Some((user.uid, user.gid));
        self
    }

    /// Runs as an ordinary user whom the machine need not know, in a group of the same number.
    pub fn uid(mut self, id: u32) -> Self {
        self.user = Some((id.into(), id.into()));
        self
    }

    /// Runs as if on another host, in a UTS namespace of its own. Needs `Namespaces`.
    pub fn node_name(mut self, name: &str) -> Self {
        self.node_name = Some(name.to_owned());
        self
    }

    /// Starts in a group beneath [`World::cgroup`], instead of the one for clients.
    pub fn in_cgroup(mut self, cgroup: &Cgroup) -> Self {
        self.cgroup = Some(cgroup.clone());
        self
    }

    pub fn input(self, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.world.new_file_name("stdin");
        std::fs::write(&path, bytes).unwrap();
        self.stdin(File::open(path).unwrap())
    }

    pub fn stdin(mut self, source: impl Into<Stdio>) -> Self {
        self.command.stdin(source);
        self
    }

    pub fn stdout(mut self, sink: impl Into<Stdio>) -> Self {
        self.stdout = Some(sink.into());
        self
    }

    pub fn stderr(mut self, sink: impl Into<Stdio>) -> Self {
        self.stderr = Some(sink.into());
        self
    }

    /// For what this type has no method for.
    pub fn with(mut self, change: impl FnOnce(&mut Command)) -> Self {
        change(&mut self.command);
        self
    }

    #[track_caller]
    pub fn spawn(self) -> Process {
        let Self {
            world,
            mut command,
            cgroup,
            user,
            node_name,
            stdout,
            stderr,
        } = self;
        let command_line = describe(&command);
        let (stdout_path, stderr_path) =
            (world.new_file_name("stdout"), world.new_file_name("stderr"));
        command.stdout(stdout.unwrap_or_else(|| File::create(&stdout_path).unwrap().into()));
        command.stderr(stderr.unwrap_or_else(|| File::create(&stderr_path).unwrap().into()));

        let cgroup = cgroup.or_else(|| world.cgroup_for("clients"));
        let cgroup_files = cgroup
            .map(|cgroup| cgroup.open_for_joining())
            .unwrap_or_default();
        let enter = move || {
            for mut file in &cgroup_files {
                file.write_all(b"0")?;
            }
            if let Some(name) = &node_name {
                unshare(CloneFlags::CLONE_NEWUTS)?;
                sethostname(name)?;
            }
            if let Some((uid, gid)) = user {
                setgroups(&[gid])?;
                setgid(gid)?;
                setuid(uid)?;
            }
            Ok(())
        };
        // SAFETY: `enter` only makes system calls, on values prepared before the fork.
        let child = match unsafe { command.pre_exec(enter) }.spawn() {
            Ok(child) => Arc::new(Mutex::new(child)),
            Err(error) => panic!("cannot start `{command_line}`: {error}"),
        };
        let process = Process {
            command_line,
            child,
            stdout: stdout_path,
            stderr: stderr_path,
        };
        world.adopt(&process);
        process
    }

    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Expects success, and gives the standard output without its last newline.
    #[track_caller]
    pub fn ok(self) -> String {
        let mut stdout = self.output().assert_code(0).stdout;
        if stdout.ends_with('\n') {
            stdout.pop();
        }
        stdout
    }

    /// Expects this exit code, and gives the standard error.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        self.output().assert_code(code).stderr
    }

    /// Expects success, and parses the standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("not JSON ({error}):\n{text}"))
    }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let words = std::iter::once(program).chain(command.get_args().take(40));
    let words: Vec<String> = words
        .map(|word| word.to_string_lossy().chars().take(120).collect())
        .collect();
    words.join(" ")
}
