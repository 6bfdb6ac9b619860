//! A pseudo-terminal, for what a client does only on one.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};

use super::command::Cmd;
use super::process::Process;
use super::wait::wait_until;

/// Dropping it hangs up, as when a connection is lost.
pub struct Terminal {
    keyboard_and_screen: PtyMaster,
    shown: Vec<u8>,
}

impl Terminal {
    /// Starts `command` with the terminal as its controlling one and all three streams.
    pub fn run(command: Cmd) -> (Self, Process) {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let open = || -> File {
            let mut options = OpenOptions::new();
            options.read(true).write(true).custom_flags(libc::O_NOCTTY);
            options.open(ptsname_r(&master).unwrap()).unwrap()
        };
        let take_terminal = || {
            nix::unistd::setsid()?;
            // SAFETY: this ioctl takes no pointer.
            nix::errno::Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
            Ok(())
        };
        let command = command
            .env("TERM", "xterm")
            .stdin(open())
            .stdout(open())
            .stderr(open());
        let process = command
            .with(|command| {
                // SAFETY: `take_terminal` only makes system calls.
                unsafe { command.pre_exec(take_terminal) };
            })
            .spawn();
        (
            Self {
                keyboard_and_screen: master,
                shown: Vec::new(),
            },
            process,
        )
    }

    /// All that was written so far, control sequences included.
    pub fn shown(&mut self) -> String {
        // It ends in an error either way: nothing more for now, or nobody left to write.
        let _ = self.keyboard_and_screen.read_to_end(&mut self.shown);
        String::from_utf8_lossy(&self.shown).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("the terminal shows {text:?}"), || {
            self.shown().contains(text)
        });
    }

    pub fn press_ctrl_c(&mut self) {
        self.keyboard_and_screen.write_all(b"\x03").unwrap();
    }
}
