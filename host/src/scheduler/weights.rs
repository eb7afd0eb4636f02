//! How much of a mailbox a worker takes in one turn.

use serde::{Deserialize, Deserializer, de};

/// −1 takes one envelope, 0 all that were there, and n takes `len >> n`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weight {
    shift: i8,
    /// The most envelopes in any turn.
    throughput: usize,
}

impl Weight {
    /// The size of a turn that begins with `len` envelopes.
    #[inline]
    pub fn batch(self, len: usize) -> usize {
        if self.shift < 0 { 1 } else { (len >> self.shift).min(self.throughput).max(1) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Weights {
    /// One worker of −1, and then 0 to 3 in turn.
    Spread,
    /// skynet's table, whose workers beyond the 32nd have 0.
    Skynet,
    /// Repeated if there are more workers.
    Listed(Vec<i8>),
}

/// `docs/performance.md` has the measurements that this is chosen from.
impl Default for Weights {
    fn default() -> Self {
        Self::Listed(vec![0])
    }
}

impl Weights {
    pub fn of(&self, worker: usize, throughput: usize) -> Weight {
        let shift = match (self, worker) {
            (Self::Spread, 0) | (Self::Skynet, 0..4) => -1,
            (Self::Spread, _) => ((worker - 1) % 4) as i8,
            (Self::Skynet, 8..32) => (worker / 8) as i8,
            (Self::Skynet, _) => 0,
            (Self::Listed(list), _) => list[worker % list.len()],
        };
        Weight { shift, throughput }
    }
}

impl<'de> Deserialize<'de> for Weights {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(from)?;
        match (value.as_str(), Vec::<i8>::deserialize(&value)) {
            (Some("spread"), _) => Ok(Self::Spread),
            (Some("skynet"), _) => Ok(Self::Skynet),
            (_, Ok(list)) if !list.is_empty() && list.iter().all(|shift| (-1..=16).contains(shift)) => {
                Ok(Self::Listed(list))
            }
            _ => Err(de::Error::custom("expected \"spread\", \"skynet\", or a list of numbers from -1 to 16")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_weight_takes_its_share_within_the_cap() {
        let batches = |len| [-1, 0, 1, 2, 3].map(|shift| Weights::Listed(vec![shift]).of(0, 256).batch(len));
        assert_eq!(batches(1), [1, 1, 1, 1, 1]);
        assert_eq!(batches(100), [1, 100, 50, 25, 12]);
        assert_eq!(batches(1000), [1, 256, 256, 250, 125]);
    }

    #[test]
    fn the_tables_are_as_documented() {
        let table = |weights: Weights, workers| (0..workers).map(|n| weights.of(n, 1).shift).collect::<Vec<_>>();
        assert_eq!(table(Weights::Spread, 6), [-1, 0, 1, 2, 3, 0]);
        assert_eq!(table(Weights::Skynet, 33), [&[-1; 4][..], &[0; 4], &[1; 8], &[2; 8], &[3; 8], &[0]].concat());
    }
}
