//! How much of the queue each owner takes, ended jobs included, so that none can crowd out the rest.

use std::collections::BTreeMap;

use gleaner_protocol::size::{GIB, format_bytes};

use super::Spec;

/// About what an item that has run takes, besides its input.
const ITEM_BYTES: u64 = 512;
const MOST_FOR_ONE: u64 = 2 * GIB;
const MOST_FOR_ALL: u64 = 8 * GIB;

#[derive(Debug, Default)]
pub struct Holdings {
    by_owner: BTreeMap<String, u64>,
    total: u64,
}

fn bytes_of(spec: &Spec) -> u64 {
    let variables = spec
        .environment
        .iter()
        .flat_map(|(name, value)| [name, value]);
    let inputs = spec.batch.iter().flat_map(|batch| &batch.inputs);
    let text: usize = spec
        .argv
        .iter()
        .chain(variables)
        .chain(inputs)
        .map(|text| text.as_bytes().len())
        .chain(spec.hosts.iter().map(String::len))
        .sum();
    text as u64 + ITEM_BYTES * spec.item_count().max(1) as u64
}

impl Holdings {
    pub fn check(&self, spec: &Spec) -> Result<(), String> {
        let own = self
            .by_owner
            .get(&spec.owner.to_string())
            .copied()
            .unwrap_or(0);
        let wanted = bytes_of(spec);
        let limits = [
            ("your jobs", own, MOST_FOR_ONE),
            ("everyone's jobs", self.total, MOST_FOR_ALL),
        ];
        match limits
            .into_iter()
            .find(|(_, held, most)| held + wanted > *most)
        {
            Some((whose, held, most)) => Err(format!(
                "{whose} take {} of the master's memory, and the limit is {}; remove ended batches with `gleaner rm`",
                format_bytes(held),
                format_bytes(most)
            )),
            None => Ok(()),
        }
    }

    pub fn add(&mut self, spec: &Spec) {
        let bytes = bytes_of(spec);
        *self.by_owner.entry(spec.owner.to_string()).or_default() += bytes;
        self.total += bytes;
    }

    pub fn subtract(&mut self, spec: &Spec) {
        let bytes = bytes_of(spec);
        self.by_owner
            .entry(spec.owner.to_string())
            .and_modify(|own| *own -= bytes);
        self.total -= bytes;
    }
}
