//! Picks the messages whose wait and handler are timed. Any other message costs its sender one decrement.
//!
//! A thread that sends little picks every message. A busy one leaves random gaps, and a sample then stands for all the
//! messages of its gap. An envelope has no room for a time, so it carries a [`Mark`], which points into a table of them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::actor::envelope::Mark;
use crate::clock::{self, MICROSECOND};

/// A thread aims at one sample in this time, which is about a thousand times what a sample costs.
const PERIOD: u64 = 250 * MICROSECOND;

/// The largest mean gap. It bounds how many messages go unseen after a burst.
const MAX_GAP: u64 = 1024;

const ENTRIES: usize = 4096;

/// A new sample has the choice of this many entries.
const WAYS: usize = 4;

/// The number of tags. A mark has its entry's tag, which changes with each use, and is never zero.
const TAGS: u16 = 16;

const TIME_BITS: u32 = 48;

static TABLE: Table = Table::new();

thread_local! {
    /// How many messages pass before the next sample.
    static LEFT: Cell<u32> = const { Cell::new(0) };
    static PACE: Cell<Pace> = const { Cell::new(Pace::START) };
}

/// A message that has reached its receiver.
#[derive(Debug, PartialEq)]
pub struct Sample {
    pub wait: u64,
    /// How many messages it stands for.
    pub weight: u64,
}

/// The mark for a message that is about to be posted. Nearly always, that is [`Mark::NONE`].
#[inline(always)]
pub fn draw() -> Mark {
    let (left, is_due) = LEFT.get().overflowing_sub(1);
    LEFT.set(left);
    if is_due { begin() } else { Mark::NONE }
}

#[cold]
#[inline(never)]
fn begin() -> Mark {
    let (now, pace) = (clock::now(), PACE.get());
    let next = pace.after_sample(now);
    PACE.set(next);
    LEFT.set(next.gap as u32 - 1);
    TABLE.put(now, pace.gap)
}

/// Call this when a thread wakes. After a long pause, its next message is a sample, however busy it was before.
pub fn note_wake_up(now: u64) {
    if now.saturating_sub(PACE.get().last_sample) > 4 * PERIOD {
        PACE.set(Pace { mean_gap: 1, gap: 1, ..PACE.get() });
        LEFT.set(0);
    }
}

/// Ends a marked message's wait. Returns `None` if its entry has gone to another message.
pub fn finish(mark: Mark, now: u64) -> Option<Sample> {
    TABLE.take(mark, now)
}

/// Frees the entry of a message that has been refused.
pub fn cancel(mark: Mark) {
    TABLE.take(mark, 0);
}

#[derive(Clone, Copy)]
struct Pace {
    last_sample: u64,
    mean_gap: u64,
    /// The messages from the last sample to the next.
    gap: u64,
    random: u64,
}

impl Pace {
    const START: Self = Self { last_sample: 0, mean_gap: 1, gap: 1, random: 0 };

    /// The gaps are random, so that messages which take turns are sampled alike.
    fn after_sample(self, now: u64) -> Self {
        let in_a_period = self.gap * PERIOD / now.saturating_sub(self.last_sample).max(1);
        let mean_gap = in_a_period.clamp(1, MAX_GAP.min(2 * self.mean_gap));
        let random = (self.random ^ now).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
        Self { last_sample: now, mean_gap, gap: 1 + (random >> 32) % (2 * mean_gap - 1), random }
    }
}

/// From the top: 48 bits of the time of the post, 12 of the weight, and 4 of the tag. A free entry has no weight.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    fn new(time: u64, weight: u64, tag: u16) -> Self {
        Self((time << (u64::BITS - TIME_BITS)) | (weight * u64::from(TAGS) + u64::from(tag)))
    }

    fn tag(self) -> u16 {
        self.0 as u16 % TAGS
    }

    fn weight(self) -> u64 {
        (self.0 as u16 / TAGS).into()
    }

    fn age(self, now: u64) -> u64 {
        now.wrapping_sub(self.0 >> (u64::BITS - TIME_BITS)) % (1 << TIME_BITS)
    }
}

struct Table {
    entries: [AtomicU64; ENTRIES],
    next: AtomicUsize,
}

impl Table {
    const fn new() -> Self {
        Self { entries: [const { AtomicU64::new(0) }; ENTRIES], next: AtomicUsize::new(0) }
    }

    /// Takes a free entry, or else the oldest. So mail that is never handled needs no clearing up.
    fn put(&self, now: u64, weight: u64) -> Mark {
        let first = self.next.fetch_add(WAYS, Relaxed) % ENTRIES;
        let choices = (first..first + WAYS).map(|index| (index, Entry(self.entries[index].load(Relaxed))));
        let (index, old) = choices.max_by_key(|(_, old)| (old.weight() == 0, old.age(now))).expect("there are ways");
        let tag = old.tag() % (TAGS - 1) + 1;
        self.entries[index].store(Entry::new(now, weight, tag).0, Relaxed);
        Mark(index as u16 * TAGS + tag)
    }

    fn take(&self, Mark(mark): Mark, now: u64) -> Option<Sample> {
        let (place, tag) = (&self.entries[usize::from(mark / TAGS)], mark % TAGS);
        let free = |old| (Entry(old).tag() == tag && Entry(old).weight() > 0).then(|| Entry::new(0, 0, tag).0);
        let entry = Entry(place.fetch_update(Relaxed, Relaxed, free).ok()?);
        Some(Sample { wait: entry.age(now), weight: entry.weight() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_outlasts_any_number_of_short_ones_and_counts_once() {
        let (table, began) = (Table::new(), (1 << TIME_BITS) - 5);
        let slow = table.put(began, 2 * MAX_GAP - 1);
        for now in began..began + 100_000 {
            assert_eq!(table.take(table.put(now, 1), now + 3), Some(Sample { wait: 3, weight: 1 }));
        }
        assert_eq!(table.take(slow, began + 200_000), Some(Sample { wait: 200_000, weight: 2 * MAX_GAP - 1 }));
        assert_eq!([table.take(slow, 0), table.take(Mark::NONE, 0)], [None, None]);
    }

    #[test]
    fn mail_that_is_never_handled_gives_way() {
        let table = Table::new();
        let marks: Vec<_> = (0..2 * ENTRIES as u64).map(|now| table.put(now, 1)).collect();
        let kept: Vec<_> = marks.iter().map(|&mark| table.take(mark, 1 << 20).is_some()).collect();
        assert_eq!(kept, [[false; ENTRIES], [true; ENTRIES]].concat());
    }

    #[test]
    fn a_busy_thread_samples_few_messages_and_a_quiet_one_all() {
        let (mut pace, mut now) = (Pace::START, 0);
        let mut mean_gap = |message_time: u64| {
            let gaps = std::iter::repeat_with(|| {
                now += pace.gap * message_time;
                pace = pace.after_sample(now);
                pace.gap
            });
            gaps.skip(20).take(1000).sum::<u64>() / 1000
        };
        assert!((900..1150).contains(&mean_gap(50)));
        assert!((90..110).contains(&mean_gap(2500)));
        assert_eq!(mean_gap(PERIOD), 1);
    }
}
