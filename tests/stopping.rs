//! The graceful stop.

use std::net::TcpStream;

use crate::peer::*;
use crate::setup::*;

fn stop_order(node: &Node) -> Vec<String> {
    node.log()
        .lines()
        .filter_map(|line| Some(line.split_once("] stopped with")?.0.rsplit('[').next()?.into()))
        .collect()
}

#[test]
fn a_signal_or_the_command_runs_each_stop_in_reverse_order_of_start() {
    for signal in ["INT", "TERM", ""] {
        let mut node = probes_with("b c", "[[actor]]\nname = 'a'\nmodule = 'probe'\nrestart = 'always'");
        node.call("b spawn_child probe child null false");
        node.ok("kill a");
        if signal.is_empty() {
            drop(node.ok("stop"))
        } else {
            node.signal(signal)
        }
        assert!(node.await_end().success());
        assert_eq!(stop_order(&node), ["child", "c", "b", "a"]);
    }
}

#[test]
fn it_accepts_no_more_drains_the_mail_and_flushes_the_sockets() {
    let mut node = wired("gate a", "[node]\nstop_timeout = '10min'");
    let address = text(&node, r#"a serve 127.0.0.1:0 {"pour":1000000}"#);
    let mut peer = Peer::to(&address);
    await_note(&node, "a", "ok");
    let held = hold(&node, "a");
    node.ok("send a note queued");
    let stop = node.begin("stop");
    wait_until("the port to close", || TcpStream::connect(&address).is_err());
    assert!(stop_order(&node).is_empty());
    node.ok("send gate release 0");
    held.text();
    node.await_log("[gate] stopped");
    assert_has(node.await_log("[a] stopped"), "queued");
    assert_has(node.error("spawn counter"), "the node is stopping");
    assert_has(node.error("send a note late"), "the node is stopping");
    assert!(peer.rest() == pattern(1_000_000));
    stop.text();
    assert!(node.await_end().success());
}

#[test]
fn actors_that_never_finish_cannot_keep_the_node_or_the_stop_of_others() {
    let mut node = probes_with("a spinner", "[node]\nstop_timeout = '6s'");
    node.ok("spawn probe --name swarm");
    (0..20).for_each(|n| _ = node.call(&format!(r#"swarm spawn_child probe c{n} {{"stop_spins":true}} false"#)));
    node.ok("send spinner spin");
    assert_has(node.error("stop"), "of 23 `stop` callbacks, 0 failed and 21 were cut off");
    assert!(node.await_end().success());
    assert!(stop_order(&node).contains(&"a".into()));
}

#[test]
fn a_second_signal_ends_the_process_at_once() {
    let mut node = probes_with("a", "[node]\nstop_timeout = '1h'");
    node.ok("send a spin");
    node.signal("INT");
    node.await_log("stopping");
    node.signal("INT");
    assert_eq!(node.await_end().code(), Some(130));
}

#[test]
fn a_call_that_is_under_way_is_answered_and_a_restart_is_not_waited_for() {
    let more = "[node]\nstop_timeout = '1h'\n[supervisor.s]\nbackoff = '1h'\n";
    let mut node = probes_with("gate", &format!("{more}[[actor]]\nname = 'a'\nmodule = 'probe'\nsupervisor = 's'"));
    node.error("call a panic first");
    node.error("call a panic second");
    let waiting = node.begin("call gate defer");
    node.await_call("gate deferred", json!(1));
    node.signal("TERM");
    node.await_log("stopping");
    node.call("gate release 7");
    assert_eq!(waiting.json(), 7);
    assert!(node.await_end().success());
}

#[test]
fn an_actor_that_is_asked_to_stop_is_cut_off_at_its_own_timeout() {
    let node = probes_with("gate parent", "limits.stop_timeout = '50ms'");
    node.call(r#"parent spawn_child probe a {"stop_at":"gate"} false"#);
    node.call("parent stop_other a");
    node.await_log("[a] stopped: cut off at its `stop_timeout`");
}

#[test]
fn the_command_fails_and_says_how_many_stop_callbacks_failed() {
    let mut node = probes("a");
    (0..3).for_each(|n| _ = node.ok(&format!(r#"spawn probe {{"stop_panics":true}} --name p{n}"#)));
    let error = node.error("stop");
    assert_has(&error, "of 4 `stop` callbacks, 3 failed (the first: p2 panicked: as told");
    assert_has(&error, "and 0 were cut off");
    assert!(node.await_end().success() && stop_order(&node) == ["a"]);
}
