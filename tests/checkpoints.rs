//! Saving a node, and going on from there.

use std::fs;

use crate::peer::*;
use crate::setup::*;
use crate::wat;

fn crash_and_run(mut node: Node, words: &str) -> Node {
    node.signal("KILL");
    node.await_end();
    node.run(words)
}

fn bank(settings: &str) -> Node {
    let accounts: String = (0..8).map(|n| format!("[[actor]]\nname = 'a{n}'\nmodule = 'bank'\nargs = [8]\n")).collect();
    let node = place();
    let module =
        format!("[module.bank]\nfile = '{}'\nlimits = {{ mailbox = 4, call_timeout = '10min' }}", guest("bank"));
    node.write("waspnest.toml", format!("[node]\nworkers = 2\n{settings}\n{module}\n{accounts}"));
    node
}

/// The CLI does not wait at a full mailbox.
fn insist(node: &Node, words: &str) -> Value {
    wait_for("room", || serde_json::from_slice(&node.begin(&format!("call {words} --timeout 1min")).output().1).ok())
}

/// Returns the money and the number of payments, and has the accounts go on.
fn audit(node: &Node) -> (u64, u64) {
    let all = |words| (0..8).map(|n| insist(node, &format!("a{n} {words}"))).collect::<Vec<_>>();
    all("freeze true");
    let balances = all("balance");
    all("freeze false");
    let sum = |index: usize| balances.iter().map(|balance| balance[index].as_u64().unwrap()).sum();
    (sum(0), sum(1))
}

#[test]
fn fifty_kills_amid_payments_and_checkpoints_lose_no_money() {
    let (mut node, mut payments) = (bank("checkpoint = 'state'\ncheckpoint_every = '3ms'").run(""), 0);
    audit(&node);
    for _ in 0..50 {
        node.ok("checkpoint state");
        node = crash_and_run(node, "");
        let (money, more) = audit(&node);
        assert!(money == 8000 && more >= payments, "{money} after {more} payments");
        payments = more;
    }
    assert!(payments > 1000);
}

fn busy_node() -> Node {
    let more = "grants.listen = ['127.0.0.1:*']\n[[actor]]\nname = 'phoenix'\nmodule = 'probe'\nrestart = 'always'";
    let node = probes_with("gate a b parent", more);
    node.call("a note before");
    node.call("parent spawn_child counter child null false");
    node.call("child add 41");
    node.ok("send b wait_alone gate");
    node.await_call("gate deferred", json!(1));
    node.ok("send b note queued");
    node.call("a tick_for_ever");
    node.ok("send a sleeps [3600000]");
    node
}

fn check_busy_node(node: &Node) {
    assert_eq!((node.call("a notes"), node.call("child add 1")), (json!(["before"]), json!(42)));
    let ticks = node.call("a ticks");
    wait_until("the task to go on", || node.call("a ticks") != ticks);
    assert!(node.stat("timers") >= 1 && node.actor("b")["mailbox"] == 1);
    node.call("gate release 7");
    assert_eq!(node.call("b notes"), json!(["queued"]));
    node.ok("kill phoenix");
    assert_eq!(node.call("phoenix notes"), json!([]));
    assert_has(node.error("call parent spawn_child other x null false"), "not granted");
    let child = node.actor("child")["address"].as_str().unwrap().to_string();
    node.ok("kill parent");
    node.await_stat("actors", 4);
    assert_ne!(node.ok("spawn counter")[..6], child[..6]);
}

#[test]
fn a_restored_node_goes_on_without_the_files_of_the_first() {
    let (node, other) = (busy_node(), place());
    node.ok(&format!("checkpoint {}", other.path("state").display()));
    let other = other.run("--restore state");
    assert_eq!(other.actor("child")["address"], node.actor("child")["address"]);
    assert!(other.stat("memory_bytes").abs_diff(node.stat("memory_bytes")) < 4096);
    drop(node);
    check_busy_node(&other);
}

/// The fixture has puppets. `a` is supervised, has a supervised child and a timer, and watches and calls `b`,
/// which holds its mail. The numbers are those of the imports in the fixture's puppet.
#[test]
fn a_checkpoint_of_version_1_opens() {
    let (cancel_timer, log) = (20, 38);
    let node = place().run("--restore @/tests/fixtures/checkpoint-1");
    assert_eq!([node.stat("actors"), node.stat("timers"), node.stat("sockets")], [3, 1, 0]);
    assert_eq!(node.actor("b")["mailbox"], 2);
    node.ok("kill b");
    node.await_actor("a", "messages", json!(2));
    assert_eq!(wat::call(&node, "a", &[cancel_timer, 1 << 24]), [0]);
    wat::call(&node, "a", &[log, 3, 1104, 8]);
    node.await_log("[a] in memor");
    node.ok("kill a");
    node.await_stat("actors", 1);
    assert_eq!(wat::call(&node, "a", &[cancel_timer, 1 << 24]), [14]);
}

#[test]
fn the_clock_goes_on_and_deadlines_still_come() {
    let node = probes("gate a b");
    wat::spawn_puppet(&node, "clock");
    let now = |node: &Node| wat::pull(node, "clock", "system.monotonic-time", &[]);
    let before = wait_for("the node to age", || Some(now(&node)).filter(|&now| now > 3_000_000_000));
    let _holder = hold(&node, "b");
    node.ok("send a call_alone null b 2000");
    node.ok("send a note afterwards");
    node.ok("checkpoint state");
    let node = crash_and_run(node, "--restore state");
    assert!(now(&node) > before);
    assert_eq!((node.call("a notes"), &node.actor("b")["mailbox"]), (json!(["afterwards"]), &json!(1)));
}

#[test]
fn udp_ports_are_bound_again_and_one_that_the_system_chose_may_be_lost() {
    let node = probes_with("a", "grants.listen = ['127.0.0.1:0']");
    let address = text(&node, "a udp_echo 127.0.0.1:0");
    node.ok("checkpoint state");
    place().run(&format!("--restore {}", node.path("state").display())).await_stat("sockets", 0);
    let (_node, peer) = (crash_and_run(node, "--restore state"), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    peer.set_read_timeout(Some(PATIENCE)).and_then(|()| peer.send_to(b"ping", address)).unwrap();
    assert_eq!(peer.recv(&mut [0; 8]).unwrap(), 4);
}

#[test]
fn neither_a_failed_node_nor_a_look_at_a_backup_replaces_the_checkpoint() {
    let actor = "[[actor]]\nname = 'a'\nmodule = 'probe'\nsupervisor = 's'\nlimits.time = '300ms'";
    let more = format!(
        "[node]\ncheckpoint = 'state'\ncheckpoint_every = '20ms'\n[supervisor.s]\ncritical = true\nrestarts = 0\n{actor}"
    );
    let mut node = probes_with("", &more);
    node.ok("checkpoint backup");
    node.call("a note precious");
    node.ok("checkpoint state");
    node.ok("send a spin");
    assert!(!node.await_end().success());
    let mut node = node.run("--restore backup");
    node.ok("stop");
    node.await_end();
    let state = fs::read(node.path("state")).unwrap();
    assert!(state.windows(8).any(|bytes| bytes == b"precious"));
}

#[test]
fn listeners_are_bound_again_and_connections_are_closed() {
    let node = place().with("LISTEN", "127.0.0.1:0").run("@/actors/echo");
    let address = node.listening_at();
    let mut peer = Peer::to(&address);
    assert_eq!(peer.send("one\n").line(), "one");
    node.ok("checkpoint state");
    let node = crash_and_run(node, "--restore state");
    node.await_stat("actors", 1);
    assert_eq!(Peer::to(&address).send("two\n").line(), "two");
    let node = crash_and_run(node.with("LISTEN", &address), "@/actors/echo");
    node.ok("checkpoint state");
    assert_has(node.error("run --restore state --control other"), &format!("for echo: cannot listen on {address}"));
}

#[test]
fn the_manifest_can_ask_for_one_at_the_stop() {
    let mut node = probes_with("a", "[node]\ncheckpoint = 'state'");
    node.call("a note kept");
    node.ok("stop");
    assert!(node.await_end().success() && !node.log().contains("stopped with"));
    let node = node.run("");
    assert_eq!(node.call("a notes"), json!(["kept"]));
    assert_has(node.error("checkpoint waspnest.toml"), "not a checkpoint");
    fs::create_dir(node.path("state.partial")).unwrap();
    assert_has(node.error("stop"), "not cleanly: cannot write");
}

#[test]
fn an_actor_that_cannot_be_saved_fails_the_command_by_name_and_the_node_goes_on() {
    let node = probes("a spinner");
    node.ok("checkpoint state");
    let last = fs::read(node.path("state")).unwrap();
    node.ok("send spinner spin");
    node.await_actor("spinner", "state", json!("running-long"));
    assert_has(node.error("checkpoint state --timeout 50ms"), "spinner is still in a callback after 50ms");
    node.ok("kill spinner");
    // The folder stands in for a disk that takes nothing more.
    fs::create_dir(node.path("state.partial")).unwrap();
    assert_has(node.error("checkpoint state"), "cannot write");
    wat::spawn(&node, "odd", "(table 0 funcref)", "(drop (table.grow (ref.null func) (i32.const 1)))");
    assert_has(node.error("checkpoint state"), "odd cannot be saved");
    assert!(node.call("a notes") == json!([]) && fs::read(node.path("state")).unwrap() == last);
}

#[test]
fn a_damaged_or_newer_file_is_refused_and_kept() {
    let mut node = probes_with("a", "[node]\ncheckpoint = 'state'");
    node.ok("stop");
    node.await_end();
    let good = fs::read(node.path("state")).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] + 1], &good[at + 1..]].concat();
    for (bytes, cause) in [
        (vec![], "not a checkpoint"),
        (good[..22].into(), "cut short"),
        (good[..good.len() / 2].into(), "checksum"),
        (changed(30), "checksum"),
        (changed(20), "use a newer one"),
    ] {
        node.write("state", &bytes);
        ["run", "run --restore state"].iter().for_each(|run| assert_has(node.error(run), cause));
        assert!(fs::read(node.path("state")).unwrap() == bytes);
    }
    assert_has(node.error("run --restore absent"), "cannot restore absent");
}
