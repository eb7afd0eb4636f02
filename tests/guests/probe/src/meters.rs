//! The guest's own metrics.

use waspnest_sdk::metrics;
use waspnest_sdk::prelude::*;

use crate::{Probe, outcome};

#[protocol]
pub trait Meters {
    /// `operation` is `count`, `set` or `adjust`. The value is in quarters, and is not a number if it is absent.
    async fn meter(&self, operation: String, name: String, labels: Vec<(String, String)>, value: Option<i32>)
    -> String;
}

impl Meters for Probe {
    async fn meter(
        &self,
        operation: String,
        name: String,
        labels: Vec<(String, String)>,
        value: Option<i32>,
    ) -> String {
        let labels: Vec<_> = labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let update = match &*operation {
            "count" => metrics::count,
            "set" => metrics::set_gauge,
            _ => metrics::adjust_gauge,
        };
        outcome(update(&name, &labels, value.map_or(f64::NAN, |quarters| f64::from(quarters) / 4.0)))
    }
}
