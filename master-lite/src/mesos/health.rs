//! A task's `health_check`.

use std::time::Duration;

use axum::http::Uri;
use gleaner_protocol::health::{HealthCheck, Probe};
use gleaner_protocol::mesos::v1::health_check::{HttpCheckInfo, Type};
use gleaner_protocol::mesos::v1::network_info::Protocol;
use gleaner_protocol::mesos::v1::{self, environment};
use gleaner_protocol::task::Command;

use super::launch;
use crate::clock::LONGEST_WAIT;

/// Each check is a process, so checks with no pause between them would keep a core busy.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub fn with_health_check(command: Command, task: &v1::TaskInfo) -> Result<Command, String> {
    let read = |check| health_check(check).map_err(|why| format!("health_check.{why}"));
    let check = task.health_check.as_ref().map(|it| read(it)).transpose()?;
    Ok(Command {
        health_check: check.map(Box::new),
        ..command
    })
}

fn health_check(check: &v1::HealthCheck) -> Result<HealthCheck, String> {
    Ok(HealthCheck {
        probe: probe(check)?,
        delay: seconds("delay_seconds", check.delay_seconds())?,
        interval: seconds("interval_seconds", check.interval_seconds())?.max(SHORTEST_INTERVAL),
        timeout: Some(seconds("timeout_seconds", check.timeout_seconds())?)
            .filter(|timeout| !timeout.is_zero()),
        grace: seconds("grace_period_seconds", check.grace_period_seconds())?,
        most_failures: check.consecutive_failures().max(1),
    })
}

fn probe(check: &v1::HealthCheck) -> Result<Probe, String> {
    // Frameworks older than `type` leave it out.
    match (check.r#type(), &check.command, &check.http, &check.tcp) {
        (Type::Command, Some(info), ..) | (Type::Unknown, Some(info), None, None) => {
            let mut variables = info.environment.iter().flat_map(|it| &it.variables);
            if variables.any(|it| it.r#type() == environment::variable::Type::Secret) {
                return Err("command.environment has a SECRET, which gleaner lacks".into());
            }
            Ok(Probe::Command(Command {
                downloads: Vec::new(),
                ..launch::command(info)?
            }))
        }
        (Type::Http, _, Some(http), _) | (Type::Unknown, None, Some(http), None) => {
            url(http).map(|url| Probe::Http { url })
        }
        (Type::Tcp, .., Some(tcp)) => Ok(Probe::Tcp {
            port: port("tcp", tcp.port)?,
            ipv6: tcp.protocol() == Protocol::IPv6,
        }),
        _ => Err("type must be COMMAND, HTTP or TCP, with the field of that name".into()),
    }
}

fn url(http: &HttpCheckInfo) -> Result<String, String> {
    let scheme = match http.scheme() {
        "" | "http" => "http",
        "https" => "https",
        other => return Err(format!("http.scheme is {other:?}; use http or https")),
    };
    let host = match http.protocol() {
        Protocol::IPv4 => "127.0.0.1",
        Protocol::IPv6 => "[::1]",
    };
    let path = http.path();
    let url = format!("{scheme}://{host}:{}{path}", port("http", http.port)?);
    if (path.is_empty() || path.starts_with('/')) && url.parse::<Uri>().is_ok() {
        Ok(url)
    } else {
        Err("http.path must start with a slash, and be fit for a URL".into())
    }
}

fn port(field: &str, port: u32) -> Result<u16, String> {
    u16::try_from(port)
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| format!("{field}.port is {port}; give one from 1 to 65535"))
}

fn seconds(field: &str, seconds: f64) -> Result<Duration, String> {
    if seconds >= 0.0 {
        Ok(Duration::try_from_secs_f64(seconds).map_or(LONGEST_WAIT, |it| it.min(LONGEST_WAIT)))
    } else {
        Err(format!("{field} is {seconds}; it must not be negative"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn http(port: u32, path: &str) -> v1::HealthCheck {
        v1::HealthCheck {
            http: Some(HttpCheckInfo {
                port,
                path: Some(path.into()),
                ..HttpCheckInfo::default()
            }),
            ..v1::HealthCheck::default()
        }
    }

    #[test]
    fn a_check_has_the_defaults_that_frameworks_count_on() {
        let expected = HealthCheck {
            probe: Probe::Http {
                url: "http://127.0.0.1:80/up?a=1".into(),
            },
            delay: Duration::from_secs(15),
            interval: Duration::from_secs(10),
            timeout: Some(Duration::from_secs(20)),
            grace: Duration::from_secs(10),
            most_failures: 3,
        };
        assert_eq!(health_check(&http(80, "/up?a=1")), Ok(expected));
    }

    #[test]
    fn a_bad_check_is_refused_by_its_field() {
        let not_a_number = v1::HealthCheck {
            delay_seconds: Some(f64::NAN),
            ..http(80, "")
        };
        for (check, field) in [
            (v1::HealthCheck::default(), "type"),
            (http(65_536, ""), "http.port"),
            (http(80, "@elsewhere/"), "http.path"),
            (http(80, "/a\r\nb"), "http.path"),
            (not_a_number, "delay_seconds"),
        ] {
            let error = health_check(&check).unwrap_err();
            assert!(error.starts_with(field), "{error}");
        }
    }
}
