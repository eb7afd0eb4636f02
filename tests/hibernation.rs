//! Actors that give up their instances, and cannot tell.

use crate::peer::*;
use crate::setup::*;
use crate::wat;

fn await_hibernation(node: &Node, name: &str) {
    node.await_actor(name, "state", json!("hibernated"));
}

#[test]
fn an_idle_actor_keeps_its_heap_name_calls_and_timers() {
    let node = prepare("gate a", "").run("--hibernate-after 20ms");
    node.call("a note kept");
    node.call("a keep 3000000");
    node.call("a register alias null");
    let (sleep, held) = (node.begin("call gate sleeps [1000]"), hold(&node, "a"));
    node.await_stat("hibernated", 2);
    node.ok("send a note held");
    assert!(sleep.json()[0][1].as_u64() >= Some(1_000_000));
    node.call("gate release 7");
    assert_eq!(held.json(), 7);
    await_hibernation(&node, "a");
    assert_eq!((node.call("alias notes"), node.call("a keep 1")), (json!(["kept", "held"]), json!(3_000_001)));
    node.await_stat("hibernated", 2);
    node.ok("kill a");
    assert_eq!(node.stat("hibernated"), 1);
}

#[test]
fn it_keeps_its_sockets() {
    let node = place().with("LISTEN", "127.0.0.1:0").run("@/actors/echo --hibernate-after 20ms");
    node.await_stat("hibernated", 1);
    let mut peer = Peer::to(&node.listening_at());
    for _ in 0..3 {
        assert_eq!(peer.send("ping\n").line(), "ping");
        node.await_stat("hibernated", 2);
    }
}

#[test]
fn it_keeps_globals_of_each_type_and_data_that_it_has_zeroed_and_starts_once() {
    let node = prepare("", "").run("--hibernate-after 0s");
    let definitions = r#"(global $a (mut i32) (i32.const 1)) (global $b (mut i64) (i64.const 2))
        (global $c (mut f32) (f32.const 3)) (global $d (mut f64) (f64.const 4)) (global $e (mut v128) (v128.const i64x2 5 6))
        (data (i32.const 48) "pristine") (func $start (i64.store (i32.const 48) (i64.const 0)) (global.set $a (i32.const 9)))
        (start $start)"#;
    let handle = "(i32.store (i32.const 0) (global.get $a)) (i64.store (i32.const 8) (global.get $b))
        (i64.store (i32.const 16) (i64.trunc_f32_s (global.get $c))) (i64.store (i32.const 24) (i64.trunc_f64_s (global.get $d)))
        (v128.store (i32.const 32) (global.get $e)) (i32.store (i32.const 56) (memory.grow (i32.const 1)))
        (global.set $a (i32.const 1)) (global.set $b (i64.const -2)) (global.set $c (f32.const -3))
        (global.set $d (f64.const -4)) (global.set $e (v128.const i64x2 -5 -6))";
    wat::spawn(&node, "a", definitions, &(handle.to_string() + &wat::reply(0, 64)));
    assert_eq!(wat::call(&node, "a", &[]), [9, 2, 3, 4, 5, 6, 0, 1]);
    await_hibernation(&node, "a");
    assert_eq!(wat::call(&node, "a", &[]), [1, -2, -3, -4, -5, -6, 0, 2]);
}

#[test]
fn one_that_can_change_its_tables_stays_awake() {
    let node = prepare("", "").run("--hibernate-after 0s");
    let grow = "(i32.store (i32.const 0) (table.grow (ref.null func) (i32.const 1)))";
    wat::spawn(&node, "a", "(table 0 funcref)", &(grow.to_string() + &wat::reply(0, 8)));
    assert_eq!([(); 3].map(|()| wat::call(&node, "a", &[])[0]), [0, 1, 2]);
    assert_eq!(node.stat("hibernated"), 0);
}

#[test]
fn beyond_the_number_that_may_be_awake_the_longest_idle_go_first() {
    let node = prepare("a b c", "[node]\nawake = 3").run("--hibernate-after never");
    node.call("a notes");
    node.ok("spawn counter");
    await_hibernation(&node, "b");
    node.call("b notes");
    await_hibernation(&node, "c");
    assert_eq!((node.stat("hibernated"), &node.actor("a")["state"]), (1, &json!("idle")));
}

#[test]
fn mail_that_races_with_hibernation_is_not_lost() {
    let node = prepare("a b c sink", "").run("--workers 2 --hibernate-after 1ms");
    let senders = ["a", "b", "c"].map(|name| node.begin(&format!("call {name} trickle sink 500")));
    assert_eq!(senders.map(Pending::text), ["null"; 3]);
    assert_eq!(node.call("sink streams"), json!([500, 500, 500]));
}

#[test]
fn the_memory_of_many_goes_back_to_the_system() {
    const COUNT: u64 = 20_000;
    let node = place().run("@/actors/bench --workers 2 --hibernate-after 2s");
    let empty = node.memory();
    node.call(&format!("bench populate {COUNT}"));
    node.await_stat("hibernated", COUNT + 2);
    wait_until("the memory to go back", || node.memory() < empty + COUNT * 3000);
    assert_eq!(node.call("bench verify"), COUNT);
}

#[test]
fn of_a_burst_of_new_actors_few_stay_awake_until_they_are_used_again() {
    const COUNT: u64 = 5000;
    let node = place().run("@/actors/bench --workers 2 --hibernate-after 1h");
    node.call(&format!("bench populate {COUNT}"));
    wait_until("most to hibernate", || node.stat("hibernated") > COUNT - 1500);
    assert_eq!(node.call("bench verify"), COUNT);
    assert!(node.stat("hibernated") < 500);
}

#[test]
fn a_burst_of_new_actors_does_not_make_a_large_one_hibernate() {
    let node = prepare("small large a", "").run("--hibernate-after 1h");
    node.call("large keep 3000000");
    assert_eq!(node.call("a spawn_many counter 2000")[0], 2000);
    wait_until("most to hibernate", || node.stat("hibernated") > 1300);
    assert_eq!([&node.actor("small")["state"], &node.actor("large")["state"]], ["hibernated", "idle"]);
}

#[test]
fn what_it_has_freed_goes_back_to_the_system() {
    let check = |node: &Node| {
        // The bound leaves room for the arena's prefault pool, which may still be filling.
        let bound = node.memory() + (12 << 20);
        for (pieces, bytes) in [(1, 24 << 20), (400_000, 40), (6000, 4000)] {
            node.call(&format!("a scatter {pieces} {bytes}"));
            // This stays, above all that is freed.
            node.call("a note kept");
            node.call("a drop_kept");
            await_hibernation(node, "a");
            let kept = node.actor("a")["memory_bytes"].as_u64().unwrap();
            assert!(kept < 50_000, "{kept} bytes of {pieces} pieces");
            wait_until("the memory to go back", || node.memory() < bound);
        }
        assert_eq!(
            (node.call("a notes"), node.call("a keep 9000000")),
            (json!(["kept", "kept", "kept"]), json!(9_000_000))
        );
    };
    on_both_memories(|| prepare("a", ""), "--hibernate-after 200ms", check);
}

#[test]
fn one_that_was_too_large_hibernates_once_it_has_shrunk() {
    let node = prepare("a", "").run("--hibernate-after 0s");
    node.call("a scatter 1 40000000");
    node.await_actor("a", "state", json!("idle"));
    node.call("a drop_kept");
    await_hibernation(&node, "a");
}

#[test]
fn data_that_it_has_zeroed_stays_so_when_its_memory_moves() {
    let node = prepare("", "").run_in_arena("--hibernate-after 0s");
    let handle = "(i64.store (i32.const 0) (i64.load (i32.const 8192))) (i64.store (i32.const 8192) (i64.const 0))
        (drop (memory.grow (i32.const 8)))";
    wat::spawn(&node, "a", r#"(data (i32.const 8192) "\07")"#, &(handle.to_string() + &wat::reply(0, 8)));
    assert_eq!([(); 2].map(|()| wat::call(&node, "a", &[])[0]), [7, 0]);
}

#[test]
fn waking_is_no_part_of_the_time_budget() {
    // Each callback fills 1 MiB, and waking copies 400 times as much. The limit is far from both.
    let limits = "limits = { time = '50ms', memory = '512 MiB', family_memory = '1 GiB' }";
    let node = prepare("", &format!("[module.large]\nfile = 'large.wat'\n{limits}"));
    let fill = "(memory.fill (global.get $at) (i32.const 1) (i32.const 1048576))
        (global.set $at (i32.add (global.get $at) (i32.const 1048576)))";
    let definitions = r#"(memory (export "memory") 6464) (global $at (mut i32) (i32.const 1048576))"#;
    node.write("large.wat", wat::module(definitions, &(fill.to_string() + &wat::reply(400 << 20, 8))));
    let mut node = node.run("--hibernate-after never");
    node.ok("spawn large --name a");
    (0..400).for_each(|_| _ = wat::call(&node, "a", &[]));
    // An actor of this size is hibernated only after a restore.
    node.ok("checkpoint state");
    node.ok("stop");
    node.await_end();
    let node = node.run("--restore state");
    await_hibernation(&node, "a");
    assert_eq!(wat::call(&node, "a", &[]), [0x0101_0101_0101_0101]);
}
