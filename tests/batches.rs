//! A row of short messages that a guest takes in one callback is handled as if they came one by one.

use crate::setup::*;
use crate::wat;

/// Queues these messages at `a` while it holds its mail, and then lets it have them all.
fn queue_up(node: &Node, messages: &[&str]) {
    let holder = hold(node, "a");
    node.call(&format!("gate tell a {}", json!(messages)));
    node.call("gate release 0");
    holder.json();
}

#[test]
fn a_handler_that_awaits_holds_the_rest() {
    let node = probes("gate a");
    queue_up(&node, &["1", "2", "3", "nap", "4", "nap", "5", "6", "7", "8"]);
    assert_eq!(node.call("a notes"), json!(["1", "2", "3", "nap", "4", "nap", "5", "6", "7", "8"]));
}

#[test]
fn each_has_the_whole_time_budget() {
    let node = probes_with("gate a", "limits.time = '150ms'");
    queue_up(&node, &["work"; 12]);
    assert_eq!(node.call("a notes"), json!(vec!["work"; 12]));
}

#[test]
fn those_after_a_death_are_not_handled_and_are_counted() {
    for end in ["kill", "panic"] {
        let node = probes("gate a");
        queue_up(&node, &["1", "2", "3", end, "4", "5", "6"]);
        node.await_stat("dead_letters", 3);
        assert_eq!(node.stat("actors"), 1);
    }
}

#[test]
fn a_guest_that_lies_about_its_progress_or_its_buffer_harms_only_itself() {
    let node = prepare("sender", "").run("--workers 1 --hibernate-after never");
    for (name, buffer, begun, lives) in
        [("more", 1024, -1, true), ("none", 1024, 0, true), ("outside", 65_000, 1, false)]
    {
        let definitions = format!(
            r#"(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const {buffer}))
            (func (export "handle-batch") (param i32) (i32.store (local.get 0) (i32.const {begun})))"#
        );
        wat::spawn(&node, name, &definitions, "");
        node.call(&format!("sender tell {name} {}", json!(vec!["x"; 20])));
        if lives {
            node.await_actor(name, "messages", json!(20));
        } else {
            assert_has(node.await_log("[outside] trapped"), "outside its memory");
        }
    }
}

#[test]
fn those_that_have_been_handled_leave_room_in_a_small_mailbox() {
    let node = prepare("sender a", "limits.mailbox = 8").run("--workers 1");
    node.call(&format!("sender tell a {}", json!(vec!["again"; 8])));
    node.await_actor("a", "messages", json!(16));
}
