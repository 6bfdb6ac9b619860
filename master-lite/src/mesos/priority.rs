//! The label by which a framework ranks its revocable tasks.

use gleaner_protocol::mesos::v1;
use gleaner_protocol::task::parse_priority;

const LABEL: &str = "gleaner.priority";

pub fn of(labels: Option<&v1::Labels>) -> Result<i32, String> {
    let all = labels.into_iter().flat_map(|labels| &labels.labels);
    let mut ours = all.filter(|label| label.key == LABEL);
    match (ours.next(), ours.next()) {
        (None, _) => Ok(0),
        (Some(label), None) => parse_priority(label.value())
            .map_err(|advice| format!("the label {LABEL} cannot be read; {advice}")),
        (Some(_), Some(_)) => Err(format!("the label {LABEL} is given twice; keep one")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<i32, String> {
        let labels = pairs.iter().map(|(key, value)| v1::Label {
            key: (*key).to_owned(),
            value: Some((*value).to_owned()),
        });
        of(Some(&v1::Labels {
            labels: labels.collect(),
        }))
    }

    #[test]
    fn the_label_is_one_whole_number() {
        assert_eq!(read(&[("priority", "high")]), Ok(0));
        assert_eq!(read(&[("team", "a"), (LABEL, " -5")]), Ok(-5));
        for bad in ["", "high", "1.5", "2147483648"] {
            assert!(read(&[(LABEL, bad)]).unwrap_err().contains("whole number"));
        }
        assert!(read(&[(LABEL, "1"), (LABEL, "2")]).is_err());
    }
}
