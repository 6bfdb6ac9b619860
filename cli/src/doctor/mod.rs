//! `gleaner doctor`: what this host lacks, what that costs, and the command that fixes it.

mod account;
mod kernel;
mod neighbours;
mod setup;

use std::path::{Path, PathBuf};

use anyhow::Result;
use gleaner_isolator::{Placement, Survey, effective_uid, running_programs};
use gleaner_protocol::dial::{self, MasterAddress, SYSTEM_SOCKET};
use gleaner_protocol::text::printable;
use serde::Serialize;

use crate::args::DoctorArgs;
use crate::client::json;
use crate::client::words::plural;
use crate::settings::check::{self, SYSTEM_FILE};
use crate::terminal::print;
use crate::{describe, exit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    /// gleaner works, with less.
    Warning,
    /// gleaner does not work, or is not safe.
    Error,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    found: String,
    lost: Option<String>,
    fix: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            found: found.into(),
            lost: None,
            fix: None,
        }
    }

    fn warning(
        check: &'static str,
        found: impl Into<String>,
        lost: &str,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            level: Level::Warning,
            lost: Some(lost.to_owned()),
            fix: Some(fix.into()),
            ..Self::ok(check, found)
        }
    }

    fn error(
        check: &'static str,
        found: impl Into<String>,
        lost: &str,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            level: Level::Error,
            ..Self::warning(check, found, lost, fix)
        }
    }
}

/// Whose gleaner is examined.
#[derive(Clone, Copy, Debug)]
struct Subject {
    /// The host's, as opposed to an ordinary user's own.
    is_systems: bool,
    /// It runs from the shipped units.
    has_units: bool,
}

impl Subject {
    fn find() -> Self {
        let dirs = ["/etc", "/usr/local/lib", "/usr/lib", "/lib"].map(Path::new);
        let installed =
            (dirs.iter()).any(|dir| dir.join("systemd/system/gleaner-agent.service").exists());
        let is_systems = effective_uid() == 0
            || dial::find_local_master().map_or(installed, |master| {
                master == MasterAddress::Unix(SYSTEM_SOCKET.into())
            });
        Self {
            is_systems,
            has_units: is_systems && installed,
        }
    }

    /// The command that starts a daemon.
    fn start(self, daemon: &str) -> String {
        if self.has_units {
            format!("systemctl restart gleaner-{daemon}; journalctl -n 20 -u gleaner-{daemon}")
        } else if daemon == "master" {
            "gleaner up".into()
        } else {
            "gleaner agent".into()
        }
    }
}

pub async fn run(args: DoctorArgs) -> Result<u8> {
    let subject = Subject::find();
    let shipped =
        Some(PathBuf::from(SYSTEM_FILE)).filter(|file| subject.is_systems && file.exists());
    let file = args.config.or_else(check::from_environment).or(shipped);
    let mut findings = Vec::new();
    // An ordinary user cannot read the system's keys and credentials.
    let planned = match &file {
        Some(file) if subject.is_systems == (effective_uid() == 0) => check::plan_with_files(file),
        _ => check::plan(file.as_deref()),
    };
    let (master, agent) = match planned {
        Ok(planned) => {
            let found = file
                .as_ref()
                .map_or("no file; the defaults apply".into(), |file| {
                    format!("{} is valid", file.display())
                });
            findings.push(Finding::ok("configuration", found));
            planned
        }
        Err(error) => {
            let file = quoted(file.as_deref().unwrap_or(SYSTEM_FILE.as_ref()));
            findings.push(Finding::error(
                "configuration",
                describe(&error),
                "the daemons neither start nor reload; the checks below assume the defaults",
                format!("editor {file} && gleaner config check {file}"),
            ));
            check::plan(None)?
        }
    };

    let wanted = match agent.placement {
        gleaner_agent::Placement::Auto => Placement::Auto,
        gleaner_agent::Placement::Systemd => Placement::Systemd,
        gleaner_agent::Placement::Direct => Placement::Direct,
        gleaner_agent::Placement::User => Placement::User,
    };
    let survey = Survey::take(wanted, subject.is_systems).map_err(|error| error.to_string());
    findings.extend(kernel::judge(survey, kernel::BootLoader::find()));
    findings.push(kernel::clock(kernel::clock_is_synchronised()));
    findings.extend(setup::ports(subject, &master, &agent));
    findings.extend(setup::permissions(
        subject,
        file.as_deref(),
        &master,
        &agent,
    ));
    findings.extend(setup::reach(subject, args.access, &agent).await);
    findings.extend(neighbours::judge(
        &running_programs(),
        neighbours::has_engine_socket(),
    ));

    if args.json {
        json::print(&findings)?;
    } else {
        print(report(&findings))?;
    }
    let works = findings.iter().all(|finding| finding.level != Level::Error);
    Ok(if works { exit::SUCCESS } else { exit::FAILURE })
}

fn report(findings: &[Finding]) -> String {
    const INDENT: &str = "                        ";
    let mut text = String::new();
    for finding in findings {
        let level = match finding.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Error => "ERROR",
        };
        text += &format!(
            "{level:9}{:15}{}\n",
            finding.check,
            printable(&finding.found)
        );
        for (label, detail) in [("lost:", &finding.lost), ("fix:", &finding.fix)] {
            for (number, line) in detail.iter().flat_map(|it| it.lines()).enumerate() {
                let label = if number == 0 { label } else { "" };
                text += &format!("{INDENT}{label:6}{}\n", printable(line.trim()));
            }
        }
    }
    let count = |level| findings.iter().filter(|it| it.level == level).count() as u64;
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    text + &format!(
        "\n{}, {}",
        plural(errors, "error"),
        plural(warnings, "warning")
    )
}

/// For a command that is to be pasted into a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it))
    {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
