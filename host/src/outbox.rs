//! What an actor's turns send out. Every effect on the rest of the world asks the outbox first.
//!
//! | mode | what becomes of an effect |
//! |---|---|
//! | direct | it takes place at once, and the outbox keeps nothing |
//! | holding | it waits until its turn is released, or is thrown away with that turn |
//! | closed | the import that would cause it fails |
//!
//! The outbox does not know why it holds, nor what an effect `E` is.

#![cfg_attr(not(test), expect(dead_code, reason = "no kind of actor waits for a commit yet"))]

use std::collections::VecDeque;

use crate::actor::budget::Charge;
use crate::actor::failure::{Failure, Status};

/// Counts the turns that a holding outbox has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Turn(u64);

pub struct Outbox<E>(Mode<E>);

enum Mode<E> {
    Direct,
    Closed,
    Holding(Box<Held<E>>),
}

struct Held<E> {
    /// Each effect with its turn and its cost in bytes, oldest first.
    effects: VecDeque<(Turn, usize, E)>,
    current: Turn,
    charge: Charge,
}

impl<E> Outbox<E> {
    pub fn direct() -> Self {
        Self(Mode::Direct)
    }

    pub fn closed() -> Self {
        Self(Mode::Closed)
    }

    /// `charge` grows by the cost of each effect, for as long as that waits.
    pub fn holding(charge: Charge) -> Self {
        Self(Mode::Holding(Box::new(Held { effects: VecDeque::new(), current: Turn(0), charge })))
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<(), Failure> {
        #[cold]
        fn refusal() -> Failure {
            Status::INVALID.because("`restore` can have no effect outside the actor")
        }
        if matches!(self.0, Mode::Closed) { Err(refusal()) } else { Ok(()) }
    }

    /// Whether the caller may skip [`push`](Self::push), and cause the effect without first making a value of it.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        matches!(self.0, Mode::Direct)
    }

    /// Returns the effect if it is to take place now.
    pub fn push(&mut self, effect: E, bytes: usize) -> Result<Option<E>, Failure> {
        self.check_open()?;
        let Mode::Holding(held) = &mut self.0 else { return Ok(Some(effect)) };
        held.charge.grow(bytes)?;
        held.effects.push_back((held.current, bytes, effect));
        Ok(None)
    }

    /// Ends the current turn, and returns the number by which its effects are released.
    pub fn end_turn(&mut self) -> Turn {
        let Mode::Holding(held) = &mut self.0 else { return Turn(0) };
        held.current.0 += 1;
        Turn(held.current.0 - 1)
    }

    /// Takes out the effects of `turn` and of all before it, in their order.
    pub fn release(&mut self, turn: Turn) -> Vec<E> {
        let Mode::Holding(held) = &mut self.0 else { return Vec::new() };
        let count = held.effects.partition_point(|&(of, ..)| of <= turn);
        held.take(0..count)
    }

    /// Takes out the effects of the current turn, which must never take place. Those of earlier turns stay.
    pub fn discard_turn(&mut self) -> Vec<E> {
        let Mode::Holding(held) = &mut self.0 else { return Vec::new() };
        let kept = held.effects.partition_point(|&(of, ..)| of < held.current);
        held.take(kept..held.effects.len())
    }
}

impl<E> Held<E> {
    fn take(&mut self, range: std::ops::Range<usize>) -> Vec<E> {
        let take = |(_, bytes, effect)| {
            self.charge.shrink(bytes);
            effect
        };
        self.effects.drain(range).map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::budget::Budget;

    #[test]
    fn a_direct_outbox_passes_effects_through_and_a_closed_one_refuses_them() {
        let (mut direct, mut closed) = (Outbox::direct(), Outbox::closed());
        assert!(direct.is_direct() && !closed.is_direct());
        assert_eq!(direct.push('a', 1), Ok(Some('a')));
        assert_eq!(closed.push('a', 1).unwrap_err().status(), Status::INVALID);
    }

    #[test]
    fn held_effects_leave_in_order_and_only_with_their_turn() {
        let mut outbox = Outbox::holding(Charge::none(&Budget::new("test", 100, None)));
        let turns = ["ab", "", "c", "d"].map(|effects| {
            effects.chars().for_each(|effect| assert_eq!(outbox.push(effect, 1), Ok(None)));
            outbox.end_turn()
        });
        assert_eq!(outbox.release(turns[2]), ['a', 'b', 'c']);
        assert!(outbox.release(turns[0]).is_empty());
        assert_eq!(outbox.release(turns[3]), ['d']);
    }

    #[test]
    fn discarding_a_turn_keeps_the_earlier_ones_and_frees_its_charge() {
        let budget = Budget::new("test", 10, None);
        let mut outbox = Outbox::holding(Charge::none(&budget));
        outbox.push('a', 4).unwrap();
        let first = outbox.end_turn();
        outbox.push('b', 6).unwrap();
        assert_eq!(outbox.push('c', 1).unwrap_err().status(), Status::LIMIT);
        assert_eq!((outbox.discard_turn(), budget.used()), (vec!['b'], 4));
        assert_eq!((outbox.release(first), budget.used()), (vec!['a'], 0));
    }
}
