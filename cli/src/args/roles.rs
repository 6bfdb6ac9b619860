//! `gleaner quota` and `gleaner weight`.

use clap::Args;
use gleaner_protocol::client::Amounts;
use gleaner_protocol::ids::validate_role;
use gleaner_protocol::resources::{Resource, Value, parse_list};

use super::Access;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  gleaner quota
  gleaner quota web --guarantee 'cpus:8;mem:32G'
  gleaner quota research/interns --limit 'cpus:4;mem:8G'
  gleaner quota web --remove")]
pub struct QuotaArgs {
    /// A role, which counts with its descendants [default: list every role that has a quota]
    #[arg(value_parser = role)]
    pub role: Option<String>,
    /// Keep this much free for the role; '' for none [default: as it is]
    #[arg(long, value_name = "RESOURCES", requires = "role", value_parser = amounts)]
    pub guarantee: Option<Amounts>,
    /// Let the role have no more than this; '' for no limit [default: as it is]
    #[arg(long, value_name = "RESOURCES", requires = "role", value_parser = amounts)]
    pub limit: Option<Amounts>,
    /// Remove its guarantee and its limit
    #[arg(long, requires = "role", conflicts_with_all = ["guarantee", "limit"])]
    pub remove: bool,
    /// Allow guarantees beyond the cluster's size, or a limit below what the role has
    #[arg(long, requires = "role")]
    pub force: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  gleaner weight
  gleaner weight web 3      Three times the share of a sibling with the default, 1")]
pub struct WeightArgs {
    /// A role [default: list them all]
    #[arg(value_parser = role)]
    pub role: Option<String>,
    /// Its new weight
    #[arg(value_parser = weight, allow_negative_numbers = true)]
    pub weight: Option<f64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub access: Access,
}

pub fn role(text: &str) -> Result<String, String> {
    let role = text.trim();
    validate_role(role).map_err(|error| error.to_string())?;
    Ok(role.to_owned())
}

fn weight(text: &str) -> Result<f64, &'static str> {
    let weight = text.trim().parse().ok();
    weight
        .filter(|weight: &f64| weight.is_normal() && *weight > 0.0)
        .ok_or("write a number above 0, such as 2 or 0.5")
}

fn amounts(text: &str) -> Result<Amounts, String> {
    let mut amounts = Amounts::default();
    for resource in parse_list(text).map_err(|error| error.to_string())? {
        let is_plain = resource == Resource::new(resource.name.clone(), resource.value.clone());
        let (Value::Scalar(scalar), true) = (&resource.value, is_plain) else {
            return Err(format!(
                "{resource} is no plain amount; write the likes of 'cpus:2;mem:4G'"
            ));
        };
        let name = resource.name.clone();
        if amounts
            .thousandths
            .insert(name, scalar.thousandths())
            .is_some()
        {
            return Err(format!("{:?} is given twice; keep one", resource.name));
        }
    }
    Ok(amounts)
}
