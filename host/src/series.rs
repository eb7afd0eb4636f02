//! The counters and gauges that the actors of one module keep themselves. All of their text comes from guests, so this lets in
//! only what Prometheus reads as one series, which is distinct from all others.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::limits::Count;

pub const MAX_LABELS: usize = 8;
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 128;

/// The host sets the first of these labels, and Prometheus has its own use for the others.
const RESERVED_LABELS: [&str; 5] = ["module", "instance", "job", "le", "quantile"];

/// The names of all counters end so, and no others. Two modules can thus never give one name two types.
pub const COUNTER_SUFFIX: &str = "_total";

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Count,
    SetGauge,
    AdjustGauge,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    /// These are sorted by name.
    pub labels: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Series(Mutex<BTreeMap<Key, f64>>);

impl Series {
    /// Makes the series if it is new, unless there are `max` already.
    pub fn record(&self, operation: Operation, name: &str, labels: &[(&str, &str)], value: f64, max: Count) -> Outcome {
        ensure(value.is_finite(), "a metric's value must be finite")?;
        ensure(operation != Operation::Count || value >= 0.0, "a counter cannot go down")?;
        let key = Key::new(operation == Operation::Count, name, labels)?;
        let mut all = self.0.lock();
        if all.len() >= max.0 && !all.contains_key(&key) {
            return Err(Failure::limit("metrics", max));
        }
        let known = all.entry(key).or_default();
        *known = if operation == Operation::SetGauge { value } else { (*known + value).clamp(f64::MIN, f64::MAX) };
        Ok(())
    }

    pub fn read(&self) -> BTreeMap<Key, f64> {
        self.0.lock().clone()
    }
}

impl Key {
    fn new(is_counter: bool, name: &str, labels: &[(&str, &str)]) -> Outcome<Self> {
        check_name(name)?;
        let has_suffix = name.ends_with(COUNTER_SUFFIX) || name == &COUNTER_SUFFIX[1..];
        ensure(is_counter || !has_suffix, "only a counter's name can end with `total`")?;
        if labels.len() > MAX_LABELS {
            return Err(Status::INVALID.because(format!("a metric has at most {MAX_LABELS} labels")));
        }
        labels.iter().try_for_each(|&(label, value)| check_label(label, value))?;
        let mut labels: Vec<(String, String)> =
            labels.iter().map(|&(label, value)| (label.into(), value.into())).collect();
        labels.sort();
        ensure(labels.is_sorted_by(|a, b| a.0 < b.0), "a metric cannot have one label twice")?;
        // To Prometheus, an empty label is the same as none.
        labels.retain(|(_, value)| !value.is_empty());
        Ok(Self { name: [name, if is_counter && !has_suffix { COUNTER_SUFFIX } else { "" }].concat(), labels })
    }
}

fn ensure(holds: bool, fault: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(Status::INVALID.because(fault)) }
}

fn check_name(name: &str) -> Outcome {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if name.len() <= MAX_NAME_BYTES && name.starts_with(char::is_lowercase) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let rule = format!("it needs up to {MAX_NAME_BYTES} of a-z, 0-9 and _, with a letter first");
    Err(Status::INVALID.because(format!("`{name:.80}` cannot name a metric or a label: {rule}")))
}

fn check_label(label: &str, value: &str) -> Outcome {
    check_name(label)?;
    let fault = if RESERVED_LABELS.contains(&label) {
        "is reserved".into()
    } else if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
        format!("takes up to {MAX_VALUE_BYTES} bytes, without control characters")
    } else {
        return Ok(());
    };
    Err(Status::INVALID.because(format!("the label `{label}` {fault}")))
}
