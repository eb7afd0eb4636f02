//! Timers. The wheel's own tests have the edges of its levels, and a thread that is held up.

use crate::setup::*;
use crate::wat;

#[track_caller]
fn assert_in_order_and_never_early(woken: &Value, wanted: &[u64]) {
    let woken: Vec<(u64, u64)> = serde_json::from_value(woken.clone()).unwrap();
    assert!(woken.iter().map(|(ms, _)| ms).eq(wanted), "{woken:?}");
    assert!(woken.iter().all(|(ms, micros)| *micros >= ms * 1000), "{woken:?}");
}

#[test]
fn sleeps_end_in_order_and_never_early() {
    let woken = probes("a").call("a sleeps [0,1,63,64,65,128]");
    assert_in_order_and_never_early(&woken, &[0, 1, 63, 64, 65, 128]);
}

#[test]
fn timers_that_a_frozen_node_missed_all_fire() {
    let node = probes("a");
    let sleeps = node.begin("call a sleeps [1000,1100,1200]");
    wait_until("the timers to be set", || node.actor("a")["messages"].as_u64() > Some(0));
    node.signal("STOP");
    // Another node serves as the clock.
    probes("b").call("b sleeps [1200]");
    node.signal("CONT");
    assert_in_order_and_never_early(&sleeps.json(), &[1000, 1100, 1200]);
}

#[test]
fn a_timeout_takes_the_earlier_and_cancels_the_later() {
    let node = probes("a");
    assert_eq!(node.call(&format!("a ends_within 1 {}", u64::MAX)), true);
    assert_eq!(node.call(&format!("a ends_within {} 1", u64::MAX)), false);
    assert_eq!(node.call("a tasks"), 42);
    node.await_stat("timers", 0);
}

#[test]
fn a_timer_that_sets_itself_for_ever_lets_others_run() {
    let node = prepare("a b", "").run("--workers 1");
    node.call("a tick_for_ever");
    let before = node.call("a ticks").as_u64().unwrap();
    assert_eq!(node.call("b call_self"), "ok");
    wait_until("the chain to go on", || node.call("a ticks").as_u64().unwrap() > before + 1000);
}

#[test]
fn a_million_cancelled_deadlines_leave_memory_flat() {
    // Actors that keep waking drain and refill the prefault pool, which swings the node's memory by nearly the whole margin.
    let node = prepare("a b", "").run("--workers 2 --hibernate-after never");
    node.call("a deadlines b 10000");
    let before = node.memory();
    node.call("a deadlines b 1000000");
    assert!(node.memory() < before + (4 << 20));
    assert_eq!(node.stat("timers"), 0);
}

#[test]
fn a_periodic_timer_repeats_until_it_is_cancelled_or_its_actor_ends() {
    let node = probes("");
    wat::spawn_puppet(&node, "a");
    let messages = || node.actor("a")["messages"].as_u64().unwrap();
    let timer = wat::pull(&node, "a", "timers.start", &[1_000_000, 1_000_000, 0]);
    wait_until("many ticks", || messages() > 20);
    assert_eq!([0; 2].map(|_| wat::pull(&node, "a", "timers.cancel", &[timer])), [0, 14]);
    let before = messages();
    // Timers fire in their order, so a further tick would come before this later timer does.
    wat::pull(&node, "a", "timers.start", &[2_000_000, 0, 0]);
    node.await_stat("timers", 0);
    wat::pull(&node, "a", "timers.cancel", &[timer]);
    assert_eq!(messages(), before + 3, "two requests, and the later timer");
    wat::pull(&node, "a", "timers.start", &[-1, 1, 0]);
    assert_eq!(node.stat("timers"), 1);
    node.ok("kill a");
    assert_eq!(node.stat("timers"), 0);
}
