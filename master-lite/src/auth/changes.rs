//! The permissions that a change to reservations or volumes needs.
//!
//! A principal is part of a resource's identity, so the one that a request states is the one
//! that is on record, or the request matches nothing.

use gleaner_protocol::resources::Resource;

use super::{Action, Caller, Denied, Via};
use crate::scheduler::Change;

/// The principal that the reservation or the volume records.
fn maker<'a>(change: &Change, resource: &'a Resource) -> Option<&'a str> {
    match change {
        Change::Reserve(_) | Change::Unreserve(_) => {
            resource.reservations.last()?.principal.as_deref()
        }
        _ => resource.persistence()?.principal.as_deref(),
    }
}

fn action<'a>(change: &Change, resource: &'a Resource, via: Via) -> Action<'a> {
    let (role, maker) = (
        resource.reserved_for().unwrap_or("*"),
        maker(change, resource),
    );
    match change {
        Change::Reserve(_) => Action::Reserve { role, via },
        Change::Unreserve(_) => Action::Unreserve { reserver: maker },
        Change::Create(_) => Action::CreateVolume { role, via },
        Change::Destroy(_) => Action::DestroyVolume { creator: maker },
        Change::Grow { .. } | Change::Shrink { .. } => Action::ResizeVolume { role, via },
    }
}

fn makes_something(change: &Change) -> bool {
    matches!(change, Change::Reserve(_) | Change::Create(_))
}

impl Caller {
    pub fn authorize_change(&self, change: &Change, via: Via) -> Result<(), Denied> {
        for resource in change.resources().iter() {
            self.authorize(action(change, resource, via))?;
            if let Some(principal) = maker(change, resource).filter(|_| makes_something(change)) {
                self.authorize(Action::ActFor(principal))?;
            }
        }
        Ok(())
    }

    /// Only an operator could release what has no principal, so only an operator may make that.
    pub fn check_names_itself(&self, change: &Change) -> Result<(), String> {
        let is_nameless = |resource: &Resource| maker(change, resource).is_none();
        match self.principal.name() {
            Some(name)
                if !self.operator
                    && makes_something(change)
                    && change.resources().iter().any(is_nameless) =>
            {
                Err(format!(
                    "each new reservation and disk.persistence must have a principal; set it to {name:?}"
                ))
            }
            _ => Ok(()),
        }
    }

    /// For a change that was requested, and has been made.
    pub fn audit_change(&self, change: &Change, hostname: &str) {
        let resources = change.resources();
        if let Some(first) = resources.iter().next() {
            let (name, action) = (change.name(), action(change, first, Via::Request));
            self.audit(action, format_args!("{name} of {resources} on {hostname}"));
        }
    }
}
