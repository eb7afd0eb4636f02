//! Order, bounds and fairness under many messages.

use crate::setup::*;

#[test]
fn sixteen_senders_lose_double_and_reorder_nothing() {
    for workers in [1, 2, 8] {
        let node = prepare("boss sink", "limits.mailbox = 1000").run(&format!("--workers {workers}"));
        node.call(&format!("boss fan_in sink 16 {}", many(100_000)));
        node.await_actor("sink", "mailbox", json!(0));
        assert_eq!(node.call("sink streams"), json!(vec![many(100_000); 16]));
    }
}

#[test]
fn a_fast_sender_learns_of_a_slow_receiver_and_memory_stays_flat() {
    let node = probes_with("gate fast slow", "limits.mailbox = 100\nlimits.mailbox_bytes = '1 MiB'");
    let holder = hold(&node, "slow");
    assert_eq!(node.call("fast flood slow 100000"), json!([10, "MailboxFull: the mailbox of slow is full"]));
    assert_eq!(node.call("fast flood slow 1")[0], 90);
    assert_has(node.error("call slow notes"), "is full");
    assert_has(node.error("send slow note more"), "is full");
    let before = node.memory();
    for _ in 0..30 {
        assert_says(node.call(&format!("fast note_within slow {} 1", "x".repeat(100_000))), "TimedOut");
    }
    assert!(node.memory() < before + (2 << 20));

    let patient = node.begin("call fast note_within slow patient 600000");
    node.call("gate release 0");
    assert_eq!((holder.json(), patient.json()), (json!(0), json!("ok")));
    node.await_actor("slow", "mailbox", json!(0));
    let notes = node.call("slow notes");
    assert_eq!((notes.as_array().unwrap().len(), &notes[100]), (101, &json!("patient")));
}

#[test]
fn a_sender_that_waits_for_room_learns_of_the_receivers_death() {
    let node = probes_with("gate fast", "[[actor]]\nname = 'slow'\nmodule = 'probe'\nlimits.mailbox = 1");
    let holder = hold(&node, "slow");
    node.ok("send slow note first");
    let waiting = node.begin("call fast note_within slow second 600000");
    node.await_actor("fast", "messages", json!(1));
    wait_until("the sender to wait", || node.actor("fast")["state"] != "running");
    node.ok("kill slow");
    assert_says(waiting.json(), "Died: slow died: killed");
    assert_has(holder.error(), "killed");
}

#[test]
fn others_run_beside_an_endless_ping_pong() {
    let node = prepare("ping pong other", "").run("--workers 1");
    node.call("ping bounce pong");
    let ticks = || node.call("ping ticks").as_u64().unwrap();
    let before = ticks();
    node.call("other fan_in ping 2 1000");
    wait_until("the game to go on", || ticks() > before + 1000);
}

#[test]
fn mail_that_comes_as_workers_fall_asleep_is_handled() {
    // Each tick comes from the timer thread, to workers that have just run out of work.
    let node = prepare("a b", "").run("--workers 3");
    let runs = ["a", "b"].map(|name| node.begin(&format!("call {name} intervals 1 500")));
    assert!(runs.into_iter().all(|run| run.json().as_u64() >= Some(500_000)));
}
