//! Checking a submission. Messages name the flag that the user would change.

use std::time::Duration;

use gleaner_protocol::client::{MAX_BATCH_ITEMS, SubmitRequest, submit_request};
use gleaner_protocol::ids::validate_role;
use gleaner_protocol::size::MIB;
use gleaner_protocol::task::{Command, User};
use gleaner_protocol::text::OsText;
use tonic::Status;

use super::duration;
use crate::auth::{Action, Caller, Principal};
use crate::clock::Now;
use crate::jobs::{Batch, DEFAULT_ROLE, Spec, template};
use crate::scheduler::{LARGEST_COMMAND_BYTES, check_command};

const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const LONGEST_NAME: usize = 255;
const MOST_HOSTS: usize = 10_000;
pub(super) const LEAST_MILLICPUS: u64 = 10;

/// Less than this and a program is killed before it reaches `main`.
pub(super) const LEAST_MEM: u64 = 4 * MIB;

/// Linux's limit on one argument.
const LONGEST_ITEM: usize = 128 * 1024 - 1;

pub fn spec_of(now: Now, caller: &Caller, request: SubmitRequest) -> Result<Spec, Status> {
    caller
        .check_may_submit()
        .map_err(Status::permission_denied)?;
    let user = user_of(caller, &request).map_err(Status::permission_denied)?;
    check_settings(&request).map_err(Status::invalid_argument)?;
    let role = Some(request.role).filter(|role| !role.is_empty() && role != DEFAULT_ROLE);
    let in_force = role.as_deref().unwrap_or(DEFAULT_ROLE);
    validate_role(in_force)
        .map_err(|error| Status::invalid_argument(format!("--role: {error}")))?;
    caller.authorize(Action::UseRole(in_force))?;

    let argv: Vec<OsText> = request.argv.into_iter().map(OsText::from).collect();
    let command = Command {
        program: argv.first().cloned().unwrap_or_default(),
        argv,
        environment: request
            .environment
            .into_iter()
            .map(|variable| (variable.name.into(), variable.value.into()))
            .collect(),
        workdir: Some(request.workdir)
            .filter(|workdir| !workdir.is_empty())
            .map(OsText::from),
        umask: request.umask.map(|umask| umask & 0o777),
        ..Command::default()
    };
    check_command(&command).map_err(Status::invalid_argument)?;
    let batch = request
        .batch
        .map(|batch| batch_of(batch, &command.argv))
        .transpose()
        .map_err(Status::invalid_argument)?;
    let program = command.program.to_string();
    let file_name = || {
        program
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .chars()
            .take(64)
            .collect()
    };
    Ok(Spec {
        request_id: request.request_id,
        name: Some(request.name)
            .filter(|name| !name.is_empty())
            .unwrap_or_else(file_name),
        owner: caller.principal.clone(),
        user,
        role,
        submitted: now.wall,
        argv: command.argv,
        environment: command.environment,
        workdir: command.workdir,
        umask: command.umask,
        revocable: request.revocable,
        millicpus: request.millicpus,
        // Whole MiB are exact both in bytes and in Mesos's thousandths.
        mem_bytes: request
            .mem_bytes
            .map(|bytes| bytes.div_ceil(MIB).saturating_mul(MIB)),
        expect: duration(request.expect_ms).filter(|_| request.revocable),
        timeout: duration(request.timeout_ms),
        grace: duration(request.grace_ms).unwrap_or(DEFAULT_GRACE),
        priority: request.priority,
        retries: request.retries,
        requeue: !request.no_requeue,
        requeue_unreachable: request.requeue_unreachable,
        hosts: request.hosts,
        hosts_defaulted: request.hosts_defaulted,
        volumes: Vec::from_iter(request.volumes.into_iter().map(|it| crate::jobs::Mount {
            role: it.role,
            name: it.name,
            path: it.path,
            read_only: it.read_only,
        })),
        batch,
    })
}

fn user_of(caller: &Caller, request: &SubmitRequest) -> Result<User, String> {
    if request.user.is_empty() && !matches!(caller.principal, Principal::Local { .. }) {
        let own = Some(request.own_user.as_str()).filter(|own| caller.may(Action::RunAs(own)));
        return caller.run_as(own.unwrap_or_default());
    }
    caller.run_as(&request.user)
}

fn check_settings(request: &SubmitRequest) -> Result<(), &'static str> {
    let mut names = [
        &request.name,
        &request.request_id,
        &request.user,
        &request.own_user,
    ]
    .into_iter()
    .chain(&request.hosts);
    let problems = [
        (
            request.argv.first().is_none_or(Vec::is_empty),
            "the command is empty; give it after --",
        ),
        (
            names.any(|name| name.len() > LONGEST_NAME),
            "--name, --user and each host of --on may be 255 bytes at most",
        ),
        (
            request.hosts.len() > MOST_HOSTS,
            "--on may name 10,000 hosts at most; use --anywhere",
        ),
        (
            request
                .millicpus
                .is_some_and(|millicpus| millicpus < LEAST_MILLICPUS),
            "--cpus must be at least 0.01",
        ),
        (
            request.mem_bytes.is_some_and(|bytes| bytes < LEAST_MEM),
            "--mem must be at least 4M",
        ),
        (
            request.timeout_ms == Some(0),
            "--timeout must be more than 0; leave it out for no limit",
        ),
        (
            request.workdir.first().is_some_and(|first| *first != b'/'),
            "--workdir must be an absolute path",
        ),
    ];
    problems
        .into_iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, problem)| Err(problem))
}

fn batch_of(batch: submit_request::Batch, argv: &[OsText]) -> Result<Batch, String> {
    if batch.jobs == Some(0) {
        return Err("--jobs must be at least 1".into());
    }
    if batch.items.len() > MAX_BATCH_ITEMS {
        return Err(format!(
            "--each has {} items, and the limit is {MAX_BATCH_ITEMS}; split the list",
            batch.items.len()
        ));
    }
    let uses = argv
        .iter()
        .map(template::count_placeholders)
        .sum::<usize>()
        .max(1);
    for (item, number) in batch.items.iter().zip(1usize..) {
        if item.contains(&0) {
            return Err(format!(
                "--each: item {number} holds a NUL byte; if those separate the items, pass -0"
            ));
        }
        if item.len() > LONGEST_ITEM || item.len().saturating_mul(uses) > LARGEST_COMMAND_BYTES {
            return Err(format!(
                "--each: item {number} is {} bytes, too long for a command's arguments; pass a file's name instead",
                item.len()
            ));
        }
    }
    Ok(Batch {
        inputs: batch.items.into_iter().map(OsText::from).collect(),
        jobs: batch.jobs,
    })
}
