//! `gleaner quota` and `gleaner weight`, and the roles in `gleaner status`.

use std::collections::BTreeMap;

use anyhow::Result;
use gleaner_protocol::client::{Amounts, Quota, Role, SetQuotaRequest, SetWeightRequest, Share};
use gleaner_protocol::resources::Scalar;
use gleaner_protocol::size::format_bytes;
use serde::Serialize;

use super::json;
use super::session::Session;
use super::table::Table;
use super::words::rounded_cpus;
use crate::args::{QuotaArgs, WeightArgs};
use crate::exit;
use crate::terminal::{print, say};

pub async fn quota(args: QuotaArgs) -> Result<u8> {
    let session = Session::open(args.access).await?;
    let none = args.remove.then(Amounts::default);
    let (guarantees, limits) = (args.guarantee.or(none.clone()), args.limit.or(none));
    if let Some(role) = args.role.clone()
        && (guarantees.is_some() || limits.is_some())
    {
        let request = SetQuotaRequest {
            role,
            guarantees,
            limits,
            force: args.force,
        };
        session.once(session.control().set_quota(request)).await?;
    }
    let mut roles = fetch(&session, args.role.as_deref()).await?;
    let is_hidden = roles.iter().any(|role| role.quota.is_none());
    let has_quota = |quota: &Quota| !quota.guarantees.is_empty() || !quota.limits.is_empty();
    roles.retain(|role| role.quota.as_ref().is_some_and(has_quota));
    if args.json {
        json::print(&shown(&roles))?;
    } else if !roles.is_empty() {
        let mut table = Table::with_header(&["ROLE", "GUARANTEE", "LIMIT", "CONSUMED"]);
        for Role { name, quota, .. } in roles {
            let quota = quota.unwrap_or_default();
            let [guarantee, limit, consumed] =
                [quota.guarantees, quota.limits, quota.consumed].map(listed);
            table.push([name, guarantee, limit, consumed]);
        }
        print(table)?;
    } else if is_hidden {
        say(
            "no quota that you may see is set; get_quotas in the master's --acls says which you may",
        );
    } else if let Some(role) = args.role {
        say(format_args!("the role {role} has no quota"));
    } else {
        say("no role has a quota; set one with `gleaner quota ROLE --guarantee ... --limit ...`");
    }
    Ok(exit::SUCCESS)
}

pub async fn weight(args: WeightArgs) -> Result<u8> {
    let session = Session::open(args.access).await?;
    if let Some((role, weight)) = args.role.clone().zip(args.weight) {
        let request = SetWeightRequest { role, weight };
        session.once(session.control().set_weight(request)).await?;
    }
    let roles = fetch(&session, args.role.as_deref()).await?;
    if args.json {
        json::print(&shown(&roles))?;
        return Ok(exit::SUCCESS);
    }
    let mut table = Table::with_header(&["ROLE", "WEIGHT"]);
    for role in roles {
        table.push([role.name, role.weight.to_string()]);
    }
    print(table)?;
    Ok(exit::SUCCESS)
}

async fn fetch(session: &Session, role: Option<&str>) -> Result<Vec<Role>> {
    let request = gleaner_protocol::client::RolesRequest {
        role: role.unwrap_or_default().to_owned(),
    };
    Ok(session.once(session.control().roles(request)).await?.roles)
}

fn listed(amounts: BTreeMap<String, u64>) -> String {
    let one = |(name, amount): (String, u64)| {
        let scalar = Scalar::from_thousandths(amount);
        match name.as_str() {
            "mem" | "disk" => format!("{name} {}", format_bytes(scalar.to_bytes())),
            _ => format!("{name} {scalar}"),
        }
    };
    if amounts.is_empty() {
        return "-".into();
    }
    amounts.into_iter().map(one).collect::<Vec<_>>().join(", ")
}

/// A row for each kind of resource that a role holds, wants or deserves. `None` if there is none.
pub fn share_table(roles: &[Role]) -> Option<Table> {
    let header = [
        "ROLE", "WEIGHT", "KIND", "SHARE", "DESERVES", "CPUS", "MEMORY",
    ];
    let (mut table, mut any) = (Table::with_header(&header), false);
    for role in roles {
        for (kind, share) in [("regular", role.regular), ("revocable", role.revocable)] {
            let share = share.unwrap_or_default();
            let [held, due] = [share.allocated, share.deserved].map(Option::unwrap_or_default);
            if share.dominant <= 0.0 && share.deserved_dominant <= 0.0 {
                continue;
            }
            any = true;
            table.push([
                role.name.clone(),
                role.weight.to_string(),
                kind.into(),
                format!("{:.1}%", share.dominant * 100.0),
                format!("{:.1}%", share.deserved_dominant * 100.0),
                format!(
                    "{} of {}",
                    rounded_cpus(held.millicpus),
                    rounded_cpus(due.millicpus)
                ),
                format!(
                    "{} of {}",
                    format_bytes(held.mem_bytes),
                    format_bytes(due.mem_bytes)
                ),
            ]);
        }
    }
    any.then_some(table)
}

/// What `--json` prints. Scripts depend on these keys, which docs/roles.md lists.
#[derive(Serialize)]
pub struct ShownRole<'a> {
    role: &'a str,
    weight: f64,
    guarantees: Option<BTreeMap<&'a str, f64>>,
    limits: Option<BTreeMap<&'a str, f64>>,
    consumed: Option<BTreeMap<&'a str, f64>>,
    regular: ShownShare,
    revocable: ShownShare,
}

#[derive(Serialize)]
struct ShownShare {
    share: f64,
    deserved_share: f64,
    allocated: json::Size,
    deserved: json::Size,
    wanting: bool,
}

fn in_wire_units(amounts: &BTreeMap<String, u64>) -> BTreeMap<&str, f64> {
    let each = amounts.iter();
    each.map(|(name, amount)| (name.as_str(), Scalar::from_thousandths(*amount).to_f64()))
        .collect()
}

pub fn shown(roles: &[Role]) -> Vec<ShownRole<'_>> {
    let share = |share: Option<Share>| {
        let share = share.unwrap_or_default();
        ShownShare {
            share: share.dominant,
            deserved_share: share.deserved_dominant,
            allocated: share.allocated.unwrap_or_default().into(),
            deserved: share.deserved.unwrap_or_default().into(),
            wanting: share.wanting,
        }
    };
    let each = roles.iter().map(|role| {
        let quota = role.quota.as_ref();
        ShownRole {
            role: &role.name,
            weight: role.weight,
            guarantees: quota.map(|quota| in_wire_units(&quota.guarantees)),
            limits: quota.map(|quota| in_wire_units(&quota.limits)),
            consumed: quota.map(|quota| in_wire_units(&quota.consumed)),
            regular: share(role.regular),
            revocable: share(role.revocable),
        }
    });
    each.collect()
}
