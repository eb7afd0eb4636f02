//! New code for actors that run.

use crate::peer::*;
use crate::setup::*;
use crate::wat;

fn tallies(more: &str) -> Node {
    let (first, next) = (guest("tally.wasm"), guest("tally_next"));
    let modules = format!(
        "[module.v1]\nfile = '{first}'\ngrants.listen = ['127.0.0.1:0']\n[module.v2]\nfile = '{next}'\n\
         [[actor]]\nname = 'a'\nmodule = 'v1'\nrestart = 'always'\n{more}"
    );
    probes_with("", &modules)
}

#[test]
fn twenty_good_and_bad_upgrades_lose_and_double_nothing() {
    let node = tallies("");
    node.ok("spawn v1 --name driver");
    node.write("broken.wasm", b"\0asm");
    node.write("trap.wat", wat::module(r#"(func (export "restore") (param i32 i32) (drop (call $actors.kill (i32.const 0) (call $actors.me) (i32.const 0))) unreachable)"#, ""));
    let (address, mut peer) = (node.actor("a")["address"].clone(), Peer::to(&text(&node, "a listen")));
    let (driving, mut version) = (node.begin("call driver drive a"), 1);
    for round in 0..20 {
        // The old code has read the start of the second line, and not used it.
        assert_eq!(peer.send(format!("whole {round}\nsplit ")).line(), format!("{version} whole {round}"));
        match round % 5 {
            1 => assert_has(node.error("upgrade a broken.wasm"), "cannot load"),
            3 if round < 10 => assert_has(node.error("upgrade a trap.wat"), "the new code trapped"),
            3 => {
                node.call("a refuse true");
                assert_has(node.error("upgrade a v2"), "cannot upgrade a: the new code failed: as told");
                node.call("a refuse false");
            }
            _ => {
                version = 3 - version;
                node.ok(&format!("upgrade a v{version}"));
            }
        }
        assert_eq!(peer.send(format!("{round}\n")).line(), format!("{version} split {round}"));
    }
    node.call("driver refuse true");
    let count = driving.json();
    assert!(count.as_u64() > Some(0) && node.call("a count") == count && node.actor("a")["address"] == address);
    assert_eq!(node.stat("dead_letters"), 0);
}

#[test]
fn the_old_codes_timers_go_its_deferred_replies_fail_and_its_port_stays() {
    let node = tallies("");
    let (port, deferred) = (text(&node, "a listen"), node.begin("call a defer"));
    wait_until("the request to be put aside", || node.actor("a")["messages"].as_u64() >= Some(2));
    node.await_stat("timers", 1);
    let (old, charged) = (node.actor("a")["module_hash"].clone(), node.stat("memory_bytes"));
    node.ok("upgrade a v2");
    assert_has(deferred.error(), "upgraded before it answered");
    assert!(node.stat("timers") == 0 && node.actor("a")["module_hash"] != old);
    assert!(node.stat("memory_bytes").abs_diff(charged) < 10_000);
    assert_eq!(Peer::to(&port).send("new\n").line(), "2 new");
    node.ok("kill a");
    assert_eq!(node.call("a version"), 2);
}

#[test]
fn a_handler_that_does_not_end_in_time_fails_the_upgrade_and_mail_flows_again() {
    let node = tallies("");
    node.ok("send a slow_number 0 600000");
    node.await_stat("timers", 2);
    assert_has(node.error("upgrade a v2 --timeout 50ms"), "did not end within 50ms");
    assert_eq!(node.call("a version"), 1);
    let upgrade = node.begin("upgrade a v2 --timeout 10min");
    node.await_actor("a", "state", json!("upgrading"));
    assert_has(node.error("upgrade a v2"), "another upgrade is under way");
    node.ok("kill a");
    assert_has(upgrade.error(), "killed");
}

#[test]
fn what_cannot_cross_is_refused_with_the_cause() {
    let node = tallies("[[actor]]\nname = 'plain'\nmodule = 'probe'");
    node.write("bare.wat", wat::module("", ""));
    assert_has(node.error("upgrade plain v2"), "its code cannot be upgraded");
    assert_has(node.error("upgrade a bare.wat"), "the new code has no `impl Upgrade`");
    assert_has(node.error("upgrade a counter"), "cannot read the state");
    assert_has(node.error("upgrade a v3"), "no module v3");
    assert_has(node.error("upgrade b v2"), "no such actor");
    node.call("a hide_socket");
    assert_has(node.error("upgrade a v2"), "1 of its sockets are not in it");
    assert_eq!((node.call("a version"), node.stat("timers")), (json!(1), 1));
}

#[test]
fn all_of_a_module_are_upgraded_hibernated_or_not() {
    let node = place().run("@/actors/bench --hibernate-after 100ms");
    node.call("bench populate 1000");
    node.await_stat("hibernated", 1002);
    node.ok("spawn counter 7 --name first");
    // A section with a name of one letter changes the hash, and nothing else.
    node.write("next.wasm", [&std::fs::read(guest("counter")).unwrap()[..], &[0, 2, 1, b'x']].concat());
    let old = node.actor("first")["module_hash"].clone();
    assert_has(node.begin("upgrade first next.wasm --all").output().2, "1001 upgraded");
    node.ok("spawn counter");
    assert!(node.begin("ps --json").json().as_array().unwrap().iter().all(|actor| actor["module_hash"] != old));
    assert_eq!((node.call("bench verify"), node.call("first total")), (json!(1000), json!(7)));
}

#[test]
fn a_failure_in_resume_is_reported_and_spares_the_others() {
    let node = tallies("[[actor]]\nname = 'b'\nmodule = 'v1'");
    node.call("b doom");
    assert_has(node.error("upgrade b v2 --all"), "the new code's `resume` panicked: as told");
    assert_eq!(node.call("a version"), 1);
}

#[test]
fn sockets_that_the_new_code_does_not_take_are_closed() {
    let node = tallies("");
    let mut peer = Peer::to(&text(&node, "a listen"));
    assert_eq!(peer.send("x\n").line(), "1 x");
    node.call("a forget");
    node.ok("upgrade a v2");
    node.await_stat("sockets", 0);
}

#[test]
fn a_file_that_is_named_like_a_module_is_not_that_module() {
    let node = tallies("");
    node.write("v1.wasm", std::fs::read(guest("tally.wasm")).unwrap());
    node.ok("spawn v1.wasm --name stranger");
    node.ok("upgrade stranger v2 --all");
    node.ok("spawn v1 --name b");
    assert_eq!(["stranger", "a", "b"].map(|name| node.call(&format!("{name} version"))), [2, 1, 1]);
}

#[test]
fn files_with_the_same_stem_are_different_modules_also_after_a_restore() {
    let mut node = probes("");
    for folder in ["A", "B"] {
        std::fs::create_dir(node.path(folder)).unwrap();
        node.write(&format!("{folder}/plugin.wasm"), std::fs::read(guest("tally.wasm")).unwrap());
    }
    node.ok("spawn A/plugin.wasm --name a1");
    node.ok("spawn B/plugin.wasm --name b1");
    node.ok("checkpoint state");
    node.signal("KILL");
    node.await_end();
    let node = node.run("--restore state");
    node.ok("spawn B/plugin.wasm --name b2");
    node.ok("spawn B/../A/plugin.wasm --name a2");
    node.ok(&format!("upgrade a1 {} --all", guest("tally_next")));
    assert_eq!(["a1", "a2", "b1", "b2"].map(|name| node.call(&format!("{name} version"))), [2, 2, 1, 1]);
    assert_eq!(node.actor("a2")["module"], "plugin");
    assert_says(node.actor("b2")["module"].clone(), "/B/plugin.wasm");
}

#[test]
fn null_and_a_linked_list_cross_as_they_are() {
    let (node, json) = (tallies(""), r#"{"items":[],"owner":null}"#);
    node.begin_with("call a set_json", json!([json])).text();
    node.call("a set_list 300");
    node.call("a set_shape Point");
    node.ok("upgrade a v2");
    assert_eq!((node.call("a json"), node.call("a list"), node.call("a version")), (json!(json), json!(300), json!(2)));
}

#[test]
fn a_state_that_would_change_or_does_not_fit_fails_the_upgrade_and_the_old_code_goes_on() {
    let node = tallies("");
    let address = node.actor("a")["address"].clone();
    for (change, undo, cause) in [
        ("set_shape Circle", "set_shape Point", "would be read as another value"),
        ("set_list 100000", "set_list 0", "nested too deeply for the module's `stack`"),
        ("set_ballast 40000000", "set_ballast 0", "does not fit in the actor's `memory`"),
    ] {
        node.call(&format!("a {change}"));
        assert_has(node.error("upgrade a v2"), cause);
        node.call(&format!("a {undo}"));
    }
    // Each length either crosses or is refused, and none ends the actor.
    for len in (400..1400).step_by(100) {
        node.call(&format!("a set_list {len}"));
        let (status, _, error) = node.begin("upgrade a v1").output();
        assert!(status == Some(0) || error.contains("`stack`"), "{error}");
        assert_eq!(node.call("a list"), len);
    }
    assert_eq!(node.actor("a")["address"], address);
}
