//! A limit on a rate, with no clock of its own. What is left unused is saved up, to at most a burst.

use crate::clock::SECOND;

#[derive(Default)]
pub struct Allowance {
    /// When all that has been spent will have been earned.
    paid_until: u64,
}

impl Allowance {
    /// The time from which more may be spent, if `burst` nanoseconds' worth can be saved up.
    pub fn ready_at(&self, burst: u64) -> u64 {
        self.paid_until.saturating_sub(burst)
    }

    /// Spends `amount`, which may leave a debt.
    pub fn spend(&mut self, now: u64, amount: usize, per_second: usize) {
        let cost = (amount as u64).saturating_mul(SECOND) / per_second.max(1) as u64;
        self.paid_until = self.paid_until.max(now).saturating_add(cost);
    }
}

#[test]
fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
    let (mut allowance, now) = (Allowance::default(), 100 * SECOND);
    allowance.spend(now, 10, 10);
    assert_eq!(allowance.ready_at(SECOND), now);
    allowance.spend(now, 30, 10);
    assert_eq!(allowance.ready_at(SECOND), now + 3 * SECOND);
    allowance.spend(now + 60 * SECOND, 20, 10);
    assert_eq!(allowance.ready_at(SECOND), now + 61 * SECOND);
}
