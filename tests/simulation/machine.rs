//! The simulated host, as the agent's real drivers see it. Every call takes time before and
//! after its effect, so a crash can fall between any two.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use gleaner_agent::cores::{Machine, Record, Refusal, Registry, Room, Setback, margin_for};
use gleaner_isolator::State;
use gleaner_protocol::ids::ContainerId;
use gleaner_protocol::time::Timestamp;

use crate::kernel::{CAPACITY, Kernel, REGULAR, Run};
use crate::stage::{Stage, Time};

/// What the drivers of one run of an agent share.
pub struct Node {
    pub stage: Rc<Stage>,
    pub kernel: Rc<RefCell<Kernel>>,
    pub registry: Registry<ContainerId>,
    pub host_key: String,
    /// The earliest time that a driver waits for.
    pub alarm: Cell<Time>,
}

pub struct Simulated {
    node: Rc<Node>,
    watched: Option<ContainerId>,
    tugs_seen: Cell<u64>,
}

impl Simulated {
    pub fn new(node: &Rc<Node>) -> Self {
        Self {
            node: Rc::clone(node),
            watched: None,
            tugs_seen: Cell::new(0),
        }
    }

    async fn until(&self, time: Time) {
        let Node { stage, alarm, .. } = &*self.node;
        poll_fn(|_| {
            if stage.now() >= time {
                return Poll::Ready(());
            }
            alarm.set(alarm.get().min(time));
            Poll::Pending
        })
        .await;
    }

    /// Drivers are polled after all that happens on their host, so this needs no waker.
    async fn once(&self, id: &ContainerId, holds: impl Fn(Option<&Run>) -> bool) {
        poll_fn(|_| {
            if holds(self.node.kernel.borrow().runs.get(id)) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    async fn call<T>(&self, effect: impl FnOnce(&mut Kernel) -> T) -> T {
        let stage = &self.node.stage;
        self.until(stage.soon()).await;
        let result = effect(&mut self.node.kernel.borrow_mut());
        if stage.one_in(3) {
            self.until(stage.soon()).await;
        }
        result
    }

    fn may_fail(&self) -> Result<(), String> {
        if self.node.stage.mishap(40) {
            return Err("the kernel refused".into());
        }
        Ok(())
    }
}

fn room(kernel: &Kernel) -> Room {
    let headroom = kernel.headroom();
    Room {
        capacity: CAPACITY.mem_bytes,
        regular_total: REGULAR.mem_bytes,
        regular_held: 0,
        host_load: headroom.map(|_| kernel.load.mem_bytes),
        headroom,
        margin: margin_for(CAPACITY.mem_bytes),
    }
}

impl Machine for Simulated {
    type Handle = ContainerId;

    fn registry(&self) -> &Registry<ContainerId> {
        &self.node.registry
    }

    fn host_key(&self) -> &str {
        &self.node.host_key
    }

    fn now(&self) -> Timestamp {
        self.node.stage.wall()
    }

    async fn sleep(&self, time: Duration) {
        self.until(self.node.stage.now() + time).await;
    }

    fn watch(&mut self, handle: Option<&ContainerId>) {
        self.watched = handle.cloned();
    }

    async fn changed(&self) {
        let id = self.watched.as_ref().expect("a live container is watched");
        let seen = self.tugs_seen.get();
        self.once(id, |run| run.is_none_or(|run| run.tugs != seen))
            .await;
    }

    async fn state(&self, id: Arc<ContainerId>) -> Result<State, String> {
        self.call(|kernel| {
            self.tugs_seen
                .set(kernel.runs.get(&*id).map_or(0, |run| run.tugs));
            self.may_fail().map(|()| kernel.state(&id))
        })
        .await
    }

    async fn launch(&self, record: Record) -> Result<ContainerId, Refusal> {
        let id = &record.desired.id;
        self.call(|kernel| {
            self.registry().admit(id, record.holding(), room(kernel))?;
            self.may_fail().map_err(Refusal::launch_failed)?;
            assert!(
                kernel.records.contains_key(id),
                "{id} was launched before its record was stored"
            );
            kernel.launch(&record.as_applied());
            Ok(id.clone())
        })
        .await
    }

    async fn resize(&self, record: Record, id: Arc<ContainerId>) -> Result<(), Setback> {
        self.call(|kernel| {
            let holding = record.holding_in_resize();
            let admitted = self.registry().admit_growth(&id, holding, room(kernel));
            admitted.map_err(|refusal| Setback::Whole(refusal.message))?;
            self.may_fail().map_err(Setback::Whole)?;
            let stored = kernel.records.get(&*id).map(|it| it.desired.generation);
            assert!(
                stored >= Some(record.desired.generation),
                "{id} was resized before its record was stored"
            );
            kernel.resize(&record.desired)
        })
        .await
    }

    fn working_set(&self, id: &ContainerId) -> Option<u64> {
        self.node.kernel.borrow_mut().measure(id)
    }

    fn spare_regular_bytes(&self) -> Option<u64> {
        Some(self.registry().spare_of(REGULAR.mem_bytes))
    }

    async fn pause(&self, id: Arc<ContainerId>, paused: bool) -> Result<(), String> {
        self.call(|kernel| kernel.pause(&id, paused)).await;
        Ok(())
    }

    async fn terminate(&self, id: Arc<ContainerId>) -> Result<(), String> {
        self.call(|kernel| self.may_fail().map(|()| kernel.signal(&id, false)))
            .await
    }

    async fn kill(&self, id: Arc<ContainerId>) -> Result<(), String> {
        self.call(|kernel| self.may_fail().map(|()| kernel.signal(&id, true)))
            .await?;
        self.once(&id, |run| run.is_none_or(|run| !run.is_running()))
            .await;
        Ok(())
    }

    async fn destroy(&self, id: Arc<ContainerId>) -> Result<(), String> {
        self.call(|kernel| kernel.signal(&id, true)).await;
        self.once(&id, |run| run.is_none_or(Run::is_over)).await;
        if let Some(run) = self.node.kernel.borrow_mut().runs.get_mut(&*id) {
            run.has_cgroup = false;
        }
        Ok(())
    }

    async fn close_sandbox(&self, _: ContainerId) {}

    fn start_check(&self, _: Arc<Self::Handle>, _: Record) {
        unreachable!("no simulated task has a health check");
    }

    async fn store(&self, record: Record) -> Result<(), String> {
        self.call(|kernel| kernel.store(record)).await
    }

    async fn forget(&self, id: ContainerId) {
        self.call(|kernel| kernel.remove_record(&id)).await;
        // The collector may take its directory at any time from now, so it does so at once.
        self.registry().forget(&id);
        let run = self.node.kernel.borrow_mut().runs.remove(&id);
        assert!(
            run.is_none_or(|run| run.has_left_nothing()),
            "{id} was forgotten, and its cgroup stays"
        );
    }
}
