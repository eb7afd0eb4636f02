//! Death notices, and the link between parent and child.

use crate::setup::*;

#[test]
fn a_watcher_gets_one_notice_with_the_reason() {
    let node = probes("watcher");
    let mut notes = Vec::new();
    for (command, death) in [
        ("kill it", "Killed"),
        ("send it exit", "Exited"),
        ("send it stop_other it", "Stopped"),
        ("send it give_up tired", "Failed: tired"),
        ("send it panic oops", "Panicked: oops"),
        ("send it keep 100000000", "Limit: out of memory"),
    ] {
        let address = node.ok("spawn probe --name it");
        node.call("watcher keep_watch it");
        node.ok(command);
        notes.push(format!("Some({address}) {death}"));
        await_note(&node, "watcher", notes.last().unwrap());
    }
    assert_eq!(node.call("watcher notes").as_array().unwrap().len(), notes.len());
}

#[test]
fn watching_the_dead_gives_one_notice_and_an_ended_watch_none() {
    let node = probes("watcher living");
    let dead = node.ok("spawn counter");
    node.ok(&format!("kill {dead}"));
    node.call(&format!("watcher watch_briefly {dead} living"));
    node.ok("kill living");
    node.call(&format!("watcher keep_watch {dead}"));
    node.call("watcher keep_watch nobody");
    node.await_call("watcher notes", json!([format!("Some({dead}) Absent"), "None Absent"]));
}

#[test]
fn a_notice_comes_after_the_mail_of_the_dead() {
    let node = probes("watcher gate it");
    let address = node.actor("it")["address"].as_str().unwrap().to_string();
    node.call("watcher keep_watch it");
    let held = hold(&node, "watcher");
    node.call("it note_within watcher last 60000");
    node.ok("kill it");
    node.call("gate release 0");
    held.text();
    node.await_call("watcher notes", json!(["last", format!("Some({address}) Killed")]));
}

#[test]
fn awaiting_a_notice_with_the_mail_held_is_an_error_and_not_a_hang() {
    assert_has(text(&probes("a b"), "a watch_alone b"), "Deadlock");
}

#[test]
fn children_and_grandchildren_end_with_their_parent_unless_detached() {
    let node = probes("parent watcher");
    node.call("parent spawn_child probe child null false");
    node.call("child spawn_child probe grandchild null false");
    node.call("child spawn_child probe free null true");
    node.call("watcher keep_watch grandchild");
    node.call("parent exit");
    await_note(&node, "watcher", "ParentEnded");
    node.await_stat("actors", 2);
    assert_eq!(node.call("free notes"), json!([]));
}
