//! Guests that crash, and what the log says.

use crate::setup::*;
use crate::wat;

#[test]
fn the_faulty_example_comes_back_from_every_fault() {
    let node = place().run("@/actors/faulty");
    for (fault, cause) in [
        ("panic oops", "panicked: oops (actors/faulty/src/lib.rs:"),
        ("recurse", "stack overflow: over the limit `stack` (64.0 KiB)"),
        ("hog", "out of memory: over the limit `memory` (64.0 MiB)"),
        ("spin --timeout 2min", "over the limit `time` (5s)"),
        ("hang --timeout 50ms", "timed out"),
    ] {
        assert_has(node.error(&format!("call faulty {fault}")), cause);
        assert_eq!(node.call("faulty ping"), "pong");
    }
    assert_has(node.await_log("stack overflow"), "backtrace: faulty::descend < faulty::descend");
    (0..30).for_each(|_| assert_has(node.error("call faulty panic again"), "again"));
    assert_eq!((node.call("faulty ping"), node.stat("actors")), (json!("pong"), 1));
}

#[test]
fn a_pointer_that_overflows_or_leaves_the_memory_traps_its_guest() {
    on_both_memories(|| prepare("a", ""), "--workers 2", give_wild_pointers);
}

fn give_wild_pointers(node: &Node) {
    for (start, len) in [(65_536, 1), (65_535, 2), (0, 65_537), (-1, 2), (-1, -1), (1, -1)] {
        for (import, args) in [
            ("system.log", vec![1, start, len]),
            ("mail.send", vec![0, 1, 0, 0, start, len]),
            ("mail.send", vec![1, start, len, 0, 0, 0]),
            ("mail.set-inbox", vec![start, len]),
            ("sockets.read", vec![1, start, len]),
        ] {
            wat::spawn_puppet(node, "wild");
            assert_has(wat::begin_pull(node, "wild", import, &args).error(), "outside its memory");
        }
    }
    let lying = r#"(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const -1))"#;
    node.write("lying.wat", wat::module(lying, ""));
    assert_has(node.error("spawn lying.wat"), "outside its memory");
    assert_eq!(node.stat("actors"), 1);
}

#[test]
fn recursion_that_uses_no_memory_is_a_stack_overflow_too() {
    let node = probes("");
    wat::spawn(&node, "deep", "(func $down (call $down))", "(call $down)");
    assert_has(node.error("call deep any"), "stack overflow");
}

#[test]
fn an_actor_that_has_panicked_is_never_entered_again() {
    let node = probes("a gate");
    let held = hold(&node, "a");
    node.ok("send a panic first");
    node.ok("send a log later 1");
    node.call("gate release 0");
    held.text();
    assert_has(node.await_log("undeliverable mail (1 in all)"), "a died: panicked: first");
    node.ok("stop");
    assert!(!node.log().contains("later") && !node.log().contains("[a] stopped"));
}

#[test]
fn a_log_line_stays_one_line_and_a_flood_is_cut_off() {
    let node = probes_with("a b", "limits.log_rate = 10");
    node.call(r#"a log "x\n2026\u001b[2J\r\u202e\u009b" 1"#);
    assert!(node.await_log("[a] x").ends_with(r"[a] x\n2026\u{1b}[2J\r\u{202e}\u{9b}"));
    node.call("a log flood 200000");
    node.error("call a panic seen");
    node.call("b log other 1");
    for line in ["[a] over the limit `log_rate`", "[a] panicked: seen", "[b] other"] {
        node.await_log(line);
    }
    assert!(node.log().lines().count() < 1000);
}

#[test]
fn a_miss_is_counted_and_only_mail_that_is_lost_unnoticed_is_logged_at_a_bounded_rate() {
    let node = probes("");
    let send = |to| {
        format!("(drop (call $mail.send (i32.const 0) {to} (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 0)))")
    };
    wat::spawn(&node, "lost", "", &(send("(i64.const 1)").repeat(500) + &wat::reply(0, 0)));
    node.call("lost any");
    assert_has(node.error("send nobody any"), "no such actor");
    assert_eq!(node.stat("dead_letters"), 501);

    node.write("brief.wat", wat::module("", &(send("(call $actors.me)") + "unreachable")));
    for _ in 0..30 {
        node.error(&format!("call {} any", node.ok("spawn brief.wat")));
    }
    node.await_stat("dead_letters", 531);
    assert_has(node.await_log("undeliverable"), "(502 in all): brief:");
    assert!(node.log().matches("undeliverable").count() < 30);
}
