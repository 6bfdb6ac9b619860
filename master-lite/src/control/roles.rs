//! `gleaner quota` and `gleaner weight`, and the roles that `status` shows.

use gleaner_protocol::client::{self, SetQuotaRequest, SetWeightRequest};
use gleaner_protocol::resources::Quantities;
use tonic::Status;

use crate::allocator::{Amounts, RoleStanding, Share};
use crate::auth::{Action, Caller};
use crate::cluster::{Cluster, QuotaRefusal};

fn share(share: &Share) -> client::Share {
    client::Share {
        allocated: Some(share.allocated.size().into()),
        deserved: Some(share.deserved.size().into()),
        dominant: share.dominant,
        deserved_dominant: share.deserved_dominant,
        wanting: share.wanting,
    }
}

fn role(caller: &Caller, standing: RoleStanding) -> client::Role {
    let owned = |amounts: &Quantities| {
        let each = amounts.iter();
        each.map(|(name, amount)| (name.to_owned(), amount))
            .collect()
    };
    let quota = client::Quota {
        consumed: owned(&standing.consumed),
        guarantees: standing.policy.quota.guarantees,
        limits: standing.policy.quota.limits,
    };
    client::Role {
        quota: caller
            .may(Action::ViewQuota(&standing.role))
            .then_some(quota),
        weight: standing.policy.weight,
        regular: Some(share(&standing.regular)),
        revocable: Some(share(&standing.revocable)),
        name: standing.role,
    }
}

pub fn list(cluster: &Cluster, caller: &Caller) -> Vec<client::Role> {
    let standings = cluster.standings().into_iter();
    standings
        .filter(|standing| caller.may(Action::ViewRole(&standing.role)))
        .map(|standing| role(caller, standing))
        .collect()
}

/// A role that nothing uses has the defaults.
pub fn show(cluster: &Cluster, caller: &Caller, name: &str) -> Result<Vec<client::Role>, Status> {
    if name.is_empty() {
        return Ok(list(cluster, caller));
    }
    caller.authorize(Action::ViewRole(name))?;
    let known = cluster.standings().into_iter().find(|it| it.role == name);
    let standing = known.unwrap_or_else(|| RoleStanding {
        role: name.to_owned(),
        ..RoleStanding::default()
    });
    Ok(vec![role(caller, standing)])
}

pub fn set_quota(
    cluster: &mut Cluster,
    caller: &Caller,
    request: SetQuotaRequest,
) -> Result<(), Status> {
    let mut quota = cluster.policy(&request.role).quota;
    let replace = |old: &mut Amounts, new: Option<client::Amounts>| {
        if let Some(new) = new {
            *old = new.thousandths;
        }
    };
    replace(&mut quota.guarantees, request.guarantees);
    replace(&mut quota.limits, request.limits);
    quota.guarantees.retain(|_, amount| *amount > 0);
    let outcome = caller.set_quotas(cluster, &[(request.role, quota)], request.force)?;
    outcome.map_err(|refusal| match refusal {
        QuotaRefusal::Invalid(why) => Status::invalid_argument(why),
        QuotaRefusal::Unforced(why) => {
            Status::failed_precondition(format!("{why}; pass --force to do it anyway"))
        }
    })
}

pub fn set_weight(
    cluster: &mut Cluster,
    caller: &Caller,
    request: SetWeightRequest,
) -> Result<(), Status> {
    let outcome = caller.set_weights(cluster, &[(request.role, request.weight)])?;
    outcome.map_err(Status::invalid_argument)
}
