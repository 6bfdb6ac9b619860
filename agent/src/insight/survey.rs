//! The rates of services and containers. They are read only when somebody asks, so that a host
//! which nobody watches pays nothing for them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gleaner_isolator::{Io, Isolator, NetworkBytes, NetworkMeter, Pressure, Reading, ServiceName};
use gleaner_protocol::insight::{Activity, Inquiry};

use crate::traffic::per_second;

/// The spans that a rate is taken over. `top` asks often enough to never wait.
const SHORTEST_SPAN: Duration = Duration::from_millis(250);
const LONGEST_SPAN: Duration = Duration::from_secs(5);

pub(super) struct Found {
    pub name: ServiceName,
    pub program: Option<String>,
    pub activity: Activity,
}

#[derive(Clone, Debug, Default)]
struct Counters {
    reading: Reading,
    network: Option<NetworkBytes>,
    program: Option<String>,
}

/// The last two readings of some cgroups.
struct Series<K> {
    earlier: BTreeMap<K, Counters>,
    latest: BTreeMap<K, Counters>,
    taken: Option<Instant>,
    span: Duration,
}

pub(super) struct Surveyor {
    network: Option<NetworkMeter>,
    services: Series<ServiceName>,
    tasks: Series<String>,
}

impl Surveyor {
    pub fn new(network: Option<NetworkMeter>) -> Self {
        Self {
            network,
            services: Series::new(),
            tasks: Series::new(),
        }
    }

    pub fn survey(
        &mut self,
        isolator: &Isolator,
        inquiry: &Inquiry,
    ) -> (Option<Vec<Found>>, BTreeMap<String, Activity>) {
        if !self.read(isolator, inquiry) {
            std::thread::sleep(SHORTEST_SPAN);
            self.read(isolator, inquiry);
        }
        let services = self.services.each().map(|(name, now, activity)| Found {
            name: name.clone(),
            program: now.program.clone(),
            activity,
        });
        let tasks = self.tasks.each().filter(|_| inquiry.tasks);
        (
            inquiry.services.then(|| services.collect()),
            tasks
                .map(|(id, _, activity)| (id.clone(), activity))
                .collect(),
        )
    }

    /// False if the rates need another reading.
    fn read(&mut self, isolator: &Isolator, inquiry: &Inquiry) -> bool {
        let services = || {
            let all = isolator.survey_services().into_iter();
            let counters = |it: gleaner_isolator::Service| Counters {
                reading: it.reading,
                network: None,
                program: it.program,
            };
            all.map(|(name, service)| (name, counters(service)))
                .collect()
        };
        let tasks = || {
            let network = self.network.as_mut().map(NetworkMeter::read);
            let counters = |(id, reading): (String, Reading)| {
                let counters = Counters {
                    reading,
                    network: network.as_ref().and_then(|all| all.get(&id).copied()),
                    program: None,
                };
                (id, counters)
            };
            let all = isolator.survey_containers().into_iter();
            all.map(counters).collect()
        };
        let has_services = !inquiry.services || self.services.advance(services);
        let has_tasks = !inquiry.tasks || self.tasks.advance(tasks);
        has_services && has_tasks
    }
}

impl<K: Ord> Series<K> {
    fn new() -> Self {
        Self {
            earlier: BTreeMap::new(),
            latest: BTreeMap::new(),
            taken: None,
            span: Duration::ZERO,
        }
    }

    /// Reads, unless it has only just. False if there is nothing to take the rates against.
    fn advance(&mut self, read: impl FnOnce() -> BTreeMap<K, Counters>) -> bool {
        let age = self.taken.map_or(Duration::MAX, |then| then.elapsed());
        if age >= SHORTEST_SPAN {
            (self.taken, self.span) = (Some(Instant::now()), age);
            self.earlier = std::mem::replace(&mut self.latest, read());
            if age > LONGEST_SPAN {
                self.earlier.clear();
            }
        }
        self.latest.is_empty() || !self.earlier.is_empty()
    }

    fn each(&self) -> impl Iterator<Item = (&K, &Counters, Activity)> {
        let latest = self.latest.iter();
        latest.map(|(key, now)| (key, now, activity(self.earlier.get(key), now, self.span)))
    }
}

fn activity(before: Option<&Counters>, now: &Counters, span: Duration) -> Activity {
    let before = before.filter(|before| before.reading.identity == now.reading.identity);
    let rate = |counter: &dyn Fn(&Counters) -> Option<u64>| {
        let grown = counter(now)?.checked_sub(counter(before?)?)?;
        Some(per_second(grown, span))
    };
    let thousandths = |time: &dyn Fn(&Reading) -> Option<Duration>| {
        Some(rate(&|it| time(&it.reading)?.as_micros().try_into().ok())? / 1000)
    };
    let wait = |of: fn(&Reading) -> Option<Pressure>| {
        Some(thousandths(&|it| Some(of(it)?.some))?.min(1000))
    };
    let disk = |field: fn(Io) -> u64| rate(&|it| it.reading.io.map(field));
    let memory = now.reading.memory;
    Activity {
        millicpus: thousandths(&|it| Some(it.cpu?.used)),
        mem_bytes: memory.map(|it| it.working_set_bytes),
        cache_bytes: memory.map(|it| {
            it.active_cache_bytes
                .saturating_add(it.inactive_cache_bytes)
        }),
        disk_read_bytes: disk(|io| io.read_bytes),
        disk_written_bytes: disk(|io| io.written_bytes),
        disk_requests: disk(|io| io.reads.saturating_add(io.writes)),
        network_received_bytes: rate(&|it| Some(it.network?.received)),
        network_sent_bytes: rate(&|it| Some(it.network?.sent)),
        // The kernel sums it over CPUs.
        throttled: thousandths(&|it| it.cpu?.throttled).map(|share| share.min(1000)),
        cpu_wait: wait(|it| it.cpu_pressure),
        memory_wait: wait(|it| it.memory_pressure),
        disk_wait: wait(|it| it.io_pressure),
    }
}

#[cfg(test)]
mod tests {
    use gleaner_isolator::Cpu;

    use super::*;

    fn counters(identity: u64, cpu_millis: u64, read_bytes: u64) -> Counters {
        let reading = Reading {
            identity,
            cpu: Some(Cpu {
                used: Duration::from_millis(cpu_millis),
                throttled: None,
            }),
            io: Some(Io {
                read_bytes,
                ..Io::default()
            }),
            ..Reading::default()
        };
        Counters {
            reading,
            ..Counters::default()
        }
    }

    #[test]
    fn a_rate_is_unknown_unless_one_cgroups_counter_rose() {
        let rates = |before: Option<Counters>| {
            let it = activity(before.as_ref(), &counters(1, 900, 300), SHORTEST_SPAN * 2);
            (it.millicpus, it.disk_read_bytes, it.network_sent_bytes)
        };
        assert_eq!(
            rates(Some(counters(1, 150, 100))),
            (Some(1500), Some(400), None)
        );
        assert_eq!(rates(Some(counters(1, 900, 301))), (Some(0), None, None));
        assert_eq!(rates(Some(counters(2, 150, 100))), (None, None, None));
        assert_eq!(rates(None), (None, None, None));
    }
}
