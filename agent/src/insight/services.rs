//! What an operator can give one of the host's own services: headroom, and probes.

use std::str::FromStr;

use gleaner_protocol::insight::Service;
use gleaner_protocol::size::{Size, parse_partial};

use crate::Config;
use crate::qos::settings::Probe;

const LONGEST_NAME: usize = 255;
/// As much of a container's id as `status` shows. A longer one is cut to it.
const SHORT_ID: usize = 12;

/// One setting of one service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceSetting {
    name: String,
    keep_free: Size,
    probe: Option<Probe>,
}

impl ServiceSetting {
    /// As in `postgresql=cpus:1;mem:2G`.
    pub fn keep_free(text: &str) -> Result<Self, String> {
        let (name, amount) = split(text, "postgresql=mem:2G")?;
        let amount = parse_partial(amount).map_err(|error| error.to_string())?;
        let keep_free = Size {
            millicpus: amount.millicpus.unwrap_or(0),
            mem_bytes: amount.mem_bytes.unwrap_or(0),
        };
        Ok(Self {
            name,
            keep_free,
            probe: None,
        })
    }

    /// As in `nginx=20ms http://127.0.0.1/health`.
    pub fn probe(text: &str) -> Result<Self, String> {
        let (name, probe) = split(text, "nginx=20ms http://127.0.0.1/health")?;
        let probe = Probe {
            name: name.clone(),
            ..Probe::from_str(probe)?
        };
        Ok(Self {
            name,
            keep_free: Size::default(),
            probe: Some(probe),
        })
    }

    fn is_for(&self, service: &Service) -> bool {
        if service.kind == "systemd" {
            return [Some(&*service.name), service.name.strip_suffix(".service")]
                .contains(&Some(&*self.name));
        }
        self.name == service.program || self.name.get(..SHORT_ID) == Some(&*service.name)
    }
}

fn split<'a>(text: &'a str, example: &str) -> Result<(String, &'a str), String> {
    let is_name = |name: &str| {
        (1..=LONGEST_NAME).contains(&name.len())
            && !name.contains(|c: char| c.is_control() || c.is_whitespace() || c == '/')
    };
    (text.split_once('='))
        .map(|(name, value)| (name.trim().to_owned(), value))
        .filter(|(name, _)| is_name(name))
        .ok_or_else(|| format!("start with a unit's or a container's name, as in '{example}'"))
}

impl Config {
    /// QoS does the rest, and knows nothing of services.
    pub fn add_service_setting(&mut self, setting: ServiceSetting) {
        self.protection.keep_free += setting.keep_free;
        self.protection.probes.extend(setting.probe.clone());
        self.services.push(setting);
    }
}

/// Marks the services that have settings, and warns of the settings that have no service.
pub(super) fn apply(settings: &[ServiceSetting], services: &mut [Service]) -> Vec<String> {
    let mut warnings = Vec::new();
    for setting in settings {
        let mut is_found = false;
        for service in services.iter_mut().filter(|it| setting.is_for(it)) {
            let Size {
                millicpus,
                mem_bytes,
            } = setting.keep_free;
            service.keep_free_millicpus = service.keep_free_millicpus.saturating_add(millicpus);
            service.keep_free_bytes = service.keep_free_bytes.saturating_add(mem_bytes);
            service.probed |= setting.probe.is_some();
            is_found = true;
        }
        let warning = format!(
            "no unit or container called {:?} is running; its settings apply all the same",
            setting.name
        );
        if !is_found && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_finds_a_unit_by_name_and_a_container_by_id_or_program() {
        let service = |kind: &str, name: &str, program: &str| Service {
            kind: kind.into(),
            name: name.into(),
            program: program.into(),
            ..Service::default()
        };
        let all = [
            service("systemd", "nginx.service", ""),
            service("docker", "0123456789ab", "postgres"),
        ];
        let found = |name: &str| {
            let setting = ServiceSetting::keep_free(&format!("{name} = mem:1G")).unwrap();
            all.iter().position(|service| setting.is_for(service))
        };
        assert_eq!(["nginx", "nginx.service"].map(found), [Some(0); 2]);
        let container = ["postgres", "0123456789ab", "0123456789abcdef"];
        assert_eq!(container.map(found), [Some(1); 3]);
        assert_eq!(["ngin", "0123", "01234567890é"].map(found), [None; 3]);
    }

    #[test]
    fn a_setting_needs_a_name_and_a_value() {
        for bad in ["mem:1G", "=mem:1G", "db=", "db=disk:1G", "a b=mem:1G"] {
            assert!(ServiceSetting::keep_free(bad).is_err(), "{bad}");
        }
        for bad in ["20ms http://web/?a=b", "web=http://web/"] {
            assert!(ServiceSetting::probe(bad).is_err(), "{bad}");
        }
    }
}
