//! A host, and the agent on it. The registry, the drivers, the reporter and the QoS policy are
//! the real ones; this stands in for the threads and the connection that feed them.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use gleaner_agent::cores::{
    Borrower, Correction, Enrolled, HeadroomPolicy, Origin, QosPolicy, Record, Registry, Remedy,
    Reporter, Situation, drive, margin_for,
};
use gleaner_protocol::ids::{AgentId, ContainerId};
use gleaner_protocol::link::{AgentInfo, Hello, LINK_VERSION, ToAgent, ToMaster};
use gleaner_protocol::resources::Resources;
use gleaner_protocol::size::Size;

use crate::kernel::{CAPACITY, Kernel, QUIET_LOAD, REGULAR, Run};
use crate::machine::{Node, Simulated};
use crate::master::Master;
use crate::network::Link;
use crate::stage::{NEVER, Stage, Time};
use crate::storage;

const HEARTBEAT: Duration = Duration::from_secs(5);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(15);
/// After a change, the pool is sampled for as long as the reporter may hold a rise back.
const SETTLING: Duration = Duration::from_secs(40);

pub struct Host {
    stage: Rc<Stage>,
    pub id: AgentId,
    pub kernel: Rc<RefCell<Kernel>>,
    agent: Option<Agent>,
    /// `NEVER` for a host that is lost for good.
    pub starts: Time,
    pub cut_off_until: Time,
    /// When the host load falls again.
    pub busy_until: Time,
}

struct Agent {
    id: AgentId,
    node: Rc<Node>,
    drivers: Vec<Pin<Box<dyn Future<Output = ()>>>>,
    policy: HeadroomPolicy,
    reporter: Reporter,
    estimate: Option<Size>,
    settled: Time,
    pool: Option<Size>,
    told: Option<Size>,
    link: Option<Rc<Link>>,
    /// When it dials, or stops waiting for a welcome. `NEVER` once it has one.
    dials: Time,
    beats: Time,
}

impl Host {
    pub fn new(stage: &Rc<Stage>, number: u64) -> Self {
        let name = format!("host{number}");
        Self {
            stage: Rc::clone(stage),
            id: name.parse().unwrap(),
            kernel: Rc::new(RefCell::new(Kernel::new(stage, name))),
            agent: None,
            starts: stage.within(1000),
            cut_off_until: Time::ZERO,
            busy_until: NEVER,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.agent.is_none() && self.starts == NEVER
    }

    pub fn is_idle(&self) -> bool {
        let kernel = self.kernel.borrow();
        let is_empty = |agent: &Agent| agent.drivers.is_empty() && agent.node.registry.is_empty();
        self.agent.as_ref().is_some_and(is_empty)
            && kernel.records.is_empty()
            && kernel.runs.values().all(Run::has_left_nothing)
    }

    pub fn break_link(&self) {
        if let Some(link) = self.agent.as_ref().and_then(|agent| agent.link.as_ref()) {
            link.sever();
        }
    }

    pub fn crash(&mut self, starts: Time) {
        self.break_link();
        (self.agent, self.starts) = (None, starts);
        for (id, run) in &self.kernel.borrow().runs {
            self.stage.judge().story(id).agent_crashed = true;
            if run.is_running() {
                self.stage.count("agent crashes with a task running");
            }
        }
    }

    pub fn due(&self) -> Time {
        let agent = self.agent.as_ref().map_or(self.starts, Agent::due);
        agent.min(self.kernel.borrow().due()).min(self.busy_until)
    }

    pub fn act(&mut self, master: &mut Master) {
        let now = self.stage.now();
        self.kernel.borrow_mut().act(self.agent.is_some());
        if self.busy_until <= now {
            (self.busy_until, self.kernel.borrow_mut().load) = (NEVER, QUIET_LOAD);
        }
        if self.agent.is_none() && self.starts <= now {
            self.agent = Some(self.start());
        }
        if let Some(agent) = &mut self.agent {
            agent.listen();
            if agent.dials <= now {
                agent.dial(master, self.cut_off_until);
            }
        }
        self.react();
    }

    /// Lets the agent see what has changed on its host.
    pub fn react(&mut self) {
        if let Some(agent) = &mut self.agent {
            agent.protect();
            agent.run_drivers();
            agent.lend();
            agent.speak();
        }
    }

    fn start(&self) -> Agent {
        for run in self.kernel.borrow_mut().runs.values_mut() {
            run.paused = false;
        }
        let (stage, kernel) = (&self.stage, self.kernel.borrow());
        stage.note(self.id.as_str(), format_args!("starts its agent"));
        let mut agent = Agent {
            id: self.id.clone(),
            node: Rc::new(Node {
                stage: Rc::clone(stage),
                kernel: Rc::clone(&self.kernel),
                registry: Registry::default(),
                host_key: format!("boot {}", kernel.boots),
                alarm: Cell::new(NEVER),
            }),
            drivers: Vec::new(),
            policy: HeadroomPolicy::new(CAPACITY.mem_bytes),
            reporter: Reporter::damped(CAPACITY),
            estimate: None,
            settled: Time::ZERO,
            pool: None,
            told: None,
            link: None,
            dials: stage.soon(),
            beats: stage.now() + HEARTBEAT,
        };
        for record in kernel.records.values() {
            let json = serde_json::to_string(record).unwrap();
            let record: Record = serde_json::from_str(&json).unwrap();
            let handle = (!record.ended).then(|| record.desired.id.clone());
            agent.drive(agent.node.registry.recover(record, handle));
        }
        agent
    }
}

impl Agent {
    fn due(&self) -> Time {
        let node = &self.node;
        let is_blind = self.estimate.is_none();
        let has_work = is_blind || !self.drivers.is_empty() || self.beats < self.settled;
        let beats = if has_work { self.beats } else { NEVER };
        let message = self.link.as_ref().map_or(NEVER, |link| link.down.due());
        node.alarm.get().min(self.dials).min(beats).min(message)
    }

    fn drive(&mut self, enrolled: Enrolled<ContainerId>) {
        let driver = drive(Simulated::new(&self.node), enrolled);
        self.drivers.push(Box::pin(driver));
    }

    fn run_drivers(&mut self) {
        self.node.alarm.set(NEVER);
        let mut context = Context::from_waker(Waker::noop());
        self.drivers
            .retain_mut(|driver| driver.as_mut().poll(&mut context).is_pending());
    }

    fn dial(&mut self, master: &mut Master, cut_off_until: Time) {
        let (stage, name) = (&self.node.stage, self.id.to_string());
        if let Some(unanswered) = self.link.take() {
            unanswered.sever();
        }
        let reachable = cut_off_until.max(master.serves_from());
        if reachable > stage.now() || !master.is_up() {
            self.dials =
                reachable.max(stage.now()) + (stage.within_any(&[100, 5000]) - stage.now());
            return;
        }
        let (containers, ended) = self.node.registry.start_over();
        let hello = Hello {
            outlook: None,
            link_version: LINK_VERSION,
            agent_id: self.id.clone(),
            key: name.clone(),
            info: AgentInfo {
                hostname: name.clone(),
                node_name: name,
                port: 5051,
                version: String::new(),
                resources: Resources::regular_of(REGULAR) + &storage::disk(),
                attributes: Vec::new(),
                capacity: CAPACITY,
                largest_pool: self.reporter.settled(CAPACITY - QUIET_LOAD),
                estimator: String::new(),
                isolation: String::new(),
                features: gleaner_protocol::features::all(),
            },
            pool: self.pool,
            containers,
            ended,
            volumes: self.node.kernel.borrow().shelf.all(),
        };
        stage.note(self.id.as_str(), format_args!("dials"));
        let link = Link::open(stage);
        link.up.send(ToMaster::Hello(Box::new(hello)));
        master.accept_link(&link);
        (self.link, self.told) = (Some(link), self.pool);
        self.dials = stage.now() + WELCOME_TIMEOUT;
    }

    fn listen(&mut self) {
        let Some(link) = self.link.clone().filter(|link| link.down.is_due()) else {
            return;
        };
        let node = Rc::clone(&self.node);
        let (stage, message) = (&node.stage, link.down.receive());
        stage.note(self.id.as_str(), format_args!("hears {message:?}"));
        match message {
            None => {
                link.sever();
                (self.link, self.dials) = (None, stage.within(200));
            }
            Some(ToAgent::Welcome(_)) => {
                // Later heartbeats would tell the master nothing new.
                link.up.send_astray(ToMaster::Heartbeat);
                self.dials = NEVER;
            }
            Some(ToAgent::Desire(container)) => {
                let origin = Origin {
                    host_key: node.host_key.clone(),
                    local_master_uid: None,
                };
                let desired = container.clone();
                if let Some(enrolled) = node.registry.desire(*container, &origin) {
                    node.kernel
                        .borrow()
                        .shelf
                        .check_has_volumes_of(stage, &desired);
                    self.drive(enrolled);
                }
            }
            Some(ToAgent::Acknowledge {
                container_id: id,
                sequence,
            }) => {
                // The link promises this one order: no desire follows the last acknowledgement.
                if stage.judge().story(&id).ends_by(sequence) {
                    link.down
                        .drop_strays(|it| matches!(it, ToAgent::Desire(it) if it.id == id));
                }
                node.registry.acknowledge(&id, sequence);
            }
            Some(ToAgent::Discard(ids)) => {
                for id in ids {
                    node.registry.discard_later(&id);
                }
            }
            Some(order) => {
                if let Some(report) = storage::obey(stage, &mut node.kernel.borrow_mut(), order) {
                    link.up.send(ToMaster::Volume(report));
                }
            }
        }
    }

    fn speak(&mut self) {
        let Node {
            stage,
            registry,
            kernel,
            ..
        } = &*self.node;
        let beats = self.beats <= stage.now();
        if beats {
            self.beats = stage.now() + HEARTBEAT;
        }
        let Some(link) = self.link.as_ref().filter(|_| self.dials == NEVER) else {
            return;
        };
        if beats {
            registry.resend_overdue();
        }
        if let Some(pool) = self.pool.filter(|_| self.pool != self.told) {
            self.told = self.pool;
            link.up.send(ToMaster::Pool(pool));
        }
        while let Some(update) = registry.next_unsent() {
            stage.note(self.id.as_str(), format_args!("sends {update:?}"));
            let kernel = kernel.borrow();
            let stored = kernel.records.get(&update.container_id);
            stage.judge().reported(&update, stored);
            if stage.harsh {
                link.up.send_roughly(ToMaster::Update(update), true);
            } else {
                link.up.send(ToMaster::Update(update));
            }
        }
    }

    fn lend(&mut self) {
        let (now, kernel) = (self.node.stage.now(), self.node.kernel.borrow());
        let holdings = self.node.registry.holdings();
        let protected = holdings
            .iter()
            .fold(kernel.load, |sum, (_, it)| sum + it.regular);
        let estimate = kernel.headroom().map(|_| CAPACITY - protected);
        let pool = self.reporter.follow(now, estimate);
        if estimate.map(|estimate| self.reporter.settled(estimate)) == pool {
            self.settled = now;
        } else if (estimate, pool) != (self.estimate, self.pool) {
            self.settled = now + SETTLING;
        }
        (self.estimate, self.pool) = (estimate, pool);
        let pool = self.pool.unwrap_or_default();
        assert!(
            pool.fits_in(estimate.unwrap_or_default()),
            "a pool of {pool} is lent on an estimate of {estimate:?}"
        );
    }

    fn protect(&mut self) {
        let Node {
            stage,
            registry,
            kernel,
            ..
        } = &*self.node;
        let mut kernel = kernel.borrow_mut();
        let Some(headroom_bytes) = kernel
            .headroom()
            .filter(|it| self.policy.is_concerned(stage.now(), *it))
        else {
            return;
        };
        let borrower = |(id, key)| {
            let run = kernel.runs.get::<ContainerId>(&id)?;
            (run.revocable && run.is_running()).then_some(Borrower {
                key,
                working_set_bytes: run.used_bytes,
                ..Borrower::default()
            })
        };
        let situation = Situation {
            headroom_bytes,
            revocable: registry.keys().into_iter().filter_map(borrower).collect(),
            ..Situation::default()
        };
        for Correction { key, remedy, why } in self.policy.correct(stage.now(), &situation) {
            assert!(
                headroom_bytes < 2 * margin_for(CAPACITY.mem_bytes),
                "a task was preempted with memory to spare"
            );
            stage.count("preemptions");
            let (id, _) = registry.keys().into_iter().find(|it| it.1 == key).unwrap();
            stage.judge().story(&id).preempted = true;
            if remedy != Remedy::Kill {
                registry.evict(key, why);
            } else if registry.preempt(key, why).is_some() {
                kernel.signal(&id, true);
            }
        }
    }
}
