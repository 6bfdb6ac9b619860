//! The columns of use that `top` and `status` share. A dash is unknown.

use gleaner_protocol::client::Host;
use gleaner_protocol::insight::{Activity, Service};
use gleaner_protocol::size::Size;

use super::table::{Table, shortened};
use super::words::rounded_cpus;

pub const COLUMNS: [&str; 5] = ["CPUS", "MEM", "READ/s", "WRITE/s", "IOPS"];

pub fn cells(activity: Activity) -> [String; 5] {
    [
        activity.millicpus.map_or("-".into(), rounded_cpus),
        compact(activity.mem_bytes),
        compact(activity.disk_read_bytes),
        compact(activity.disk_written_bytes),
        (activity.disk_requests).map_or("-".into(), |count| count.to_string()),
    ]
}

/// As flags take sizes, in five columns at most.
pub fn compact(bytes: Option<u64>) -> String {
    let Some(bytes) = bytes else {
        return "-".into();
    };
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let unit = ["B", "K", "M", "G", "T", "P", "E"][power as usize];
    match bytes as f64 / (1_u64 << (10 * power)) as f64 {
        _ if bytes == 0 => "0".into(),
        few if few < 9.95 && power > 0 => format!("{few:.1}{unit}"),
        many => format!("{many:.0}{unit}"),
    }
}

/// The agent has put those with settings first, and then the largest.
pub fn service_table(host: &Host, rows: usize, indent: &str) -> String {
    let mut table = Table::default();
    let first = format!("{indent}SERVICE");
    table.push([&*first, "KIND"].into_iter().chain(COLUMNS));
    for service in host.services.iter().take(rows) {
        let name = match &*service.program {
            "" => shortened(&service.name, 32),
            program => format!("{} ({program})", service.name),
        };
        let row = [format!("{indent}{name}"), service.kind.clone()].into_iter();
        let row = row.chain(cells(service.activity.unwrap_or_default()));
        table.push(row.chain([settings(service)]));
    }
    match (host.service_count as usize).saturating_sub(rows.min(host.services.len())) {
        0 => table.to_string(),
        more => format!("{table}\n{indent}and {more} more"),
    }
}

fn settings(service: &Service) -> String {
    let kept = Size {
        millicpus: service.keep_free_millicpus,
        mem_bytes: service.keep_free_bytes,
    };
    let kept = (kept != Size::default()).then(|| format!("{kept} kept free"));
    let probed = service.probed.then(|| "probed".to_owned());
    kept.into_iter()
        .chain(probed)
        .collect::<Vec<_>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_is_not_zero_and_no_size_is_wide() {
        let sizes = [0, 1023, 1536, 10_239, 300 << 20, u64::MAX];
        let shown = sizes.map(|bytes| compact(Some(bytes)));
        assert_eq!(shown, ["0", "1023B", "1.5K", "10K", "300M", "16E"]);
        assert_eq!(compact(None), "-");
    }
}
