//! Changing quota and weights as a caller, whichever way the request came.

use super::{Action, Caller, Denied};
use crate::allocator::{Amounts, Quota};
use crate::cluster::{Cluster, QuotaRefusal, amount};

fn listed(amounts: &Amounts) -> String {
    let each = amounts.iter().map(|(name, each)| amount(name, *each));
    each.collect::<Vec<_>>().join(";")
}

impl Caller {
    pub fn set_quotas(
        &self,
        cluster: &mut Cluster,
        quotas: &[(String, Quota)],
        force: bool,
    ) -> Result<Result<(), QuotaRefusal>, Denied> {
        for (role, _) in quotas {
            self.authorize(Action::UpdateQuota(role))?;
        }
        Ok(cluster.set_quotas(quotas, force).inspect(|()| {
            for (role, Quota { guarantees, limits }) in quotas {
                let (guarantees, limits) = (listed(guarantees), listed(limits));
                self.audit(
                    Action::UpdateQuota(role),
                    format_args!(
                        "set the quota of {role} to guarantees [{guarantees}], limits [{limits}]"
                    ),
                );
            }
        }))
    }

    pub fn set_weights(
        &self,
        cluster: &mut Cluster,
        weights: &[(String, f64)],
    ) -> Result<Result<(), String>, Denied> {
        for (role, _) in weights {
            self.authorize(Action::UpdateWeight(role))?;
        }
        Ok(cluster.set_weights(weights).inspect(|()| {
            for (role, weight) in weights {
                self.audit(
                    Action::UpdateWeight(role),
                    format_args!("set the weight of {role} to {weight:?}"),
                );
            }
        }))
    }
}
