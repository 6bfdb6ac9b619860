//! An operator who changes quota and weights, and the check that offers and the disk follow.

use std::collections::BTreeMap;

use gleaner_master::cores::{Effect, Event, Policy, Quota, State, Step};

use crate::stage::Stage;
use crate::world::World;

pub const ROLES: [&str; 4] = ["*", "web", "web/front", "ads"];

impl World {
    pub fn change_a_role(&mut self) {
        let stage = &*self.stage;
        let role = stage.pick(&ROLES[1..]).to_owned();
        let cpus = |choices: &[u64]| {
            let amount = stage.one_in(2).then(|| stage.pick(choices));
            BTreeMap::from_iter(amount.map(|amount| ("cpus".to_owned(), amount)))
        };
        let quota = Quota {
            guarantees: cpus(&[500, 1000]),
            limits: cpus(&[0, 500, 1000]),
        };
        let weight = stage.pick(&[0.5, 1.0, 3.0]);
        self.master.request(|state, _| {
            stage.note(
                "operator",
                format_args!("gives {role} {weight} and {quota:?}"),
            );
            state
                .cluster
                .set_weights(&[(role.clone(), weight)])
                .unwrap();
            if state.cluster.set_quotas(&[(role, quota)], true).is_ok() {
                stage.count("quotas set");
            }
            None
        });
    }

    /// After the storm, so that all work can be finished. The weights stay.
    pub fn lift_quotas(&mut self) {
        self.master.request(|state, _| {
            let none = ROLES[1..]
                .iter()
                .map(|role| ((*role).to_owned(), Quota::default()));
            state
                .cluster
                .set_quotas(&Vec::from_iter(none), true)
                .unwrap();
            None
        });
    }
}

pub fn policies(state: &State) -> Vec<(String, Policy)> {
    let each = state.cluster.policies();
    each.map(|(role, policy)| (role.clone(), policy.clone()))
        .collect()
}

/// The allocator goes by what is stored, and makes no offer that passes a limit.
pub fn audit(stage: &Stage, state: &State, step: &Step) {
    let standings = state.cluster.standings();
    let in_force = standings.iter().filter(|it| it.policy != Policy::default());
    let in_force = Vec::from_iter(in_force.map(|it| (it.role.clone(), it.policy.clone())));
    assert!(
        in_force == policies(state),
        "{in_force:?} is not what is stored"
    );
    for effect in &step.effects {
        let Effect::ToFramework(_, Event::Offers(offers)) = effect else {
            continue;
        };
        for (offer, ..) in offers {
            let is_live = state.cluster.allocator().offer(offer.id.as_str()).is_some();
            if !is_live || offer.resources.regular().unreserved().size().millicpus == 0 {
                continue;
            }
            let within = format!("{}/", offer.holder.role);
            for role in standings
                .iter()
                .filter(|it| within.starts_with(&format!("{}/", it.role)))
            {
                if let Some(limit) = role.policy.quota.limits.get("cpus") {
                    stage.count("offers under a limit");
                    let offered = offer.resources.regular().unreserved().size().millicpus;
                    assert!(
                        role.consumed.get("cpus") + offered <= *limit,
                        "{offer:?} takes {role:?} past its limit"
                    );
                }
            }
        }
    }
}
