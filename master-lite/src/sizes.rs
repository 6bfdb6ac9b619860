//! A request for a new size, free of any wire format.

use std::fmt;

use gleaner_protocol::resources::{Resource, Resources, Scalar, Value};
use gleaner_protocol::size::{Size, format_bytes, format_cpus};
use gleaner_protocol::task::{Container, Growth, Limits, MemoryLimit};

use crate::auth::Caller;
use crate::scheduler::Feedback;

#[derive(Clone, Debug)]
pub struct Resize {
    pub subject: Subject,
    pub agent: Option<String>,
    /// Without one, it takes effect in the order that it arrives.
    pub generation: Option<u64>,
    /// Or why it was refused as it was read.
    pub wanted: Result<Wanted, String>,
    pub feedback: Option<Feedback>,
    /// Unset for the job queue, whose users were checked as they asked.
    pub caller: Option<Caller>,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Task(String),
    Executor(String),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => write!(f, "task {id:?}"),
            Self::Executor(id) => write!(f, "executor {id:?} on that agent"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub resources: Resources,
    /// A limit that is not given stays. The inner `None` lifts this one.
    pub cpu_limit: Option<Option<u64>>,
    pub memory_limit: Option<MemoryLimit>,
    pub growth: Growth,
}

impl Wanted {
    /// A limit that stays is raised to the new size, and follows it if it was at the old one.
    pub fn limits_after(&self, old: &Container) -> Result<Limits, String> {
        let (from, to) = (old.resources.size(), self.resources.size());
        let kept = |limit: u64, from: u64, to: u64| {
            if limit == from && to > 0 {
                to
            } else {
                limit.max(to)
            }
        };
        let millicpus = self.cpu_limit.unwrap_or_else(|| {
            (old.limits.millicpus).map(|limit| kept(limit, from.millicpus, to.millicpus))
        });
        let memory = self.memory_limit.unwrap_or(match old.limits.memory {
            MemoryLimit::Bytes(limit) => {
                MemoryLimit::Bytes(kept(limit, from.mem_bytes, to.mem_bytes))
            }
            other => other,
        });
        match (millicpus, memory) {
            (Some(limit), _) if limit < to.millicpus => Err(format!(
                "limits.cpus is {}, which is less than resources holds",
                format_cpus(limit)
            )),
            (_, MemoryLimit::Bytes(limit)) if limit < to.mem_bytes => Err(format!(
                "limits.mem is {}, which is less than resources holds",
                format_bytes(limit)
            )),
            _ => Ok(Limits {
                millicpus,
                memory,
                growth: self.growth,
            }),
        }
    }
}

/// `held` with CPU and memory as near to `size` as `spare` allows. What it holds is used first,
/// and each stays regular or revocable. Reservations come first, since nobody else can use them.
pub fn reshaped(held: &Resources, size: Size, spare: &Resources) -> Resources {
    let mut shaped = held.filter(|it| !matches!(it.name.as_str(), "cpus" | "mem"));
    let memory = Scalar::from_bytes(size.mem_bytes).thousandths();
    for (name, mut missing) in [("cpus", size.millicpus), ("mem", memory)] {
        let own = held.iter().find(|it| it.name == name);
        let revocable = own.map_or(held.has_revocable(), |it| it.revocable);
        let is_usable = |it: &&Resource| it.name == name && it.revocable == revocable;
        let sources = [held, spare].into_iter().flat_map(reserved_first);
        for source in sources.filter(is_usable) {
            let Value::Scalar(there) = source.value else {
                continue;
            };
            let taken = there.thousandths().min(missing);
            missing -= taken;
            shaped += &Resources::from_iter([Resource {
                value: Value::Scalar(Scalar::from_thousandths(taken)),
                ..source.clone()
            }]);
        }
    }
    shaped
}

fn reserved_first(resources: &Resources) -> Vec<&Resource> {
    let mut parts = Vec::from_iter(resources.iter());
    parts.sort_by_key(|part| std::cmp::Reverse(part.reservations.len()));
    parts
}
