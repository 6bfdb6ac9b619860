//! Readers of flag values. Each error says what to write instead.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use gleaner_protocol::size::{MIB, parse_bytes};

const LONGEST_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // Lower case, because humantime reads `5M` as five months.
    let text = text.trim().to_ascii_lowercase();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    match parsed {
        Some(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Some(_) => Err("that is more than ten years; write a shorter duration"),
        None => Err("write a duration such as 500ms, 30s, 5m or 2h"),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        short if short < Duration::from_millis(1) => Err("write at least 1ms"),
        duration => Ok(duration),
    }
}

pub fn memory(text: &str) -> Result<u64, String> {
    match parse_bytes(text).map_err(|error| error.to_string())? {
        bytes if bytes < 4 * MIB => Err("write at least 4M, as in 512M or 2G".into()),
        bytes => Ok(bytes),
    }
}

pub fn positive_bytes(text: &str) -> Result<u64, String> {
    match parse_bytes(text).map_err(|error| error.to_string())? {
        0 => Err("write a size above zero, as in 64M".into()),
        bytes => Ok(bytes),
    }
}

pub fn cpus(text: &str) -> Result<u64, String> {
    match gleaner_protocol::size::parse_cpus(text).map_err(|error| error.to_string())? {
        0..10 => Err("write at least 0.01, as in 0.5 or 2".into()),
        millicpus => Ok(millicpus),
    }
}

pub fn count(text: &str) -> Result<u32, &'static str> {
    (text.trim().parse()).map_err(|_| "write a whole number from 0 to 4294967295")
}

pub fn priority(text: &str) -> Result<i32, String> {
    gleaner_protocol::task::parse_priority(text)
}

pub fn positive_count(text: &str) -> Result<u32, &'static str> {
    (count(text).ok().filter(|count| *count > 0)).ok_or("write a whole number from 1 to 4294967295")
}

/// `0.8` or `80%`.
pub fn fraction(text: &str) -> Result<f64, &'static str> {
    let text = text.trim();
    let parsed = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.parse(),
    };
    (parsed.ok().filter(|share| (0.0..=1.0).contains(share)))
        .ok_or("write a number from 0 to 1, such as 0.8, or a percentage such as 80%")
}

/// `1%` or `0.01`. A bare number from 0.1 up is refused: its writer may well mean a percentage.
pub fn risk(text: &str) -> Result<f64, String> {
    let text = text.trim();
    if text
        .parse()
        .is_ok_and(|bare: f64| (0.1..=50.0).contains(&bare))
    {
        return Err(format!(
            "that could be a share or a percentage; write it with a percent sign, as in {text}%"
        ));
    }
    (fraction(text)
        .ok()
        .filter(|risk| (0.0001..=0.5).contains(risk)))
    .ok_or_else(|| "write a risk from 0.01% to 50%, such as 1% or 0.01".into())
}

pub fn interface(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_odd = |c: char| c.is_control() || c.is_whitespace() || "/:".contains(c);
    ((1..=15).contains(&name.len()) && !name.contains(is_odd))
        .then(|| name.to_owned())
        .ok_or("write one interface's name, such as eth0; `ip link` lists them")
}

/// Returns bytes a second. Units are bits in powers of 1000, as links are sold; `MB` and a bare
/// number are refused, since their writer may mean bytes.
pub fn bandwidth(text: &str) -> Result<u64, &'static str> {
    let read = || {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let mut letters = unit.chars();
        let scale = match letters.next()?.to_ascii_lowercase() {
            'm' => 1e6,
            'g' => 1e9,
            _ => return None,
        };
        let rest = letters.as_str();
        let is_bits = ["bit", "bit/s", "bits", "bits/s"].contains(&&*rest.to_lowercase())
            || ["bps", "b/s"].contains(&rest);
        let bits = number.trim().parse::<f64>().ok()? * scale;
        #[expect(clippy::cast_possible_truncation, reason = "it is in range")]
        (is_bits && (1e6..=1e13).contains(&bits)).then_some((bits / 8.0) as u64)
    };
    read().ok_or("write a rate from 1Mbit to 10000Gbit, such as 500Mbit or 2.5Gbit")
}

/// A bare port means loopback, so that nothing is exposed without the operator naming an address.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let address = text.strip_prefix("http://").unwrap_or(text);
    match address
        .strip_prefix("localhost:")
        .unwrap_or(address)
        .parse()
    {
        Ok(port) => Ok(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port)),
        Err(_) => (address.parse())
            .map_err(|_| "write an IP address and a port, such as 127.0.0.1:5050 or [::]:5050"),
    }
}

pub fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a name cannot be empty"),
        name if name.contains(char::is_control) => Err("a name cannot hold control characters"),
        name => Ok(name.to_owned()),
    }
}

/// `NAME=VALUE`, or `NAME` for the value that the caller has.
pub fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let name = OsString::from_vec(parts.next().unwrap_or_default().to_vec());
    if name.is_empty() {
        return Err("write NAME=VALUE");
    }
    let value = match parts.next() {
        Some(value) => OsString::from_vec(value.to_vec()),
        None => std::env::var_os(&name).ok_or("that variable is not set; write NAME=VALUE")?,
    };
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, millis) in [
            ("90", 90_000),
            ("0.25", 250),
            ("1.5h", 5_400_000),
            ("5M", 300_000),
            ("1m 30s", 90_000),
            (" 2 minutes ", 120_000),
            ("500ms", 500),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "nan", "inf", "1e30", "soon", "100y", "1,5s"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(positive_duration("0").is_err());
    }

    #[test]
    fn a_bare_port_stays_on_loopback() {
        for text in ["5050", "localhost:5050", "http://127.0.0.1:5050"] {
            assert_eq!(listen_address(text).unwrap().to_string(), "127.0.0.1:5050");
        }
        assert!(listen_address(":5050").is_err());
        assert!(listen_address("70000").is_err());
    }

    #[test]
    fn a_risk_is_a_share_or_a_percentage_and_never_a_guess() {
        for (text, share) in [
            ("1%", 0.01),
            ("0.01", 0.01),
            ("0.01 %", 0.0001),
            ("50%", 0.5),
        ] {
            assert_eq!(risk(text), Ok(share));
        }
        for text in ["0.1", "0.5", "1", "5"] {
            assert!(risk(text).unwrap_err().ends_with(&format!("as in {text}%")));
        }
        for text in ["0", "0%", "-1%", "51%", "99", "nan", "", "low"] {
            assert!(risk(text).unwrap_err().contains("1% or 0.01"), "{text}");
        }
    }

    #[test]
    fn fractions_stay_between_zero_and_one() {
        assert_eq!(fraction("80 %"), Ok(0.8));
        for text in ["80", "-0.1", "NaN", "101%"] {
            assert!(fraction(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_variable_splits_at_its_first_equals_sign() {
        assert_eq!(variable("A=b=c".into()), Ok(("A".into(), "b=c".into())));
        assert!(variable("=b".into()).is_err());
    }
}
