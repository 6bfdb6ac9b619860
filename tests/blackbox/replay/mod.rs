//! `gleaner replay` and `gleaner record`.

mod outputs;
mod recording;
mod scoring;

use crate::harness::prelude::*;

const HEADER: &str = "time_s,task,cpus_allocated,cpus_used,mem_allocated_mb,mem_used_mb";

pub fn tests() -> Vec<Test> {
    let parts = [outputs::tests(), recording::tests(), scoring::tests()];
    parts.into_iter().flatten().collect()
}

/// Every 5 minutes for 12 hours: `web`, which has one spike, and for a while `db` too.
fn rows() -> Vec<String> {
    let mut rows = Vec::new();
    for step in 0..=144 {
        let time = step * 300;
        let cpus = if step == 100 {
            3.875
        } else {
            1.125 + f64::from(step % 3) / 8.0
        };
        rows.push(format!("{time},web,4,{cpus},8192,{}", 1000 + step % 7));
        if (40..80).contains(&step) {
            rows.push(format!("{time},db,2,0.5,2048,1500.5"));
        }
    }
    rows
}

fn trace(rows: &[String]) -> String {
    format!("{HEADER}\n{}\n", rows.join("\n"))
}
