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

/// Retries a command, since the CLI does not wait at a full mailbox.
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

/// The fixture has two actors of `tests/guests/tally` as that release compiled it. `a` is supervised and has counted to
/// three, and `b` has a port. `pa` and `pb` come from two files with the same stem, and have subscribed to `news`.
#[test]
fn a_checkpoint_of_version_2_opens_and_its_guests_can_be_upgraded() {
    check_fixture_with_tallies(2);
}

/// This fixture has the same actors as that of version 2.
#[test]
fn so_does_one_of_version_3() {
    check_fixture_with_tallies(3);
}

fn check_fixture_with_tallies(version: u32) {
    let node = place().run(&format!("--restore @/tests/fixtures/checkpoint-{version}"));
    node.ok("checkpoint again");
    let node = crash_and_run(node, "--restore again");
    assert_eq!([node.stat("actors"), node.stat("timers")], [4, 2]);
    assert_eq!(["pa", "pb"].map(|name| node.feed(&format!("call {name} --raw"), b"").text()), ["A", "B"]);
    assert_ne!(node.actor("pa")["module"], node.actor("pb")["module"]);
    node.ok(&format!("spawn {} --name p", guest("probe")));
    node.call("p publish news hello");
    node.await_actor("pb", "messages", json!(2));
    node.call("a number 3");
    node.ok(&format!("upgrade a {} --all", guest("tally_next")));
    assert_eq!([node.call("a count"), node.call("b version")], [4, 2]);
    node.ok("kill a");
    assert_eq!(node.call("a count"), 0);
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
    fs::remove_dir(node.path("state.partial")).unwrap();
    wat::spawn(&node, "odd", "(table 0 funcref)", "(drop (table.grow (ref.null func) (i32.const 1)))");
    assert_has(node.error("checkpoint state"), "odd cannot be saved");
    node.ok("kill odd");
    wat::spawn(&node, "holder", "(global (mut funcref) (ref.null func))", "");
    assert_has(node.error("checkpoint state"), "holder cannot be saved");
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

/// Starts an actor that fills this many MiB.
pub fn spawn_heavy(node: &Node, name: &str, mebibytes: usize) {
    let fill = format!("(memory.fill (i32.const 0) (i32.const 7) (i32.const {}))", mebibytes << 20);
    let definitions =
        format!(r#"(memory (export "memory") {}) (func (export "init") (param i32 i32 i32) {fill})"#, mebibytes * 16);
    wat::spawn(node, name, &definitions, &wat::reply((mebibytes << 20) as u32 - 8, 8));
}

#[test]
fn neither_a_checkpoint_nor_a_restore_holds_the_state_twice() {
    let node = probes_with("", "").with("WASPNEST_HIBERNATE_AFTER", "never");
    let (node, names) = (crash_and_run(node, ""), ["a", "b", "c", "d", "e", "f"]);
    names.iter().zip([60, 60, 30, 30, 10, 10]).for_each(|(name, size)| spawn_heavy(&node, name, size));
    let resident = node.status("VmRSS");
    node.ok("checkpoint state");
    assert!(node.status("VmHWM") < resident * 5 / 4, "{} of {resident} KiB", node.status("VmHWM"));
    let node = crash_and_run(node, "--restore state");
    assert_eq!(names.map(|name| wat::call(&node, name, &[])[0]), [0x0707_0707_0707_0707; 6]);
    assert!(node.status("VmHWM") < resident * 5 / 4, "{} of {resident} KiB", node.status("VmHWM"));
}

#[test]
fn a_published_body_is_saved_and_restored_once_for_all_its_subscribers() {
    let names: Vec<_> = (0..20).map(|n| format!("s{n}")).collect();
    let node = probes_with(&format!("gate {}", names.join(" ")), "limits.call_timeout = '10min'");
    for name in &names {
        assert_eq!(node.call(&format!("{name} subscribe t")), "ok");
        node.ok(&format!("send {name} wait_alone gate"));
    }
    node.await_actor("gate", "messages", json!(names.len()));
    let size = || {
        node.ok("checkpoint state");
        node.path("state").metadata().unwrap().len()
    };
    let before = size();
    for len in [500_000, 500_001] {
        assert_eq!(node.call(&format!("gate publish_long t {len}")), "ok");
    }
    assert!((1_000_000..2_500_000).contains(&(size() - before)));
    let node = crash_and_run(node, "--restore state");
    node.ok("send gate release 1");
    for name in &names {
        let notes = node.call(&format!("{name} notes"));
        let lengths: Vec<_> = notes.as_array().unwrap().iter().map(|note| note.as_str().unwrap().len()).collect();
        assert_eq!(lengths, [500_000, 500_001]);
    }
}

#[test]
fn every_send_that_succeeds_during_the_stop_is_there_after_the_restart() {
    let mut node = probes_with("", "[node]\ncheckpoint = 'state'\n[[actor]]\nname = 'counter'");
    ["a", "b", "c"].iter().for_each(|name| spawn_heavy(&node, name, 60));
    let stop = node.begin("stop");
    let sends = std::iter::repeat_with(|| node.begin("send counter add 1").output());
    let (mut accepted, mut refusals) = (0, String::new());
    for (status, _, error) in sends.take_while(|(.., error)| !error.contains("no node answers")) {
        accepted += u64::from(status == Some(0));
        refusals += &error;
    }
    stop.text();
    node.await_end();
    assert_has(refusals, "the node is stopping");
    assert_eq!(node.run("").call("counter total"), accepted);
}

#[test]
fn long_callbacks_that_overlap_without_end_fail_neither_a_checkpoint_nor_the_stop() {
    let mut node = probes_with("p0 p1 p2 p3 p4 p5", "[node]\ncheckpoint = 'state'");
    (0..6).for_each(|n| _ = node.call(&format!("p{n} pulse 1500 6000 {}", n * 1000)));
    wait_until("a long callback", || node.ok("ps").contains("running-long"));
    node.ok("checkpoint other");
    node.ok("stop");
    node.await_end();
    assert_eq!(node.run("").stat("actors"), 6);
}

#[test]
fn a_link_to_a_file_that_is_not_there_yet_is_written_through() {
    let node = prepare("a", "[node]\ncheckpoint = 'state'");
    std::os::unix::fs::symlink("volume/real", node.path("state")).unwrap();
    assert_has(node.error("run"), "cannot restore");
    fs::create_dir(node.path("volume")).unwrap();
    let mut node = node.run("");
    node.call("a note kept");
    node.ok("stop");
    node.await_end();
    assert!(node.path("state").is_symlink() && node.path("volume/real").is_file());
    assert_eq!(node.run("").call("a notes"), json!(["kept"]));
}

#[test]
fn a_field_from_a_later_release_is_refused_and_not_dropped() {
    use sha2::{Digest, Sha256};
    let node = probes("a");
    node.ok("checkpoint state");
    let mut bytes = fs::read(node.path("state")).unwrap();
    bytes.truncate(bytes.len() - 32);
    let field = bytes.windows(11).rposition(|name| name == b"memory_size").unwrap();
    bytes[field..][..11].copy_from_slice(b"from_future");
    bytes.extend(Sha256::digest(&bytes));
    node.write("state", bytes);
    assert_has(node.error("run --restore state --control other"), "use a newer one");
}
