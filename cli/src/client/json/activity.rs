//! What `top --json` prints, and its part of `status --json`. docs/observing.md lists the keys.

use gleaner_protocol::client::{TaskActivity, TopReply};
use gleaner_protocol::insight::{Activity, Intervention, Service};
use serde_json::{Value, json};

use super::{Host, Size, present};

pub fn top(reply: &TopReply) -> Value {
    let hosts = reply.hosts.iter().filter_map(|view| {
        let mut host = json!(Host::from(view.host.as_ref()?));
        let tasks = view.tasks.iter().map(task).collect();
        host.as_object_mut()?.insert("tasks".into(), tasks);
        Some(host)
    });
    json!({ "hosts": hosts.collect::<Value>() })
}

fn task(task: &TaskActivity) -> Value {
    json!({
        "id": task.id,
        "name": task.name,
        "user": task.user,
        "revocable": task.revocable,
        "priority": task.priority,
        "size": task.size.map(Size::from),
        "activity": activity(task.activity.unwrap_or_default()),
        "interventions": task.interventions.iter().map(intervention).collect::<Value>(),
    })
}

pub fn service(service: &Service) -> Value {
    json!({
        "name": service.name,
        "kind": service.kind,
        "program": present(&service.program),
        "activity": activity(service.activity.unwrap_or_default()),
        "keep_free": Size {
            cpus: thousandths(service.keep_free_millicpus),
            mem_bytes: service.keep_free_bytes,
        },
        "probed": service.probed,
    })
}

pub fn intervention(step: &Intervention) -> Value {
    json!({
        "step": step.step,
        "shortage": step.shortage,
        "since_ms": step.since_ms,
        "cause": step.cause,
    })
}

fn activity(it: Activity) -> Value {
    json!({
        "cpus": it.millicpus.map(thousandths),
        "mem_bytes": it.mem_bytes,
        "cache_bytes": it.cache_bytes,
        "disk_read_bytes_per_s": it.disk_read_bytes,
        "disk_written_bytes_per_s": it.disk_written_bytes,
        "disk_requests_per_s": it.disk_requests,
        "network_received_bytes_per_s": it.network_received_bytes,
        "network_sent_bytes_per_s": it.network_sent_bytes,
        "throttled": it.throttled.map(thousandths),
        "cpu_wait": it.cpu_wait.map(thousandths),
        "memory_wait": it.memory_wait.map(thousandths),
        "disk_wait": it.disk_wait.map(thousandths),
    })
}

fn thousandths(count: u64) -> f64 {
    count as f64 / 1000.0
}
