//! Every call ends exactly once.

use crate::setup::*;
use crate::wat;

const FAR: u64 = 600_000;

#[test]
fn every_caller_of_a_dying_actor_gets_one_error_with_the_cause() {
    let node = probes("gate caller");
    let ends =
        [("send callee exit", "exited"), ("send callee panic boom", "panicked: boom"), ("kill callee", "killed")];
    for (end, cause) in ends {
        node.ok("spawn probe --name callee");
        let half_handled = node.begin(&format!("call caller wait callee 3 {FAR}"));
        node.await_call("callee deferred", json!(3));
        let holder = hold(&node, "callee");
        let ahead = u64::from(end.starts_with("send"));
        if ahead == 1 {
            node.ok(end);
        }
        let queued = node.begin(&format!("call caller wait callee 2 {FAR}"));
        node.await_actor("callee", "mailbox", json!(2 + ahead));
        if ahead == 0 {
            node.ok(end);
        }
        node.call("gate release 0");
        holder.output();
        for (pending, count) in [(half_handled, 3), (queued, 2)] {
            let errors = pending.json();
            assert_eq!(errors.as_array().unwrap().len(), count);
            (0..count).for_each(|index| assert_says(errors[index].clone(), &format!("Died: callee died: {cause}")));
        }
    }
    assert_eq!(node.call("caller notes"), json!([]));
}

#[test]
fn a_deferred_reply_arrives_later_and_a_dropped_one_fails_at_once() {
    let node = probes("gate caller");
    for (end, expected) in [("release 7", "7"), ("drop_deferred", "ReplyDropped: reply dropped")] {
        let waiting = node.begin(&format!("call caller wait gate 1 {FAR}"));
        node.await_call("gate deferred", json!(1));
        node.call(&format!("gate {end}"));
        assert_eq!(waiting.json(), json!([expected]));
    }
}

#[test]
fn a_late_reply_is_discarded_and_resumes_no_other_call() {
    let node = probes("slow gate caller");
    assert_eq!(node.call("caller wait slow 1 20"), json!(["TimedOut: timed out"]));
    let next = node.begin(&format!("call caller wait gate 1 {FAR}"));
    node.await_call("gate deferred", json!(1));
    node.call("slow release 1");
    node.await_stat("discarded_replies", 1);
    node.call("gate release 2");
    assert_eq!(next.json(), json!(["2"]));
}

#[test]
fn a_second_reply_and_one_from_a_third_actor_are_discarded() {
    let node = probes("gate caller");
    let echo = "(drop (call $mail.reply (local.get $id) (i32.const 0) (local.get $body) (local.get $len)))";
    wat::spawn(&node, "twice", "", &format!("{echo} {}", wat::reply(0, 1)));
    assert_eq!(node.call("caller call_raw twice 10"), 10);
    node.await_stat("discarded_replies", 1);

    let waiting = node.begin(&format!("call caller wait gate 1 {FAR}"));
    node.await_call("gate deferred", json!(1));
    wat::spawn_puppet(&node, "third");
    wat::pull(&node, "third", "actors.me", &[]);
    // The first entry of any actor's table has this id, so it is the gate's ticket and the caller's call.
    assert_eq!(wat::pull(&node, "third", "mail.reply", &[1 << 24, 0, 0, 0]), 14);
    node.call("gate release 5");
    assert_eq!((waiting.json(), node.stat("discarded_replies")), (json!(["5"]), 2));
}

#[test]
fn an_exclusive_handler_that_calls_itself_fails_at_once_and_an_interleaved_one_does_not() {
    let node = probes("a");
    assert_says(node.call(&format!("a call_alone null a {FAR}")), "Deadlock");
    assert_eq!(node.call("a call_self"), "ok");
}

#[test]
fn two_exclusive_handlers_that_call_each_other_end_by_the_deadline() {
    let node = probes("gate a b");
    let first = node.begin("call a call_alone gate b 200");
    let second = node.begin(&format!("call b call_alone gate a {FAR}"));
    node.await_call("gate deferred", json!(2));
    node.call("gate release 0");
    assert_eq!((first.json(), second.json()), (json!("TimedOut: timed out"), json!("ok")));
}

#[test]
fn an_exclusive_handler_runs_alone_and_an_interleaved_one_lets_others_in() {
    let node = probes("gate a");
    let interleaved = node.begin(&format!("call a wait gate 1 {FAR}"));
    node.await_call("gate deferred", json!(1));
    node.call("a note first");
    let exclusive = hold(&node, "a");
    node.ok("send a note second");
    node.ok("send a note third");
    assert_eq!(node.actor("a")["mailbox"], 2);
    node.call("gate release 1");
    assert_eq!((interleaved.json(), exclusive.json()), (json!(["1"]), json!(1)));
    assert_eq!(node.call("a notes"), json!(["first", "second", "third"]));
}

#[test]
fn select_takes_the_first_answer_and_the_other_harms_nothing() {
    let node = probes("left right a");
    let race = node.begin("call a race left right");
    node.await_call("right deferred", json!(1));
    node.call("right release 2");
    assert_eq!(race.json(), "right 2");
    node.call("left release 1");
    assert_eq!(node.call("a call_self"), "ok");
}

#[test]
fn references_travel_in_messages() {
    let node = probes("a b c");
    let address = |name| node.actor(name)["address"].as_str().unwrap().to_owned();
    node.call("a introduce b c");
    node.call(&format!("a introduce b {}", address("c")));
    assert_eq!(node.call("c notes"), json!(vec![format!("hello from {}", address("b")); 2]));
}

#[test]
fn a_method_whose_types_changed_is_an_error_and_not_a_misreading() {
    assert_says(probes("a b").call("a call_with_other_types b"), "UnknownMethod");
}

#[test]
fn bodies_of_every_size_arrive_whole() {
    let node = probes("a");
    node.ok("spawn @/actors/mirror/mirror.wat --name mirror");
    for len in [0, 1, 32, 33, 38, 39, 64, 65, 256, 257, 100_000, 4 << 20] {
        assert_eq!(node.call(&format!("a call_raw mirror {len}")), len);
    }
    assert_has(node.error(&format!("call a call_raw mirror {}", (4 << 20) + 1)), "`message_size`");
    assert_has(node.error("call a bulk 5000000"), "`message_size`");
}

#[test]
fn a_value_that_is_nested_too_deeply_fails_the_call_and_not_the_callee() {
    let node = probes("a b");
    assert_has(node.error("call a nest b 1000000"), "nested too deeply");
    assert_eq!([56, 100].map(|levels| node.call(&format!("a nest b {levels}"))), [56, 100]);
}

#[test]
fn mail_waits_while_a_task_runs_alone() {
    let node = probes("a gate");
    node.call("a task_alone gate");
    node.await_call("gate deferred", json!(1));
    node.ok("send a note later");
    assert_eq!(node.actor("a")["mailbox"], 1);
    node.call("gate release 0");
    assert_eq!(node.call("a notes"), json!(["ok", "later"]));
}
