//! What an actor's turns send out. Every effect on the rest of the world asks the outbox first.
//!
//! | mode | what becomes of an effect |
//! |---|---|
//! | direct | it takes place at once, and the outbox keeps nothing |
//! | holding | it waits until its turn is released, or is thrown away with that turn |
//! | closed | the import that would cause it fails |
//!
//! The outbox does not know why it holds, nor what an effect `E` is.

use std::cell::Cell;
use std::collections::VecDeque;

use crate::actor::budget::Charge;
use crate::actor::failure::{Failure, Status};

/// An empty outbox keeps room for this many effects.
const KEPT_CAPACITY: usize = 4;

/// Counts the turns that a holding outbox has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Turn(u64);

pub struct Outbox<E>(Mode<E>);

enum Mode<E> {
    Direct,
    /// With whether it has refused an effect.
    Closed(Cell<bool>),
    Holding(Box<Held<E>>),
}

struct Held<E> {
    /// Each effect with its turn and its cost in bytes, oldest first.
    effects: VecDeque<(Turn, usize, E)>,
    current: Turn,
    /// The cost of the current turn's effects.
    turn_bytes: usize,
    charge: Charge,
}

impl<E> Outbox<E> {
    pub fn direct() -> Self {
        Self(Mode::Direct)
    }

    pub fn closed() -> Self {
        Self(Mode::Closed(Cell::new(false)))
    }

    /// `charge` grows by the cost of each effect, for as long as that waits.
    pub fn holding(charge: Charge) -> Self {
        Self(Mode::Holding(Box::new(Held { effects: VecDeque::new(), current: Turn(0), turn_bytes: 0, charge })))
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<(), Failure> {
        #[cold]
        fn refusal(has_refused: &Cell<bool>) -> Failure {
            has_refused.set(true);
            Status::INVALID.because("`restore` can have no effect outside the actor")
        }
        if let Mode::Closed(has_refused) = &self.0 { Err(refusal(has_refused)) } else { Ok(()) }
    }

    pub fn has_refused(&self) -> bool {
        matches!(&self.0, Mode::Closed(has_refused) if has_refused.get())
    }

    /// Whether an effect takes place at once. If not, it must go to [`hold`](Self::hold).
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        matches!(self.0, Mode::Direct)
    }

    fn holding_ref(&self) -> Option<&Held<E>> {
        if let Mode::Holding(held) = &self.0 { Some(held) } else { None }
    }

    fn holding_mut(&mut self) -> &mut Held<E> {
        if let Mode::Holding(held) = &mut self.0 { held } else { unreachable!("only a holding outbox has turns") }
    }

    /// The cost of all effects that wait.
    pub fn bytes(&self) -> usize {
        self.holding_ref().map_or(0, |held| held.charge.bytes())
    }

    /// The cost of the current turn's effects.
    pub fn turn_bytes(&self) -> usize {
        self.holding_ref().map_or(0, |held| held.turn_bytes)
    }

    pub fn held(&self) -> impl Iterator<Item = &E> {
        self.holding_ref().into_iter().flat_map(|held| held.effects.iter().map(|(.., effect)| effect))
    }

    pub fn hold(&mut self, bytes: usize, effect: E) -> Result<(), Failure> {
        let held = self.holding_mut();
        held.charge.grow(bytes).map(|()| held.push(bytes, effect))
    }

    /// For an effect that the guest cannot repeat without bound.
    pub fn hold_regardless(&mut self, bytes: usize, effect: E) {
        let held = self.holding_mut();
        held.charge.grow_regardless(bytes);
        held.push(bytes, effect);
    }

    /// Ends the current turn, and returns the number by which its effects are released.
    pub fn end_turn(&mut self) -> Turn {
        let held = self.holding_mut();
        (held.current.0, held.turn_bytes) = (held.current.0 + 1, 0);
        Turn(held.current.0 - 1)
    }

    /// Ends the current turn for the chosen effects only, if there are any. The others go on as part of the next.
    pub fn end_turn_for(&mut self, is_chosen: impl Fn(&E) -> bool) -> Option<Turn> {
        let held = self.holding_mut();
        let first = held.first_of_turn();
        held.effects.range(first..).find(|(.., effect)| is_chosen(effect))?;
        let (chosen, others): (Vec<_>, Vec<_>) =
            held.effects.drain(first..).partition(|(.., effect)| is_chosen(effect));
        held.effects.extend(chosen);
        let turn = self.end_turn();
        others.into_iter().for_each(|(_, bytes, effect)| self.holding_mut().push(bytes, effect));
        Some(turn)
    }

    /// Takes out the oldest effect, if it is of `turn` or of one before it.
    pub fn release(&mut self, turn: Turn) -> Option<E> {
        let held = self.holding_mut();
        let (_, bytes, effect) = held.effects.pop_front_if(|&mut (of, ..)| of <= turn)?;
        held.charge.shrink(bytes);
        if held.effects.is_empty() {
            held.effects.shrink_to(KEPT_CAPACITY);
        }
        Some(effect)
    }

    /// Takes out the effects of the current turn, which must never take place. Those of earlier turns stay.
    pub fn discard_turn(&mut self) -> Vec<E> {
        let held = self.holding_mut();
        held.discard_from(held.first_of_turn())
    }

    /// Like [`discard_turn`](Self::discard_turn), for all turns after `turn`.
    pub fn discard_after(&mut self, turn: Option<Turn>) -> Vec<E> {
        let held = self.holding_mut();
        held.discard_from(held.effects.partition_point(|&(of, ..)| Some(of) <= turn))
    }
}

impl<E> Held<E> {
    fn push(&mut self, bytes: usize, effect: E) {
        self.turn_bytes += bytes;
        self.effects.push_back((self.current, bytes, effect));
    }

    fn first_of_turn(&self) -> usize {
        self.effects.partition_point(|&(of, ..)| of < self.current)
    }

    fn discard_from(&mut self, first: usize) -> Vec<E> {
        self.turn_bytes = 0;
        let take = |(_, bytes, effect)| {
            self.charge.shrink(bytes);
            effect
        };
        self.effects.drain(first..).map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::budget::Budget;

    fn release(outbox: &mut Outbox<char>, turn: Turn) -> String {
        std::iter::from_fn(|| outbox.release(turn)).collect()
    }

    #[test]
    fn only_a_closed_outbox_refuses_effects() {
        let (direct, closed) = (Outbox::<()>::direct(), Outbox::<()>::closed());
        assert!(direct.is_direct() && direct.check_open().is_ok() && !closed.is_direct());
        assert_eq!(closed.check_open().unwrap_err().status(), Status::INVALID);
    }

    #[test]
    fn held_effects_leave_in_order_and_only_with_their_turn() {
        let mut outbox = Outbox::holding(Charge::none(&Budget::new("test", 100, None)));
        let turns = ["ab", "", "c", "d"].map(|effects| {
            effects.chars().for_each(|effect| outbox.hold(1, effect).unwrap());
            outbox.end_turn()
        });
        assert_eq!([2, 0, 3].map(|turn| release(&mut outbox, turns[turn])), ["abc", "", "d"]);
    }

    #[test]
    fn chosen_effects_can_leave_ahead_of_the_rest_of_their_turn() {
        let mut outbox = Outbox::holding(Charge::none(&Budget::new("test", 100, None)));
        "aBcD".chars().for_each(|effect| outbox.hold(1, effect).unwrap());
        let early = outbox.end_turn_for(char::is_ascii_uppercase).unwrap();
        assert_eq!((outbox.end_turn_for(char::is_ascii_uppercase), outbox.turn_bytes()), (None, 2));
        assert_eq!((release(&mut outbox, early), outbox.discard_turn()), ("BD".into(), vec!['a', 'c']));
    }

    #[test]
    fn discarding_a_turn_keeps_the_earlier_ones_and_frees_its_charge() {
        let budget = Budget::new("test", 10, None);
        let mut outbox = Outbox::holding(Charge::none(&budget));
        outbox.hold(4, 'a').unwrap();
        let first = outbox.end_turn();
        outbox.hold(6, 'b').unwrap();
        assert_eq!(outbox.hold(1, 'c').unwrap_err().status(), Status::LIMIT);
        assert_eq!((outbox.discard_turn(), budget.used()), (vec!['b'], 4));
        assert_eq!((release(&mut outbox, first), budget.used()), ("a".into(), 0));
    }
}
