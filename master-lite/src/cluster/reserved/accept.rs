//! Changes that a framework makes to what it was offered.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use gleaner_protocol::ids::FrameworkId;
use gleaner_protocol::resources::Resources;

use super::plan::Conversion;
use super::requests::Asker;
use super::{Maker, Refusal};
use crate::allocator::Offer;
use crate::clock::Now;
use crate::cluster::Cluster;
use crate::cluster::operations::Outcome;
use crate::scheduler::{Change, Feedback};

impl Cluster {
    /// Changes `offer` to match, and returns what is new in it.
    pub(in crate::cluster) fn change_offered(
        &mut self,
        now: Now,
        framework: &FrameworkId,
        change: &Change,
        feedback: Option<Feedback>,
        offer: &mut Result<Offer, String>,
    ) -> Resources {
        let id = feedback.as_ref().map(|feedback| feedback.id.clone());
        let offer = match offer {
            Ok(offer) => offer,
            Err(why) => {
                if let Some(id) = id {
                    self.refuse_operation(framework, id, why.clone());
                }
                return Resources::default();
            }
        };
        if feedback.is_some_and(|it| !self.open_operation(&offer.holder, &offer.agent, it)) {
            return Resources::default();
        }
        let (outcome, converted) = match self.try_change(now, change, offer) {
            Ok(new) => (Outcome::Finished(self.as_seen_by(framework, &new)), new),
            Err(why) => {
                tracing::warn!(
                    "refused a {} of framework {framework}: {why}",
                    change.name()
                );
                (Outcome::Error(why), Resources::default())
            }
        };
        if let Some(id) = id {
            self.report_operation(now, framework, &id, outcome);
        }
        converted
    }

    fn try_change(
        &mut self,
        now: Now,
        change: &Change,
        offer: &mut Offer,
    ) -> Result<Resources, String> {
        let framework = offer.holder.framework.clone();
        self.check_capable(change, offer)?;
        let maker = Maker::Framework(framework.clone());
        let conversion = (self.plan(&offer.agent, change, &offer.resources, &maker))
            .map_err(Refusal::into_message)?;
        let Conversion {
            consumed,
            converted,
        } = &conversion;
        // An offer has a shared volume whoever uses it.
        self.check_unused(&offer.agent, consumed, Asker::Framework(&framework))?;
        if !offer.resources.contains(consumed) {
            return Err(format!(
                "it needs {consumed}, and the accepted offers have only {} left",
                offer.resources
            ));
        }
        let shared = consumed.filter(|it| it.shared);
        self.rescind_for(&offer.agent, &shared);
        offer.resources = offer.resources.shared_once() - consumed + converted;
        self.convert(now, &offer.agent, &conversion, &maker);

        let named = change.resources();
        let mut reservations = named.iter().flat_map(|it| &it.reservations);
        if reservations.any(|it| it.id.is_some())
            && let Some(framework) = self.frameworks.edit(&framework)
        {
            framework.uses_reservation_ids = true;
        }
        Ok(conversion.converted)
    }

    fn check_capable(&self, change: &Change, offer: &Offer) -> Result<(), String> {
        let framework = self.frameworks.get(&offer.holder.framework);
        let capabilities = framework.map(|it| it.info.capabilities).unwrap_or_default();
        let role = offer.holder.role.as_str();
        for resource in change.resources().iter() {
            let other_role = resource.reserved_for().filter(|it| *it != role);
            if let (Change::Reserve(_), Some(other)) = (change, other_role) {
                return Err(format!(
                    "the offer is for the role {role:?}, so it cannot be reserved for {other:?}"
                ));
            }
            if resource.reservations.len() > 1 && !capabilities.reservation_refinement {
                return Err("a refinement needs the RESERVATION_REFINEMENT capability".into());
            }
            if resource.shared && !capabilities.shared_resources {
                return Err("a shared volume needs the SHARED_RESOURCES capability".into());
            }
        }
        Ok(())
    }

    /// A framework sees no reservation's id until it has used one.
    pub(in crate::cluster) fn as_seen_by(
        &self,
        id: &FrameworkId,
        resources: &Resources,
    ) -> Resources {
        let framework = self.frameworks.get(id);
        let uses_ids = framework.is_some_and(|it| it.uses_reservation_ids);
        resources.hiding_ids(|_| !uses_ids)
    }

    /// What a framework means by `resources`, whose reservations it may have named without ids.
    pub(in crate::cluster) fn identify(&self, resources: &Resources, offer: &Offer) -> Resources {
        let maker = Maker::Framework(offer.holder.framework.clone());
        let reserved = self.reserved.get(&offer.agent);
        resources.identified_in(&offer.resources, |it| {
            reserved.is_some_and(|reserved| reserved.is_made_by(it, &maker))
        })
    }
}

/// Refuses a task's volumes if they cannot all be mounted as it asks.
pub fn check_volumes(resources: &Resources) -> Result<(), String> {
    let (mut names, mut paths) = (BTreeSet::new(), BTreeSet::new());
    for volume in resources.iter() {
        let Some(name) = volume.volume_name() else {
            continue;
        };
        let path = volume.mount().map_or("", |mount| &mount.container_path);
        let parts = Path::new(path).components();
        let parts: Vec<_> = parts.filter(|it| *it != Component::CurDir).collect();
        let problem = if !names.insert(name) {
            "is named twice; a task can mount a volume once"
        } else if matches!(parts[..], [] | [Component::RootDir]) {
            "needs a directory to be mounted on, other than . and /"
        } else if !paths.insert(parts) {
            "has the path of another volume; give each its own"
        } else {
            continue;
        };
        return Err(format!("{volume} {problem}"));
    }
    Ok(())
}
