//! Opens the state and the tiers, finds an earlier run's containers and takes the first readings.
//! All of it blocks.

use std::sync::Mutex;
use std::time::Instant;

use gleaner_isolator::{self as isolator, Isolator, Options};
use gleaner_protocol::host;
use gleaner_protocol::link::AgentInfo;
use gleaner_protocol::size::Size;
use tokio::sync::watch;

use crate::disk::{Sandboxes, StateDir};
use crate::lending::regular::{self, Findings};
use crate::lending::{Gauge, Lender, Tiers};
use crate::node::{Bells, Node};
use crate::task::{Enrolled, Record, Registry};
use crate::{Config, EstimatorKind, Placement, StartError};

pub(crate) struct Prepared {
    pub node: Node,
    pub lender: Lender,
    pub recovered: Vec<Enrolled>,
    pub info: AgentInfo,
    pub warnings: Vec<String>,
}

pub(crate) fn prepare(config: Config, port: u16) -> Result<Prepared, StartError> {
    let state = StateDir::open(&config.state_dir)?;
    let records = state.records()?;
    let sandboxes = Sandboxes::open(&state.path)?;
    let isolator = Isolator::open(&isolator_options(&config, &state))?;
    let registry = Registry::default();
    let recovered = recover(records, &state, &isolator, &registry)?;

    let isolator::Capacity {
        millicpus,
        mem_bytes,
    } = isolator.capacity();
    let (capacity, started) = (
        Size {
            millicpus,
            mem_bytes,
        },
        Instant::now(),
    );
    let (gauge, first) = Gauge::start(started, capacity, &isolator, &registry);
    let findings = Findings {
        capacity,
        host_load: first.loads.map(|loads| loads.host),
        held: registry
            .holdings()
            .iter()
            .fold(Size::default(), |sum, (_, it)| sum + it.regular),
        disk: isolator::disk_space(&state.path).ok(),
    };
    let (resources, resource_warnings) = regular::total(&config, findings);
    let regular = resources.size();
    tracing::info!(
        "capacity is {capacity} ({}); regular resources are {regular}",
        isolator.description()
    );
    let warnings = [isolator.warnings(), &resource_warnings].concat();
    warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));

    let mut lender = Lender::new(gauge, &config, regular, &state);
    let info = AgentInfo {
        hostname: config.hostname.clone().unwrap_or_else(host::node_name),
        node_name: host::node_name(),
        port,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        resources,
        attributes: config.attributes.clone(),
        capacity,
        largest_pool: lender.largest_pool(),
        estimator: match config.estimator.kind {
            EstimatorKind::Adaptive => "adaptive".to_owned(),
            EstimatorKind::Fixed => "fixed".to_owned(),
            EstimatorKind::Fraction => "fraction".to_owned(),
        },
        isolation: isolator.description(),
    };
    let node = Node {
        config,
        host_key: host::host_key(),
        capacity,
        regular,
        isolator,
        state,
        sandboxes,
        registry,
        tiers: Tiers::default(),
        pool: watch::Sender::new(None),
        outlook: watch::Sender::new(None),
        measurement: Mutex::default(),
        bells: Bells::default(),
        started,
    };
    lender.publish(&node, first);
    node.bells.tiers.ring();
    Ok(Prepared {
        node,
        lender,
        recovered,
        info,
        warnings,
    })
}

fn isolator_options(config: &Config, state: &StateDir) -> Options {
    let capacity = config.capacity.unwrap_or_default();
    Options {
        state_dir: state.path.clone(),
        placement: match config.placement {
            Placement::Auto => isolator::Placement::Auto,
            Placement::Systemd => isolator::Placement::Systemd,
            Placement::Direct => isolator::Placement::Direct,
            Placement::User => isolator::Placement::User,
        },
        capacity_millicpus: capacity.millicpus,
        capacity_mem_bytes: capacity.mem_bytes,
    }
}

fn recover(
    mut records: Vec<Record>,
    state: &StateDir,
    isolator: &Isolator,
    registry: &Registry,
) -> isolator::Result<Vec<Enrolled>> {
    for (name, tier) in isolator.containers()? {
        if !records
            .iter()
            .any(|record| !record.ended && record.desired.id.as_str() == name)
        {
            tracing::warn!("removing the cgroup of container {name}, which nothing asks for");
            let orphan = isolator.attach(&name, tier, &state.runs(false).join(&name));
            if let Err(error) = orphan.and_then(|orphan| orphan.destroy()) {
                tracing::warn!("{error}");
            }
        }
    }
    if !records.is_empty() {
        tracing::info!("found {} containers of an earlier run", records.len());
    }
    // The registry's keys tell QoS which container is the youngest.
    records.sort_by_key(|record| record.started_at);
    let attach = |record: Record| {
        let container = &record.desired;
        let dir = state.run_dir(&container.id, container.task.keep_output);
        let handle =
            (!record.ended).then(|| isolator.attach(container.id.as_str(), record.tier, &dir));
        Ok(registry.recover(record, handle.transpose()?))
    };
    records.into_iter().map(attach).collect()
}
