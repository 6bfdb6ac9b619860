//! The file's `[service.NAME]` tables. Each of their keys adds `NAME=VALUE` to a list.

use anyhow::Result;
use toml::de::{DeTable, DeValue};

use super::{Entry, Source, scalar};

const KEYS: [&str; 2] = ["keep_free", "probe"];

impl Source<'_> {
    pub(super) fn collect_services(
        &self,
        services: &DeTable<'_>,
        section: Option<&'static str>,
        entries: &mut Vec<Entry>,
    ) -> Result<()> {
        for (name, settings) in services {
            let DeValue::Table(settings) = settings.get_ref() else {
                let fix = "give each service a table of its own, as in [service.nginx]";
                return Err(self.error_at(name.span(), fix));
            };
            for (written, value) in settings {
                let fail = |problem: String| self.error_at(written.span(), &problem);
                let (name, written) = (name.get_ref(), written.get_ref());
                let key = written.to_lowercase().replace('-', "_");
                let id = format!("service_{key}");
                let flag = self.flag(section.unwrap_or("agent"), &id);
                let flag = flag.ok_or_else(|| {
                    fail(if KEYS.contains(&&*key) {
                        "services are the agent's; write [service.NAME]".into()
                    } else if value.get_ref().is_table() {
                        format!("a name with a dot needs quotes: [service.\"{name}.{written}\"]")
                    } else {
                        self.stray(&key, "[service.NAME]", KEYS)
                    })
                })?;
                let mut values = Vec::new();
                let invalid = |fix| fail(format!("invalid value for `{key}`: {fix}"));
                for text in spell(value.get_ref()).map_err(invalid)? {
                    let value = std::ffi::OsString::from(format!("{name}={text}"));
                    super::check(flag, &value).map_err(invalid)?;
                    values.push(value);
                }
                match (entries.iter_mut()).find(|it| it.section == section && it.key == id) {
                    Some(entry) => entry.values.extend(values),
                    None => entries.push(Entry {
                        section,
                        key: id,
                        values,
                    }),
                }
            }
        }
        Ok(())
    }
}

fn spell(value: &DeValue<'_>) -> Result<Vec<String>, String> {
    match value {
        DeValue::Array(array) => array.iter().map(|it| scalar(it.get_ref())).collect(),
        DeValue::Table(table) => {
            let pairs = table.iter().map(|(name, value)| {
                Ok(format!("{}:{}", name.get_ref(), scalar(value.get_ref())?))
            });
            Ok(vec![pairs.collect::<Result<Vec<_>, String>>()?.join(";")])
        }
        single => Ok(vec![scalar(single)?]),
    }
}
