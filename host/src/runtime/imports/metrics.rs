//! A guest's own counters and gauges.

use crate::actor::failure::{Failure, Outcome};
use crate::runtime::context::Context;
use crate::sandbox::host::Metrics;
use crate::series::Operation;

impl Metrics for Context {
    fn update_metric(&mut self, operation: u32, name: &str, labels: &[(&str, &str)], value: f64) -> Outcome {
        let operation = match operation {
            1 => Operation::Count,
            2 => Operation::SetGauge,
            3 => Operation::AdjustGauge,
            other => return Err(Failure::unknown("operation", other)),
        };
        let role = &self.owner.role;
        role.module.meters.series.record(operation, name, labels, value, role.limits.metrics)
    }
}
