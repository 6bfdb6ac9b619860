//! What the story is told with: it starts tasks, takes readings and draws them as time passes.

use std::fmt::Display;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use console::style;
use gleaner_protocol::client::{Job, State, SubmitRequest};
use gleaner_protocol::size::Size;

use super::picture::{Memory, Picture};
use crate::client::{Session, attempts};
use crate::terminal::{self, print};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// For any one step. A working demo needs seconds.
const PATIENCE: Duration = Duration::from_secs(90);
/// A change of this many MiB earns a row of its own.
const WORTH_A_ROW: u64 = 40;
/// A job takes its memory within a few looks, and a row in the middle of that would be noise.
const SETTLED_LOOKS: u32 = 4;
const TEXT_WIDTH: usize = 76;

/// The host at one moment.
#[derive(Default)]
pub struct Scene {
    pub memory: Memory,
    pub isolation: String,
    /// The revocable ones, oldest first.
    pub jobs: Vec<Job>,
}

pub struct Stage<'a> {
    session: &'a Session,
    dir: &'a Path,
    picture: Picture,
    started: Instant,
    scene: Scene,
    last_row: Option<Memory>,
    /// How many looks in a row have shown a change that is worth a row.
    looks_since_change: u32,
    needs_header: bool,
}

impl<'a> Stage<'a> {
    pub async fn set_up(session: &'a Session, dir: &'a Path) -> Result<Self> {
        let (picture, started) = (Picture::for_this_terminal(), Instant::now());
        let scene = loop {
            match look(session).await? {
                Some(scene) => break scene,
                None if started.elapsed() > PATIENCE => bail!("the agent took no reading"),
                None => tokio::time::sleep(LOOK_INTERVAL).await,
            }
        };
        Ok(Self {
            session,
            dir,
            picture,
            started,
            scene,
            last_row: None,
            looks_since_change: 0,
            needs_header: true,
        })
    }

    pub fn scene(&self) -> &Scene {
        &self.scene
    }

    pub fn legend(&self) -> String {
        self.picture.legend()
    }

    pub fn heading(&mut self, number: u8, title: &str) -> Result<()> {
        terminal::end_live_line();
        self.needs_header = true;
        Ok(print(format_args!(
            "\n{}",
            style(format!("{number}. {title}")).bold()
        ))?)
    }

    pub fn narrate(&self, text: impl Display) -> Result<()> {
        Ok(print(wrapped(&text.to_string(), "   ", "   "))?)
    }

    /// Something that has just happened, between the rows.
    pub fn event(&self, text: impl Display) -> Result<()> {
        Ok(print(
            style(wrapped(&text.to_string(), "         > ", "           ")).cyan(),
        )?)
    }

    /// Signals the workloads.
    pub fn cue(&self, file: &str, present: bool) -> Result<()> {
        let path = self.dir.join(file);
        let done = if present {
            std::fs::write(&path, "")
        } else {
            std::fs::remove_file(&path)
        };
        done.with_context(|| format!("cannot change {}", path.display()))
    }

    pub async fn submit(
        &self,
        name: &str,
        workload: &str,
        revocable: bool,
        size: Size,
    ) -> Result<()> {
        let program = std::env::current_exe().context("cannot find gleaner's own program")?;
        let argv = [program.as_os_str().as_bytes(), b"demo", workload.as_bytes()];
        let request = SubmitRequest {
            request_id: name.into(),
            name: name.into(),
            argv: argv.map(<[u8]>::to_vec).into(),
            workdir: self.dir.as_os_str().as_bytes().into(),
            revocable,
            millicpus: Some(size.millicpus),
            mem_bytes: Some(size.mem_bytes),
            ..SubmitRequest::default()
        };
        self.session.submit(request).await.map(drop)
    }

    /// Draws the readings until `has_happened`. `what` completes "it expected that ...".
    pub async fn until(&mut self, what: &str, has_happened: impl Fn(&Scene) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !has_happened(&self.scene) {
            if Instant::now() > deadline {
                let waiting = self
                    .scene
                    .jobs
                    .iter()
                    .find(|job| !job.waiting_for.is_empty());
                let why =
                    waiting.map(|job| format!("; {} waits for {}", job.name, job.waiting_for));
                bail!(
                    "it expected that {what}, and that did not happen{}",
                    why.unwrap_or_default()
                );
            }
            self.advance().await?;
        }
        Ok(())
    }

    /// Leaves time to read.
    pub async fn linger(&mut self, seconds: u64) -> Result<()> {
        let until = Instant::now() + Duration::from_secs(seconds);
        while Instant::now() < until {
            self.advance().await?;
        }
        Ok(())
    }

    /// Prints the present reading, unless the last row shows it well enough.
    pub fn row(&mut self) -> Result<()> {
        let memory = self.scene.memory;
        if !self.needs_header && self.last_row.is_some_and(|last| last.distance(memory) == 0) {
            return Ok(());
        }
        if std::mem::take(&mut self.needs_header) {
            print(format_args!("\n{}", self.picture.header()))?;
        }
        (self.last_row, self.looks_since_change) = (Some(memory), 0);
        Ok(print(
            self.picture.row(self.started.elapsed().as_secs(), memory),
        )?)
    }

    async fn advance(&mut self) -> Result<()> {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let Some(scene) = look(self.session).await? else {
            return Ok(());
        };
        self.scene = scene;
        let memory = self.scene.memory;
        if self
            .last_row
            .is_some_and(|last| last.distance(memory) >= WORTH_A_ROW)
        {
            self.looks_since_change += 1;
        }
        if self.looks_since_change > SETTLED_LOOKS {
            self.row()?;
        }
        if std::io::stdout().is_terminal() && !self.needs_header {
            terminal::set_live_line(self.picture.row(self.started.elapsed().as_secs(), memory));
        }
        Ok(())
    }
}

/// `None` while the agent has no reading. No task of the demo may fail, so that is an error.
async fn look(session: &Session) -> Result<Option<Scene>> {
    let mut jobs = session.list("").await?.jobs;
    if let Some(job) = jobs
        .iter()
        .find(|job| matches!(job.state(), State::Failed | State::Killed))
    {
        let attempt = attempts(job).last();
        bail!(
            "{} ended: {}",
            job.name,
            attempt.map_or("it never ran", |attempt| &attempt.message)
        );
    }
    jobs.retain(|job| job.revocable);
    let host = session.status().await?.hosts.pop();
    Ok(host.and_then(|host| {
        Some(Scene {
            memory: Memory::of(&host)?,
            isolation: host.isolation,
            jobs,
        })
    }))
}

pub fn wrapped(text: &str, first_indent: &str, indent: &str) -> String {
    let mut lines = vec![first_indent.to_owned()];
    // A figure stays on one line with its unit.
    let text = text.replace(" MiB", "\u{a0}MiB");
    for word in text.split_ascii_whitespace() {
        match lines.last_mut() {
            Some(line) if line == first_indent => line.push_str(word),
            Some(line) if line.len() + 1 + word.len() <= TEXT_WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n").replace('\u{a0}', " ")
}
