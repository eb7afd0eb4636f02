//! Tests of the mailbox on one thread. `tests/loom.rs` tests it on several.

use std::sync::Arc;

use crate::actor::address::Address;
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::Reason;
use crate::actor::mailbox::{Bounds, Mailbox, Refusal, Work};

const ME: Address = Address(1);

fn mailbox(count: u32, budget: usize) -> (Mailbox<()>, Arc<Budget>) {
    let (mailbox, budget) = (Mailbox::default(), Budget::new("family_mail", budget, None));
    mailbox.open(ME, Bounds { count, bytes: 100_000, message_size: 60_000 }, &budget);
    (mailbox, budget)
}

/// The source tells envelopes apart.
fn envelope(kind: Kind, number: u64, len: usize) -> Envelope {
    Envelope::new(kind, Address(number), number, 0, &vec![0; len])
}

fn post(mailbox: &Mailbox<()>, kind: Kind, number: u64, len: usize) -> Result<bool, Refusal> {
    mailbox.post(ME, envelope(kind, number, len)).map(|woken| woken.0.is_some())
}

fn drain(mailbox: &Mailbox<()>, holding: bool) -> Vec<u64> {
    let next = || match mailbox.next(holding, &mut Vec::new())?.0 {
        Work::Envelope(envelope) => Some(envelope.source.0),
        Work::Signal(number) => Some(number.into()),
        Work::Kill(_) | Work::Upgrade | Work::Nudge => None,
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn answers_pass_held_mail_which_keeps_its_order() {
    let (mailbox, _) = mailbox(10, 0);
    assert!(mailbox.park((), true).0.is_none());
    let kinds = [Kind::Message, Kind::Reply, Kind::Request, Kind::Timer, Kind::Message];
    let woke: Vec<_> = (1..).zip(kinds).map(|(number, kind)| post(&mailbox, kind, number, 0).unwrap()).collect();
    assert_eq!(woke, [false, true, false, false, false]);
    assert_eq!(drain(&mailbox, true), [2, 4]);
    assert!(mailbox.park((), false).0.is_some());
    assert_eq!(drain(&mailbox, false), [1, 3, 5]);
}

#[test]
fn the_system_lane_overtakes() {
    let (mailbox, _) = mailbox(10, 0);
    post(&mailbox, Kind::Message, 1, 0).unwrap();
    assert!(mailbox.signal(ME, 2).is_ok());
    assert_eq!(drain(&mailbox, false), [2, 1]);
    post(&mailbox, Kind::Message, 3, 0).unwrap();
    assert!(mailbox.kill(ME, Reason::Killed.because("")).is_ok());
    assert_eq!(drain(&mailbox, false), [] as [u64; 0]);
}

#[test]
fn mail_is_bounded_in_count_and_bytes_and_answers_are_not() {
    let (mailbox, budget) = mailbox(2, 1 << 20);
    assert_eq!(post(&mailbox, Kind::Message, 1, 60_001), Err(Refusal::TooLarge(60_000)));
    post(&mailbox, Kind::Message, 1, 60_000).unwrap();
    assert_eq!(post(&mailbox, Kind::Message, 2, 60_000), Err(Refusal::Full));
    post(&mailbox, Kind::Request, 2, 0).unwrap();
    assert_eq!(post(&mailbox, Kind::Request, 3, 0), Err(Refusal::Full));
    post(&mailbox, Kind::Reply, 3, 60_000).unwrap();
    assert!(budget.used() > 100_000);
    assert_eq!(drain(&mailbox, false), [1, 2, 3]);
    assert_eq!(budget.used(), 0);
}

#[test]
fn the_line_is_served_in_order_and_nobody_jumps_it() {
    let (mailbox, budget) = mailbox(1, 0);
    let mut admitted = Vec::new();
    post(&mailbox, Kind::Message, 1, 0).unwrap();
    let positions = [2, 3, 4].map(|number| {
        mailbox.join_line(ME, envelope(Kind::Message, number, 0), Charge::none(&budget), &mut admitted).unwrap().0
    });
    assert!(mailbox.leave_line(ME, positions[1]));
    assert!(mailbox.next(false, &mut admitted).is_some());
    assert_eq!(admitted.iter().map(|(ticket, _)| ticket.call.0).collect::<Vec<_>>(), [2]);
    assert!(!mailbox.leave_line(ME, positions[0]));
    assert_eq!(post(&mailbox, Kind::Message, 5, 0), Err(Refusal::Full));
    assert_eq!(drain(&mailbox, false), [2, 4]);
}

#[test]
fn the_next_tenant_gets_no_mail_of_the_last() {
    let (mailbox, budget) = mailbox(1, 0);
    mailbox.close();
    mailbox.open(Address(2), Bounds::default(), &budget);
    assert_eq!(post(&mailbox, Kind::Message, 1, 0), Err(Refusal::Closed));
}

#[test]
fn gaps_are_charged_and_never_keep_an_answer_out() {
    let (mailbox, budget) = mailbox(10, 0);
    for topic in (0..100).map(|n| format!("{n:255}")) {
        assert!(mailbox.post_published(ME, &topic, None).0.0.is_none());
    }
    assert!(budget.used() > 10_000 && budget.check_not_overdrawn().is_err());
    post(&mailbox, Kind::Timer, 2, 0).unwrap();
    assert_eq!(drain(&mailbox, false).len(), 101);
    assert_eq!(budget.used(), 0);
}
