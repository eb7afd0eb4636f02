//! What is wrong with a manifest, and where.

use toml::Spanned;
use toml::de::DeValue;

use super::BudgetsEntry;
use crate::actor::limits::Limits;

/// What is wrong, and at which byte of the file.
pub struct Fault(pub usize, pub String);

/// A value in the manifest with its span, which gives a fault its line.
#[derive(Clone, Copy)]
pub struct Location<'a>(pub &'a Spanned<DeValue<'a>>);

impl Location<'_> {
    /// The location of `key`, or of this table if the key is missing.
    pub fn at(self, key: &str) -> Self {
        self.0.get_ref().get(key).map_or(self, Self)
    }

    pub fn item(self, index: usize) -> Self {
        self.0.get_ref().get(index).map_or(self, Self)
    }

    pub fn ensure(self, holds: bool, fault: impl ToString) -> Result<(), Fault> {
        if holds { Ok(()) } else { Err(Fault(self.0.span().start, fault.to_string())) }
    }
}

/// Serde words an unknown key as "unknown field `a`, expected one of `b`, `c`".
pub fn explain(error: &toml::de::Error) -> Fault {
    let unknown_key = error.message().strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"));
    let text = match unknown_key {
        Some(("stack", known)) if known.contains("`table_elements`") => "`stack` goes right under [module.NAME]".into(),
        Some((key, known)) if known.contains("`budgets`") && is_limit_or_budget(key) => {
            format!("a tenant's `{key}` goes under `limits` or `budgets`")
        }
        Some((key, known)) => unknown("key", key, known.split('`').skip(1).step_by(2)),
        // A URL can have a password in it.
        None => match error.message().rsplit_once(", expected") {
            Some((found, wanted)) if found.contains("://") => format!("found a URL, expected{wanted}"),
            _ => error.message().trim().into(),
        },
    };
    Fault(error.span().map_or(0, |span| span.start), text)
}

pub fn unknown<'a>(what: &str, found: &str, known: impl Iterator<Item = &'a str>) -> String {
    let likeness = |known: &str| strsim::jaro_winkler(&found.to_lowercase(), known);
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = nearest.map(|nearest| format!("; the nearest known {what} is `{nearest}`"));
    format!("unknown {what} `{found}`{}", hint.unwrap_or_default())
}

fn is_limit_or_budget(key: &str) -> bool {
    Limits::default().export().contains_key(key) || serde_json::json!(BudgetsEntry::default()).get(key).is_some()
}
