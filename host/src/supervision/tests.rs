//! The supervisor's decisions, with numbers for actors.

use super::machine::{Action, ChildKey, Machine, Moment, Spec};
use crate::actor::address::Address;
use crate::actor::failure::Reason;
use crate::actor::limits::Time;
use crate::actor::restart::{Policy, Restart, Strategy};

const START_TIME: u64 = 1000;
const PARENT: Address = Address(99);

impl Spec for () {
    fn start_time(&self) -> u64 {
        START_TIME
    }
}

fn at(now: u64) -> Moment {
    Moment { now, is_node_stopping: false }
}

fn policy(strategy: Strategy) -> Policy {
    Policy { strategy, restarts: Some(2), backoff: Time(10), max_backoff: Time(100), ..Policy::default() }
}

/// A supervisor whose children have all started. The child with the key n has the address n.
fn running(policy: Policy, parent: Address, restarts: &[Restart]) -> Machine<()> {
    let mut machine = Machine::new(policy, parent);
    for (address, &restart) in (1..).map(Address).zip(restarts) {
        let key = machine.add(address, restart, ()).unwrap();
        assert_eq!(machine.started(key, address, at(0)), []);
    }
    machine
}

/// Ends an actor, and makes the successors that are asked for. Each has the address of its predecessor plus ten.
fn end(machine: &mut Machine<()>, address: u64, reason: Reason, moment: Moment) -> Vec<Action> {
    let actions =
        machine.ended(ChildKey(address % 10), Address(address), reason, moment, || ("a".into(), "fell".into()));
    for action in &actions {
        if let Action::Replace { key, old } = *action {
            machine.set_successor(key, Some(Address(old.0 + 10)));
        }
    }
    actions
}

fn subtree_ends(machine: &mut Machine<()>, address: u64, now: u64) -> Vec<Action> {
    machine.proceed(ChildKey(address % 10), Some(Address(address)), at(now))
}

fn replace(old: u64) -> Action {
    Action::Replace { key: ChildKey(old % 10), old: Address(old) }
}

fn start(address: u64, now: u64) -> [Action; 2] {
    let (key, address) = (ChildKey(address % 10), Address(address));
    [Action::WakeAt { address, at: now + START_TIME }, Action::Start { key, address }]
}

#[test]
fn a_successor_is_made_at_once_and_starts_when_the_old_subtree_is_gone() {
    let mut machine = running(policy(Strategy::OneForOne), PARENT, &[Restart::OnFailure; 2]);
    assert_eq!(end(&mut machine, 1, Reason::Trapped, at(5)), [replace(1)]);
    assert_eq!(machine.proceed(ChildKey(1), None, at(5)), []);
    assert_eq!(subtree_ends(&mut machine, 1, 6), start(11, 6));
    assert_eq!(machine.latest(ChildKey(2)), Some(Address(2)));
}

#[test]
fn a_second_failure_waits_for_the_backoff_and_a_start_has_a_deadline() {
    let mut machine = running(policy(Strategy::OneForOne), PARENT, &[Restart::Always]);
    end(&mut machine, 1, Reason::Exited, at(5));
    subtree_ends(&mut machine, 1, 5);
    end(&mut machine, 11, Reason::Failed, at(7));
    assert_eq!(subtree_ends(&mut machine, 11, 7), [Action::WakeAt { address: Address(21), at: 17 }]);
    assert_eq!(machine.proceed(ChildKey(1), None, at(17)), start(21, 17));
    assert_eq!(machine.proceed(ChildKey(1), None, at(16 + START_TIME)), []);
    let overdue = machine.proceed(ChildKey(1), None, at(17 + START_TIME));
    assert_eq!(overdue, [Action::Kill(Address(21), Reason::Killed.because("it did not start in time"))]);
}

#[test]
fn a_child_is_let_go_after_a_normal_end_a_failed_first_start_a_dismissal_or_the_stop() {
    let mut machine =
        running(policy(Strategy::OneForOne), PARENT, &[Restart::OnFailure, Restart::Always, Restart::Always]);
    machine.add(Address(4), Restart::Always, ()).unwrap();
    assert_eq!(machine.dismiss(ChildKey(2)), Some(Address(2)));
    let stopping = Moment { is_node_stopping: true, ..at(0) };
    for (address, reason, moment) in [
        (1, Reason::Stopped, at(0)),
        (2, Reason::Killed, at(0)),
        (3, Reason::Killed, stopping),
        (4, Reason::Failed, at(0)),
    ] {
        assert_eq!(end(&mut machine, address, reason, moment), []);
        assert_eq!(machine.latest(ChildKey(address)), None);
    }
}

#[test]
fn a_group_ends_together_and_starts_again_in_order() {
    let mut machine =
        running(policy(Strategy::OneForAll), PARENT, &[Restart::OnFailure, Restart::OnFailure, Restart::Never]);
    let kill =
        |address| Action::Kill(Address(address), Reason::GroupEnded.because("another of its group is restarted"));
    assert_eq!(end(&mut machine, 2, Reason::Panicked, at(1)), [replace(1), kill(1), replace(2), kill(3)]);
    assert_eq!(end(&mut machine, 1, Reason::GroupEnded, at(1)), []);
    assert_eq!([2, 1].map(|address| subtree_ends(&mut machine, address, 2)), [[], []]);
    assert_eq!(subtree_ends(&mut machine, 3, 3), start(11, 3));
    assert_eq!(machine.started(ChildKey(1), Address(11), at(4)), start(12, 4));
    assert_eq!(machine.latest(ChildKey(3)), None);
}

#[test]
fn past_its_limit_a_supervisor_ends_its_parent_or_else_its_children() {
    let third_failure = |parent| {
        let mut machine = running(Policy { critical: true, ..policy(Strategy::OneForOne) }, parent, &[Restart::Always]);
        [1, 11].iter().for_each(|&address| _ = end(&mut machine, address, Reason::Failed, at(0)));
        end(&mut machine, 21, Reason::Failed, at(0))
    };
    let cause = "restarting a is over the limit `restarts` (2 in 1m); it last fell";
    assert_eq!(third_failure(PARENT), [Action::Kill(PARENT, Reason::Escalated.because(cause))]);
    let kill = Action::Kill(Address(21), Reason::GroupEnded.because("its supervisor gave up"));
    assert_eq!(third_failure(Address::NOBODY), [Action::GiveUp { cause: cause.into(), is_critical: true }, kill]);
}

#[test]
fn a_restart_that_is_under_way_goes_on_after_an_export_and_an_import() {
    let mut machine = running(policy(Strategy::OneForAll), PARENT, &[Restart::Always]);
    end(&mut machine, 1, Reason::Failed, at(5));
    let mut machine = Machine::import(machine.export().0, std::iter::repeat(()));
    assert_eq!(machine.wake_all(), [Action::WakeAt { address: Address(11), at: 0 }]);
    assert_eq!(machine.proceed(ChildKey(1), None, at(6)), []);
    assert_eq!(subtree_ends(&mut machine, 1, 6), start(11, 6));
}

#[test]
fn an_ordered_restart_concerns_one_child_and_waits_after_a_failed_start() {
    let mut machine =
        running(Policy { restarts: Some(0), ..policy(Strategy::OneForAll) }, PARENT, &[Restart::Never; 2]);
    assert_eq!(machine.order_restart(ChildKey(1)), Some(Address(1)));
    assert_eq!(end(&mut machine, 1, Reason::Stopped, at(0)), [replace(1)]);
    assert_eq!(subtree_ends(&mut machine, 1, 0), start(11, 0));
    assert_eq!(end(&mut machine, 11, Reason::Failed, at(1)), [replace(11)]);
    assert_eq!(subtree_ends(&mut machine, 11, 1), []);
    assert_eq!(machine.order(ChildKey(1)), Some(&super::Order::Failed("fell".into())));
    assert_eq!(machine.order_restart(ChildKey(1)), None);
    assert_eq!(machine.proceed(ChildKey(1), None, at(2)), start(21, 2));
    assert!(machine.started(ChildKey(1), Address(21), at(3)).is_empty() && machine.order(ChildKey(1)).is_none());
}
