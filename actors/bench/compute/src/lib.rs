//! The workload `compute`: hashing, sorting and JSON, with no messages.

use std::collections::HashMap;

const KEYS: u64 = 16_384;
const ROUNDS: u64 = 250;
const UPDATES_IN_A_ROUND: u64 = 20_000;
const ENTRIES_IN_JSON: usize = 2000;

/// Returns a checksum, which is the same on every target.
pub fn run() -> serde_json::Result<u64> {
    let mut counts = HashMap::new();
    let (mut random, mut checksum) = (1_u64, 0_u64);
    for _ in 0..ROUNDS {
        for _ in 0..UPDATES_IN_A_ROUND {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            *counts.entry((random >> 40) % KEYS).or_insert(0) += random >> 56;
        }
        let mut entries: Vec<(u64, u64)> = counts.iter().map(|(&key, &count)| (count, key)).collect();
        entries.sort_unstable();
        let text = serde_json::to_string(&entries[..ENTRIES_IN_JSON])?;
        let back: Vec<(u64, u64)> = serde_json::from_str(&text)?;
        checksum += back.iter().map(|(count, key)| count ^ key).sum::<u64>();
    }
    Ok(checksum)
}
