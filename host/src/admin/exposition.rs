//! Prometheus's text format. Each metric's name gets the prefix `waspnest_`.

use std::fmt::Write;

use crate::clock::SECOND;
use crate::histogram::Histogram;
use crate::series::COUNTER_SUFFIX;

/// The labels of one series, as names and values.
pub type Labels<'a> = Vec<(&'a str, &'a str)>;

#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    /// Writes a counter or a gauge, as its name says, with all its series.
    pub fn metric<'a>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        self.head(name, help, if name.ends_with(COUNTER_SUFFIX) { "counter" } else { "gauge" });
        series.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    /// Writes metrics that have no labels, each from its name, its help and its value.
    pub fn plain<const N: usize>(&mut self, metrics: [(&str, &str, f64); N]) {
        metrics.into_iter().for_each(|(name, help, value)| self.metric(name, help, [(Vec::new(), value)]));
    }

    pub fn histogram<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, &'a Histogram)>,
    ) {
        self.head(name, help, "histogram");
        for (labels, histogram) in series {
            let mut total = 0.0;
            for (bound, count) in histogram.cumulative() {
                let bound = bound.map_or("+Inf".into(), |bound| seconds(bound).to_string());
                total = count as f64;
                self.sample(&format!("{name}_bucket"), &[&labels[..], &[("le", &bound)]].concat(), total);
            }
            self.sample(&format!("{name}_sum"), &labels, histogram.seconds());
            self.sample(&format!("{name}_count"), &labels, total);
        }
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        _ = writeln!(self.0, "# HELP waspnest_{name} {help}\n# TYPE waspnest_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: f64) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, value)| format!(r#"{name}="{}""#, escape(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        _ = writeln!(self.0, "waspnest_{name}{labels} {value}");
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}
