//! What a restart runs, of an actor or of its node.

use super::*;

const CHECKPOINT: &str = "[node]\ncheckpoint = 'state'\n";

#[test]
fn new_code_needs_no_living_actor_and_a_supervised_one_restarts_with_it() {
    let node = start(&[&tally(1), &module("probe", "probe"), &actor("p", "probe"), "restart = 'always'"]);
    node.ok(&format!("upgrade tally {} --all", guest("tally_next")));
    node.ok("spawn tally --name a");
    assert_eq!(node.call("a version"), 2);
    assert_has(
        node.error(&format!("upgrade probe {} --all", guest("counter"))),
        "0 upgraded and 1 not, which get the new code",
    );
    node.ok("kill p");
    assert_eq!(node.call("p total"), 0);
}

#[test]
fn a_node_that_keeps_state_comes_back_with_its_last_release_until_its_path_changes() {
    let (with, accounts) =
        (|version| tally(version) + &actor("a", "tally"), module("account", "accounts") + "durable = true\n");
    for keeps in ["[node]\nreleases = 'kept'\n", CHECKPOINT, &accounts] {
        let node = start(&[keeps, &with(1)]);
        deploy(&node, &[keeps, &with(2)]);
        let node = restart(node, "KILL", "");
        assert_eq!((node.call("a version"), release(&node)), (json!(2), 2));
        node.write("waspnest.toml", manifest(&[keeps, &with(1), "limits.mailbox = 9"]));
        let node = restart(node, "KILL", "");
        node.await_log("its manifest replaces the one that release 2 has deployed");
        assert_eq!(node.call("a version"), 2);
        node.ok("rollback 1");
        node.ok(&format!("upgrade a {} --all", guest("tally_next")));
        node.write("waspnest.toml", manifest(&[keeps, &with(1), &actor("b", "tally")]));
        let node = restart(node, "KILL", "");
        assert_eq!(["a version", "b version"].map(|call| node.call(call)), [2, 2]);
        node.write("waspnest.toml", manifest(&[keeps, &twin(&node, "tally", "tally.wasm"), &actor("a", "tally")]));
        assert_eq!(restart(node, "KILL", "").call("a version"), 1);
    }
    let node = start(&[&with(1)]);
    assert_has(begin_deploy(&node, "", &[&with(2)]).output().2, "a restart runs its PATH again");
    node.ok("checkpoint state");
    assert_eq!(restart(node, "KILL", "--restore state .").call("a version"), 2);
}

#[test]
fn a_rollback_outlasts_a_restart_although_path_has_the_newer_code() {
    let with = |version| manifest(&[CHECKPOINT, &tally(version), &actor("a", "tally")]);
    let node = start(&[CHECKPOINT, &tally(1), &actor("a", "tally")]);
    node.write("waspnest.toml", with(2));
    node.ok("deploy --timeout 1min");
    node.ok("rollback --timeout 1min");
    let node = restart(node, "TERM", "");
    assert_eq!(node.call("a version"), 1);
    node.ok("deploy --timeout 1min");
    node.write("waspnest.toml", with(1));
    assert_eq!(restart(node, "TERM", "").call("a version"), 1);
}

#[test]
fn a_restart_from_a_checkpoint_applies_what_has_changed_in_the_manifest() {
    let same = [
        CHECKPOINT,
        &module("counter", "counter"),
        &actor("a", "tally"),
        &actor("p", "probe"),
        &actor("pool", "probe"),
        "args = [{ line = ['${PASSWORD}'] }]\n",
    ]
    .concat();
    let probe = module("probe", "probe") + "grants.spawn = ['probe']\n";
    let node = prepare(&[&same, &tally(1), &probe, "grants.variables = ['PASSWORD']\n", &actor("gone", "counter")]);
    let node = node.with("PASSWORD", "first").run("");
    ["a number 0", "p note kept", "p variable PASSWORD", "first notes"].iter().for_each(|call| _ = node.call(call));
    node.write("waspnest.toml", manifest(&[&same, &tally(2), &probe, &actor("new", "counter")]));
    let node = restart(node.with("PASSWORD", "second"), "TERM", "");
    assert_eq!(
        ["a version", "a count", "p notes", "new total"].map(|call| node.call(call)),
        [json!(2), json!(1), json!(["kept"]), json!(0)]
    );
    assert_has(node.error("call p variable PASSWORD"), "not granted");
    assert!(node.actor("gone").is_null() && node.actor("first").is_null() && node.call("second notes") == json!([]));
    for line in [
        "~ module tally: code",
        "~ module probe: grants.variables",
        "+ actor new",
        "- actor gone",
        "1 upgraded, 1 restarted",
    ] {
        node.await_log(line);
    }
}

#[test]
fn an_actor_that_cannot_take_the_manifests_code_keeps_its_state_and_loses_a_revoked_grant() {
    let rest = [&actor("p", "probe"), "restart = 'always'\n", CHECKPOINT].concat();
    let node = start(&[&module("probe", "probe"), "grants.variables = ['PATH']\n", &rest]);
    node.call("p note kept");
    let old = node.actor("p")["module_hash"].clone();
    node.write("waspnest.toml", manifest(&[&twin(&node, "probe", "probe"), &rest]));
    let node = restart(restart(node, "TERM", ""), "TERM", "");
    node.await_log("cannot upgrade p");
    assert_eq!(node.call("p notes"), json!(["kept"]));
    assert_has(node.error("call p variable PATH"), "not granted");
    node.ok("kill p");
    assert!(node.call("p notes") == json!([]) && node.actor("p")["module_hash"] != old);
}

#[test]
fn code_that_one_actor_was_upgraded_to_outlasts_restarts_and_ends_with_a_deploy() {
    let parts = [CHECKPOINT, &tally(1), &actor("a", "tally"), "restart = 'always'\n", &actor("b", "tally")];
    let node = start(&parts);
    node.ok(&format!("upgrade a {}", guest("tally_next")));
    let node = restart(node, "TERM", "");
    node.ok("kill a");
    assert_eq!(["a version", "b version"].map(|call| node.call(call)), [2, 1]);
    assert_has(deploy(&node, &parts), "1 upgraded");
    assert_eq!(node.call("a version"), 1);
}

#[test]
fn a_checkpoint_of_version_3_gives_back_the_rules_of_its_application() {
    let node = place().run("--restore @/tests/fixtures/checkpoint-3-rules/checkpoint");
    let report = node.ok("deploy @/tests/fixtures/checkpoint-3-rules");
    assert_has(report, "nothing differs\nno actor upgraded, started or stopped");
    node.ok("kill mirror");
    assert_has(node.feed("call mirror --raw", &[0; 101]).error(), "`message_size`");
    assert_eq!((node.feed("call mirror --raw", b"seen").bytes(), node.stat("actors")), (b"seen".into(), 2));
}
