//! A histogram of durations with fixed buckets, which any thread can add to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::{MICROSECOND, SECOND};

/// The upper bounds of all buckets but the last: 1, 2.5 and 5 in each decade, from a microsecond to ten seconds.
const BOUNDS: [u64; 22] = {
    let (mut bounds, mut index) = ([0; 22], 0);
    while index < bounds.len() {
        bounds[index] = [10, 25, 50][index % 3] * 10_u64.pow(index as u32 / 3) * MICROSECOND / 10;
        index += 1;
    }
    bounds
};

#[derive(Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    /// The bits of an `f64`. Many messages wait at once, so a sum of nanoseconds would overflow within hours.
    seconds: AtomicU64,
}

impl Histogram {
    /// Counts `duration` as `weight` observations.
    pub fn add(&self, duration: u64, weight: u64) {
        self.counts[BOUNDS.partition_point(|&bound| bound < duration)].fetch_add(weight, Relaxed);
        let more = duration as f64 * weight as f64 / SECOND as f64;
        _ = self.seconds.fetch_update(Relaxed, Relaxed, |sum| Some((f64::from_bits(sum) + more).to_bits()));
    }

    /// Each bucket's bound, with the number of observations up to it. The last bucket has no bound.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<u64>, u64)> {
        self.counts.iter().enumerate().scan(0, |total, (index, count)| {
            *total += count.load(Relaxed);
            Some((BOUNDS.get(index).copied(), *total))
        })
    }

    /// The sum of all observations.
    pub fn seconds(&self) -> f64 {
        f64::from_bits(self.seconds.load(Relaxed))
    }
}

#[test]
fn a_bucket_includes_its_bound_and_all_below() {
    let histogram = Histogram::default();
    [(1000, 1), (1001, 2), (10 * SECOND, 4), (11 * SECOND, 8)].into_iter().for_each(|(time, n)| histogram.add(time, n));
    let buckets: Vec<_> = histogram.cumulative().collect();
    assert_eq!(buckets[..3], [(Some(1000), 1), (Some(2500), 3), (Some(5000), 3)]);
    assert_eq!(buckets[20..], [(Some(5 * SECOND), 3), (Some(10 * SECOND), 7), (None, 15)]);
    assert_eq!(histogram.seconds().round(), 128.0);
}
