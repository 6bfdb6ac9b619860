//! The checks of the kernel and of systemd.

use std::path::Path;

use gleaner_isolator::{Placement, Survey};
use gleaner_protocol::size::format_bytes;

use super::Finding;

const DELEGATE: &str = "mkdir -p /etc/systemd/system/user@.service.d && \
    printf '[Service]\\nDelegate=cpu io memory pids\\n' > /etc/systemd/system/user@.service.d/delegate.conf && \
    systemctl daemon-reload    # as root; then log in again";

/// How the kernel's command line is changed.
#[derive(Clone, Copy, Debug)]
pub enum BootLoader {
    Grubby,
    UpdateGrub,
}

impl BootLoader {
    pub fn find() -> Self {
        if Path::new("/usr/sbin/grubby").exists() {
            Self::Grubby
        } else {
            Self::UpdateGrub
        }
    }

    fn add(self, parameter: &str) -> String {
        match self {
            Self::Grubby => format!("grubby --update-kernel=ALL --args={parameter} && reboot"),
            Self::UpdateGrub => format!(
                "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {parameter}\"' >> /etc/default/grub && update-grub && reboot"
            ),
        }
    }

    fn upgrade_kernel(self) -> &'static str {
        match self {
            Self::Grubby => "dnf upgrade kernel && reboot",
            Self::UpdateGrub => "apt-get update && apt-get dist-upgrade && reboot",
        }
    }
}

pub fn judge(survey: Result<Survey, String>, boot: BootLoader) -> Vec<Finding> {
    let host = match survey {
        Ok(host) => host,
        Err(problem) => {
            let fix = "mount -t cgroup2 none /sys/fs/cgroup";
            return vec![Finding::error("cgroups", problem, "no task can run", fix)];
        }
    };
    let mut findings = vec![version(&host, boot)];
    findings.extend(controllers(&host, boot));
    findings.extend(delegation(&host));
    findings.extend([
        pressure(&host, boot),
        swap(&host, boot),
        idle_class(&host, boot),
    ]);
    findings
}

fn version(host: &Survey, boot: BootLoader) -> Finding {
    if host.is_v2 {
        return Finding::ok("cgroups", "v2");
    }
    Finding::warning(
        "cgroups",
        "v1",
        "pressure is not known for each service, buffered writes cannot be limited, and only root can run an agent",
        boot.add("systemd.unified_cgroup_hierarchy=1"),
    )
}

fn controllers(host: &Survey, boot: BootLoader) -> Vec<Finding> {
    let absent = host.absent.iter().map(|name| {
        let found = format!("there is no {name} controller");
        (*name, found, boot.add(&format!("cgroup_enable={name}")))
    });
    let withheld = host.withheld.iter().map(|name| {
        let fix = match host.placement {
            Ok(Placement::User) => DELEGATE,
            _ => "systemd-run --scope -p Delegate=yes gleaner up",
        };
        (
            *name,
            format!("the {name} controller is not delegated"),
            fix.to_owned(),
        )
    });
    let lacks = absent.chain(withheld).map(|(name, found, fix)| {
        let lost = match name {
            "memory" => {
                let lost =
                    "tasks' memory is neither measured nor limited, so it cannot be taken back";
                return Finding::error("controllers", found, lost, fix);
            }
            "cpu" => "CPU sizes and limits have no effect, and revocable tasks yield less",
            "cpuacct" => "tasks' CPU use is not measured",
            "pids" => "a task can fork without limit",
            "io" => "tasks' disk I/O is neither measured nor throttled",
            _ => "tasks cannot be frozen, and one that forks quickly may outrun a kill",
        };
        Finding::warning("controllers", found, lost, fix)
    });
    let mut findings: Vec<_> = lacks.collect();
    if findings.is_empty() {
        findings.push(Finding::ok("controllers", "cpu, io, memory and pids"));
    }
    findings
}

fn delegation(host: &Survey) -> Vec<Finding> {
    const CHECK: &str = "delegation";
    const NO_SIBLINGS: &str = "the idle class does not yield to the host's services, so revocable tasks are held by quota";
    const AS_ROOT: &str = "sudo gleaner up";
    let mut findings = vec![match &host.placement {
        Ok(Placement::Systemd) => {
            Finding::ok(CHECK, "top-level slices, beside the host's services")
        }
        Ok(Placement::User) => Finding::warning(
            CHECK,
            "a scope of this user's systemd",
            &format!("{NO_SIBLINGS}; tasks have the agent's rights"),
            AS_ROOT,
        ),
        Ok(_) if host.has_systemd => Finding::warning(
            CHECK,
            "beneath the agent's own cgroup",
            &format!("{NO_SIBLINGS}; tasks end with the agent's unit"),
            "sudo gleaner up --placement systemd",
        ),
        Ok(_) => Finding::ok(
            CHECK,
            "beneath the agent's own cgroup, since there is no systemd",
        ),
        Err((problem, fix)) => {
            let usual = if problem.contains("dbus,") {
                "systemctl start dbus"
            } else {
                AS_ROOT
            };
            Finding::error(
                CHECK,
                problem,
                "no agent can start",
                fix.as_deref().unwrap_or(usual),
            )
        }
    }];
    if host.placement == Ok(Placement::User) && !host.lingers {
        let lost = "tasks end when you log out";
        findings.push(Finding::warning(
            CHECK,
            "lingering is off",
            lost,
            "loginctl enable-linger",
        ));
    }
    findings
}

fn pressure(host: &Survey, boot: BootLoader) -> Finding {
    if host.has_pressure {
        return Finding::ok("psi", "the kernel reports pressure");
    }
    Finding::warning(
        "psi",
        "the kernel reports no pressure",
        "a stall of the host's services is not seen, only their use",
        boot.add("psi=1"),
    )
}

fn swap(host: &Survey, boot: BootLoader) -> Finding {
    match (host.swap_bytes, host.counts_swap) {
        (0, _) => Finding::warning(
            "swap",
            "there is none",
            "memory that a revocable task has written to can be taken back only by killing it",
            "fallocate -l 4G /swapfile && chmod 600 /swapfile && mkswap /swapfile && swapon /swapfile && \
             echo '/swapfile none swap sw 0 0' >> /etc/fstab",
        ),
        (_, Some(false)) => Finding::warning(
            "swap",
            "it is not accounted to cgroups",
            "a task can swap beyond its memory limit",
            boot.add("swapaccount=1"),
        ),
        (bytes, _) => Finding::ok("swap", format_bytes(bytes)),
    }
}

fn idle_class(host: &Survey, boot: BootLoader) -> Finding {
    match host.has_idle_class {
        Some(true) => Finding::ok("idle class", "the kernel has cpu.idle"),
        Some(false) => Finding::warning(
            "idle class",
            "the kernel has no cpu.idle, which came with Linux 5.15",
            "revocable tasks get the lowest weight instead, and delay the host's services a little",
            boot.upgrade_kernel(),
        ),
        None => Finding::warning(
            "idle class",
            "no cgroup uses the cpu controller yet, so cpu.idle cannot be looked for",
            "without it, revocable tasks delay the host's services a little",
            "gleaner up & sleep 5; gleaner doctor",
        ),
    }
}

pub fn clock_is_synchronised() -> bool {
    // SAFETY: all zeros is a valid `timex`, and with no mode set the call only fills it in.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    (libc::TIME_OK..libc::TIME_ERROR).contains(&state)
}

pub fn clock(synchronised: bool) -> Finding {
    if synchronised {
        return Finding::ok("clock", "synchronised");
    }
    Finding::warning(
        "clock",
        "it is not synchronised",
        "if it drifts, certificates and tokens expire at the wrong time, and the daily peak is expected at the wrong hour",
        "timedatectl set-ntp true",
    )
}

#[cfg(test)]
mod tests {
    use super::super::Level;
    use super::*;

    fn sound() -> Survey {
        Survey {
            is_v2: true,
            has_systemd: true,
            placement: Ok(Placement::Systemd),
            lingers: false,
            absent: Vec::new(),
            withheld: Vec::new(),
            has_idle_class: Some(true),
            counts_swap: Some(true),
            has_pressure: true,
            swap_bytes: 1 << 30,
        }
    }

    fn problems(change: fn(&mut Survey)) -> Vec<Finding> {
        let mut host = sound();
        change(&mut host);
        let mut findings = judge(Ok(host), BootLoader::Grubby);
        findings.retain(|finding| finding.level != Level::Ok);
        findings
    }

    #[test]
    fn each_lack_is_one_problem_with_its_own_fix() {
        type Case = (fn(&mut Survey), &'static str, Level, &'static str);
        let cases: [Case; 8] = [
            (
                |it| it.is_v2 = false,
                "cgroups",
                Level::Warning,
                "unified_cgroup_hierarchy=1",
            ),
            (
                |it| it.absent = vec!["memory"],
                "controllers",
                Level::Error,
                "cgroup_enable=memory",
            ),
            (
                |it| it.withheld = vec!["io"],
                "controllers",
                Level::Warning,
                "Delegate=yes",
            ),
            (|it| it.has_pressure = false, "psi", Level::Warning, "psi=1"),
            (|it| it.swap_bytes = 0, "swap", Level::Warning, "swapon"),
            (
                |it| it.counts_swap = Some(false),
                "swap",
                Level::Warning,
                "swapaccount=1",
            ),
            (
                |it| it.has_idle_class = Some(false),
                "idle class",
                Level::Warning,
                "kernel",
            ),
            (
                |it| it.placement = Err(("no".into(), None)),
                "delegation",
                Level::Error,
                "sudo",
            ),
        ];
        assert!(problems(|_| ()).is_empty());
        for (change, check, level, fix) in cases {
            let found = problems(change);
            assert_eq!(found.len(), 1, "{found:?}");
            assert_eq!((found[0].check, found[0].level), (check, level));
            assert!(found[0].fix.as_ref().unwrap().contains(fix), "{found:?}");
        }
    }

    #[test]
    fn a_user_is_told_to_linger_and_how_to_get_the_cpu_controller() {
        let found = problems(|host| {
            host.placement = Ok(Placement::User);
            host.withheld = vec!["cpu"];
        });
        let fixes: Vec<_> = found.iter().map(|it| it.fix.as_deref().unwrap()).collect();
        assert_eq!(
            fixes,
            [DELEGATE, "sudo gleaner up", "loginctl enable-linger"]
        );
    }
}
