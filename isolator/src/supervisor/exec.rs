//! The steps between `fork` and `exec`. The supervisor has one thread, so they may allocate.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Uid, execve};

use super::confine;
use super::detach::restore_default_signals;
use super::spec::{Command, Spec};
use crate::kernel;
use crate::records::{LaunchFailure, LaunchFailureKind as Kind};
use crate::users::{Credentials, effective_uid};

const PATH_IF_UNSET: &str = "/bin:/usr/bin";

/// Turns this process into the task. It returns only with the reason why it could not.
/// `before_exec` runs with no more than the task's rights.
pub(super) fn become_task(
    spec: &Spec,
    is_wanted: impl FnOnce() -> bool,
    pipes: &[OwnedFd; 2],
    before_exec: impl FnOnce() -> Result<(), LaunchFailure>,
) -> Result<Infallible, LaunchFailure> {
    let command = &spec.command;
    unistd::setsid().map_err(failed("start a session"))?;
    let scored = kernel::write(
        "/proc/self/oom_score_adj".as_ref(),
        if spec.revocable { 1000 } else { 0 },
    );
    // Only lowering the score can be denied, and a guaranteed task then keeps the agent's.
    if spec.revocable {
        scored.map_err(LaunchFailure::other)?;
    }
    let null = File::open("/dev/null").map_err(failed("open /dev/null"))?;
    unistd::dup2_stdin(&null)
        .and_then(|()| unistd::dup2_stdout(&pipes[0]))
        .and_then(|()| unistd::dup2_stderr(&pipes[1]))
        .map_err(failed("connect the output"))?;
    let argv = command
        .argv
        .iter()
        .map(|argument| c_string(argument, "an argument"))
        .collect::<Result<_, _>>()?;
    let environment = environment(command)?;

    let joined = spec.container.join();
    // After the join, so that whoever cancels first and signals second cannot miss the task.
    if !is_wanted() {
        return Err(LaunchFailure {
            kind: Kind::Cancelled,
            message: "it was stopped before it started".into(),
        });
    }
    joined.map_err(LaunchFailure::other)?;
    super::volumes::mount_all(command)?;

    if spec.sched_idle {
        // SAFETY: `sched_param` is plain integers, and zero is the only priority of SCHED_IDLE.
        let set = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
        Errno::result(set).map_err(failed("enter the idle class"))?;
    }
    if let Some(soft) = spec.open_files {
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard))
            .map_err(failed("limit open files"))?;
    }
    let is_root = command.user.uid == 0;
    let keeps_powers = is_root && command.privileged;
    if is_root && !keeps_powers {
        confine::restrict_view(&command.hidden).map_err(LaunchFailure::other)?;
    }
    if !keeps_powers {
        confine::empty_bounding_set();
    }
    become_user(&command.user).map_err(failed(&format!("become uid {}", command.user.uid)))?;
    if !keeps_powers {
        confine::clear_capabilities().map_err(failed("drop capabilities"))?;
    }
    umask(Mode::from_bits_truncate(command.umask & 0o777));
    unistd::chdir(&command.workdir).map_err(|errno| LaunchFailure {
        kind: Kind::NoDirectory,
        message: format!(
            "cannot enter the directory {:?}: {}",
            command.workdir,
            describe(errno)
        ),
    })?;
    restore_default_signals();
    SigSet::empty()
        .thread_set_mask()
        .map_err(failed("unblock signals"))?;
    before_exec()?;
    Err(run(command, argv, &environment))
}

fn become_user(user: &Credentials) -> nix::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    // To the calls below, all ones means "leave it as it is", which would leave root.
    if user.uid == u32::MAX || user.gid == u32::MAX {
        return Err(Errno::EINVAL);
    }
    if effective_uid() == 0 {
        let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
        match unistd::setgroups(&groups) {
            // A user namespace may forbid it, and root gains nothing from what is left.
            Err(Errno::EPERM) if uid.is_root() => {}
            set => set?,
        }
        unistd::setresgid(gid, gid, gid)?;
    }
    unistd::setresuid(uid, uid, uid)?;
    // SAFETY: the call takes only integers.
    unsafe {
        libc::prctl(
            libc::PR_CAP_AMBIENT,
            libc::PR_CAP_AMBIENT_CLEAR_ALL,
            0_usize,
            0_usize,
            0_usize,
        )
    };
    prctl::set_no_new_privs()
}

fn environment(command: &Command) -> Result<Vec<CString>, LaunchFailure> {
    let variables = || command.environment.iter().enumerate();
    let last: HashMap<&OsString, usize> = variables()
        .map(|(index, (name, _))| (name, index))
        .collect();
    variables()
        .filter(|(index, (name, _))| last.get(name) == Some(index))
        .map(|(_, (name, value))| {
            c_string(
                &[name.as_os_str(), value].join(OsStr::new("=")),
                "the environment",
            )
        })
        .collect()
}

fn candidates(command: &Command) -> Vec<PathBuf> {
    if command.program.is_empty() || command.program.as_bytes().contains(&b'/') {
        return vec![PathBuf::from(&command.program)];
    }
    let path = command
        .environment
        .iter()
        .rev()
        .find(|(name, _)| name == "PATH");
    let path = path.map_or(OsStr::new(PATH_IF_UNSET), |(_, value)| value);
    // An empty entry means the working directory.
    std::env::split_paths(path)
        .map(|dir| {
            if dir.as_os_str().is_empty() {
                ".".into()
            } else {
                dir
            }
            .join(&command.program)
        })
        .collect()
}

/// Like `execvp`, but it tells a program that cannot be run from a directory on `PATH` that
/// is closed to the user.
fn run(command: &Command, mut argv: Vec<CString>, environment: &[CString]) -> LaunchFailure {
    let searching = !command.program.as_bytes().contains(&b'/');
    let mut first_refusal = None;
    for candidate in candidates(command) {
        let path = match c_string(candidate.as_os_str(), "the program's name") {
            Ok(path) => path,
            Err(failure) => return failure,
        };
        if argv.is_empty() {
            argv.push(path.clone());
        }
        let Err(mut errno) = execve(&path, &argv, environment);
        if errno == Errno::ENOEXEC && is_text(&candidate) {
            let arguments = argv.iter().skip(1).map(CString::as_c_str);
            let script: Vec<_> = [c"/bin/sh", c"--", &path]
                .into_iter()
                .chain(arguments)
                .collect();
            Err(errno) = execve(c"/bin/sh", &script, environment);
        }
        let is_there = if searching {
            candidate.is_file()
        } else {
            candidate.exists()
        };
        let (kind, cause) = match errno {
            Errno::E2BIG | Errno::ENOMEM | Errno::EAGAIN => (Kind::Other, describe(errno)),
            Errno::ENOENT if is_there => (
                Kind::NotExecutable,
                "its interpreter or loader is missing".into(),
            ),
            _ if is_there => (Kind::NotExecutable, describe(errno)),
            _ if searching => continue,
            _ => (Kind::NoProgram, describe(errno)),
        };
        first_refusal.get_or_insert(LaunchFailure {
            kind,
            message: format!("cannot run {candidate:?}: {cause}"),
        });
    }
    first_refusal.unwrap_or_else(|| LaunchFailure {
        kind: Kind::NoProgram,
        message: format!("there is no program {:?} on PATH", command.program),
    })
}

/// A binary for another machine must not be fed to the shell as a script.
fn is_text(path: &Path) -> bool {
    let mut start = [0; 80];
    let count = File::open(path)
        .and_then(|mut file| std::io::Read::read(&mut file, &mut start))
        .unwrap_or(0);
    !start[..count]
        .iter()
        .take_while(|byte| **byte != b'\n')
        .any(|byte| *byte == 0)
}

fn c_string(text: &OsStr, what: &str) -> Result<CString, LaunchFailure> {
    CString::new(text.as_bytes())
        .map_err(|_| LaunchFailure::other(format!("{what} holds a NUL byte")))
}

fn describe(errno: Errno) -> String {
    errno.desc().to_lowercase()
}

fn failed<E: Into<std::io::Error>>(attempt: &str) -> impl Fn(E) -> LaunchFailure {
    move |cause| LaunchFailure::other(format!("cannot {attempt}: {}", cause.into()))
}
