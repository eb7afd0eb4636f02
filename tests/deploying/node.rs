//! Deploys to one node.

use super::*;
use crate::peer::Peer;

#[test]
fn a_deploy_adds_changes_and_removes_and_a_dry_run_only_says_so() {
    let node = start(&[]);
    let first = [&*tally(1), &module("counter", "counter"), &actor("a", "tally"), &actor("old", "counter")];
    assert_has(deploy(&node, &first), "+ module tally\n+ actor a\n+ actor old\n2 started\nrelease 2 is running");
    node.call("a number 0");
    let (address, mut peer) = (node.actor("a")["address"].clone(), Peer::to(&text(&node, "a listen")));
    assert_eq!(peer.send("x\n").line(), "1 x");

    let next =
        [&*tally(2), "limits.mailbox = 7\n", &module("probe", "probe"), &actor("a", "tally"), &actor("new", "probe")];
    let planned = begin_deploy(&node, "--dry-run", &next).text();
    for line in ["- module counter", "~ module tally: code ", "limits.mailbox unset -> 7", "+ actor new", "- actor old"]
    {
        assert_has(&planned, line);
    }
    assert_has(planned, "would have 1 upgraded, 1 started, 1 stopped");
    assert_eq!((node.call("a version"), node.call("old total"), release(&node)), (json!(1), json!(0), 2));

    assert_has(deploy(&node, &next), "1 upgraded, 1 started, 1 stopped");
    assert_eq!((peer.send("y\n").line(), node.call("a count")), ("2 y".into(), json!(1)));
    assert!(
        node.actor("a")["address"] == address && node.actor("old").is_null() && node.call("new notes") == json!([])
    );
    assert_has(node.error("spawn counter"), "no module counter");
    node.await_stat("modules", 2);
    assert_has(deploy(&node, &next), "nothing differs\nno actor upgraded, started or stopped\nrelease 3 is running");

    assert_has(node.ok("rollback"), "release 4 is running");
    assert_eq!(
        (peer.send("z\n").line(), node.call("a count"), node.call("old total")),
        ("1 z".into(), json!(1), json!(0))
    );
    assert_has(node.error("rollback 9"), "there is no release 9");
    node.ok("rollback 1");
    assert_eq!(node.stat("actors"), 0);
}

#[test]
fn limits_and_grants_change_for_living_actors_and_their_children() {
    let probe = |grants: &str, more: &str| {
        module("probe", "probe") + &format!("grants = {{ spawn = ['kid'], {grants} }}\n{more}")
    };
    let (kid, parent) = (module("kid", "probe") + "grants.variables = ['SECRET']\n", actor("parent", "probe"));
    let node = prepare(&[&probe("variables = ['SECRET']", ""), &kid, &parent]).with("SECRET", "s").run("");
    node.call("parent spawn_child kid child null false");
    assert_eq!(node.call("child variable SECRET"), "s");

    deploy(&node, &[&probe("", "limits = { message_size = 200, children = 2 }\n"), &kid, &parent]);
    for name in ["parent", "child"] {
        assert_has(node.error(&format!("call {name} variable SECRET")), "under [module.probe]");
        assert_has(node.error(&format!("call {name} note {}", "x".repeat(300))), "`message_size`");
    }
    assert_eq!(node.call("parent spawn_many kid 9")[0], 1);

    deploy(&node, &[&probe("", ""), &kid, &parent, "grants.variables = ['SECRET']\nlimits.family_memory = '1 MiB'"]);
    assert_eq!(node.call("child variable SECRET"), "s");
    node.call(&format!("child note {}", "x".repeat(300)));
    assert_says(node.call("parent spawn_many kid 99"), "`family_memory`");
}

#[test]
fn a_port_closes_once_its_grant_is_revoked_for_good() {
    let (granted, revoked) = (tally(1) + &actor("a", "tally"), module("tally", "tally.wasm") + &actor("a", "tally"));
    let node = start(&[&granted]);
    let port = text(&node, "a listen");
    refusal(&node, &[&revoked, &misfit()]);
    let mut peer = Peer::to(&port);
    assert_eq!(peer.send("x\n").line(), "1 x");
    deploy(&node, &[&revoked]);
    assert_eq!((peer.send("y\n").line(), node.stat("sockets")), ("1 y".into(), 1));
}

#[test]
fn a_port_that_was_opened_by_a_name_follows_the_grant_of_that_name() {
    let with =
        |listen: &str| module("probe", "probe") + &format!("grants.listen = [{listen}]\n") + &actor("p", "probe");
    let node = start(&[&with("'localhost:*', '127.0.0.1:*'")]);
    node.call("p udp_echo localhost:0");
    deploy(&node, &[&with("'localhost:*'")]);
    assert_eq!(node.stat("sockets"), 1);
    deploy(&node, &[&with("")]);
    assert_eq!(node.stat("sockets"), 0);
}

#[test]
fn a_deploy_of_the_code_that_an_actor_was_upgraded_to_ends_its_pin() {
    let with = |version| tally(version) + &actor("a", "tally");
    let node = start(&[&with(2)]);
    deploy(&node, &[&with(1)]);
    node.ok(&format!("upgrade a {}", guest("tally_next")));
    deploy(&node, &[&with(2)]);
    node.write("waspnest.toml", manifest(&[&with(1)]));
    node.signal("HUP");
    node.await_call("a version", json!(1));
}

#[test]
fn whatever_fails_the_last_release_goes_on_whole() {
    let actors =
        [actor("a", "tally"), actor("b", "tally"), module("counter", "counter"), actor("kept", "counter")].concat();
    let node = start(&[&tally(1), &actors]);
    ["a number 0", "b number 0", "kept add 3"].iter().for_each(|call| _ = node.call(call));
    let mut peer = Peer::to(&text(&node, "b listen"));
    let next = [tally(2), actor("a", "tally"), actor("b", "tally")].concat();
    let mut assert_whole = || {
        assert_eq!(
            ["a version", "b version", "a count", "b count", "kept total"].map(|call| node.call(call)),
            [1, 1, 1, 1, 3]
        );
        assert_eq!((peer.send("x\n").line(), release(&node), node.stat("actors")), ("1 x".into(), 1, 3));
        node.ok("spawn tally --name fresh");
        assert_eq!(node.call("fresh version"), 1);
        node.ok("kill fresh");
    };
    assert_whole();
    node.write("broken.wasm", b"\0asm");
    assert_has(refusal(&node, &[&next, "[module.broken]\nfile = 'broken.wasm'"]), "cannot load");
    assert_has(refusal(&node, &[&next, "args = ['${UNSET}']"]), "next.toml:13: the variable UNSET is not set");
    assert_has(refusal(&node, &[&next, &misfit()]), "cannot start misfit");
    assert_whole();
    node.call("a refuse true");
    assert_has(refusal(&node, &[&next]), "cannot upgrade a: the new code failed: as told");
    node.call("a refuse false");
    node.call("a doom_version 2");
    assert_has(refusal(&node, &[&next]), "cannot upgrade a: the new code's `resume` panicked");
    assert_whole();
    let sleeping = node.begin("call kept slow_total 600000 --timeout 10min");
    wait_until("the handler to begin", || node.actor("kept")["messages"].as_u64() > Some(4));
    let slow = [tally(2), actors.replace(&module("counter", "counter"), &twin(&node, "counter", "counter"))].concat();
    assert_has(begin_deploy(&node, "--timeout 300ms", &[&slow]).error(), "cannot upgrade kept: its handlers");
    assert_whole();
    node.ok("kill kept");
    sleeping.error();
    node.await_stat("modules", 2);
}

#[test]
fn a_failed_deploy_leaves_an_actor_the_code_that_it_was_upgraded_to() {
    let rest = actor("a", "tally") + "restart = 'always'\n";
    let node = start(&[&tally(1), &rest]);
    node.ok(&format!("upgrade a {}", guest("tally_next")));
    for version in [1, 2] {
        refusal(&node, &[&tally(version), &rest, &misfit()]);
        assert_eq!(node.call("a version"), 2);
        node.ok("kill a");
        assert_eq!(node.call("a version"), 2);
    }
}

#[test]
fn a_slip_that_would_stop_every_actor_is_refused() {
    let node = start(&[&tally(1), &actor("a", "tally")]);
    assert_has(node.error(&format!("deploy {}", guest("counter"))), "without the module tally");
    node.write("empty.toml", "\n");
    assert_has(node.error("deploy empty.toml"), "the manifest is empty");
    node.ok("spawn tally --name b");
    assert_has(
        begin_deploy(&node, "--dry-run", &[&tally(1), &actor("b", "tally")]).error(),
        "another actor has that name",
    );
}

#[test]
fn actors_that_cannot_be_upgraded_are_named_or_else_restarted_with_their_mail() {
    let rest = [actor("p", "probe"), module("gate", "probe"), actor("gate", "gate")].concat();
    let node = start(&[&module("probe", "probe"), &rest]);
    node.ok("spawn probe --name spawned");
    node.call("p note old");
    let next = twin(&node, "probe", "probe");
    assert_has(refusal(&node, &[&next, &rest]), "cannot upgrade p, spawned: both versions of the module probe need");
    assert_eq!(node.call("p notes"), json!(["old"]));

    let (old, holding) = (node.actor("p")["module_hash"].clone(), hold(&node, "p"));
    let deploying =
        begin_deploy(&node, "", &[&next, "restart_on_deploy = true\nlimits.stop_timeout = '1min'\n", &rest]);
    wait_until("the restarts to be ordered", || {
        node.actor("spawned")["module_hash"].as_str().is_some_and(|hash| hash != old)
    });
    node.ok("send p note waiting");
    node.call("gate release 1");
    assert_has(deploying.text(), "2 restarted");
    assert_eq!((holding.json(), node.call("p notes")), (json!(1), json!(["waiting"])));
    assert!(node.actor("p")["module_hash"] != old && node.stat("dead_letters") == 0);
}

#[test]
fn new_arguments_restart_an_actor_and_bad_ones_bring_the_old_back_without_tiring_its_supervisor() {
    let with = |args: &str| {
        [
            &module("counter", "counter"),
            "[supervisor.s]\nrestarts = 0\ncritical = true\n",
            &actor("c", "counter"),
            "supervisor = 's'\n",
            args,
        ]
        .concat()
    };
    let node = start(&[&with("args = [41]")]);
    let report = deploy(&node, &[&with("args = [76543]")]);
    assert!(
        report.contains("~ actor c: other args") && !report.contains("76543") && node.call("c total") == 76543,
        "{report}"
    );
    assert_has(refusal(&node, &[&with("args = ['bad']")]), "cannot restart c: it failed: wrong arguments");
    assert_eq!(node.call("c total"), 76543);
}

#[test]
fn supervisors_change_under_living_actors() {
    let (probe, a, b) =
        (module("probe", "probe") + "grants.spawn = ['probe']\n", actor("a", "probe"), actor("b", "probe"));
    let node = start(&[&probe, &a, "args = [{ line = ['child'] }]\n", &b]);
    node.call("b note kept");
    let grouped = |policy: &str| {
        [
            &probe,
            "[supervisor.s]\n",
            policy,
            &a,
            "args = [{ line = ['child'] }]\nsupervisor = 's'\n",
            &b,
            "supervisor = 's'",
        ]
        .concat()
    };
    assert_has(deploy(&node, &[&grouped("")]), "+ supervisor s");
    node.ok("kill a");
    assert_eq!(
        ["a", "child", "b"].map(|name| node.call(&format!("{name} notes"))),
        [json!([]), json!([]), json!(["kept"])]
    );
    assert_has(deploy(&node, &[&grouped("strategy = 'one-for-all'\n")]), "strategy one-for-one -> one-for-all");
    node.ok("kill a");
    assert_eq!(node.call("b notes"), json!([]));
    deploy(&node, &[&probe, &b]);
    node.ok("kill b");
    node.await_stat("actors", 0);
}

#[test]
fn modules_that_change_together_switch_together() {
    let both = |version| [tally(version), tally(version).replace("module.tally", "module.other")].concat();
    let node = start(&[&both(1)]);
    for pair in 0..20 {
        node.ok(&format!("spawn tally --name a{pair}"));
        node.ok(&format!("spawn other --name b{pair}"));
    }
    (0..20).for_each(|pair| _ = node.ok(&format!("send a{pair} rally a{pair} b{pair} 1")));
    assert_has(deploy(&node, &[&both(2)]), "40 upgraded");
    assert!(node.stat("actors") == 40 && node.stat("dead_letters") == 0, "{}", node.log());
}

#[test]
fn a_deploy_opens_the_store_and_tries_new_code_on_stored_states() {
    let accounts = |code| module("account", code) + "durable = true\n";
    let node = start(&[]);
    deploy(&node, &[&accounts("accounts")]);
    node.call("account/a add 5");
    node.call("account/debtor add -1");
    assert_has(
        refusal(&node, &[&accounts("account_next")]),
        "the new code cannot activate account/debtor: it failed: its state of version 1",
    );
    node.call("account/debtor add 1");
    assert_has(refusal(&node, &[&accounts("account_next"), &misfit()]), "cannot start misfit");
    node.call("account/a add_after 1 2");
    node.await_call("account/a balance", json!(7));
    let (_, _, warnings) = begin_deploy(&node, "", &[&accounts("account_next")]).output();
    assert_has(warnings, "warning: module account: ");
    assert_eq!(node.call("account/a cents"), 700);
    assert_has(node.error("rollback"), "its stored state has version 2");
    deploy(&node, &[]);
    assert_has(node.error("call account/a cents"), "no such actor");
}

#[test]
fn a_deploy_warns_beforehand_of_a_type_that_has_another_shape() {
    let node = start(&[&module("till", "shape_old")]);
    let (status, _, warnings) = begin_deploy(&node, "--dry-run", &[&module("till", "shape_new")]).output();
    assert!(status == Some(0) && warnings.contains("warning: module till: ") && warnings.contains("Pay"), "{warnings}");
}

#[test]
fn a_hangup_and_a_watch_deploy_what_has_changed_at_the_path_and_nothing_else() {
    let with = |version| tally(version) + &actor("a", "tally");
    let node = start(&[&with(1)]);
    deploy(&node, &[&with(2)]);
    node.signal("HUP");
    node.await_log("has not changed");
    node.write("waspnest.toml", "[module");
    node.signal("HUP");
    node.await_log("the old code goes on: ./waspnest.toml:1");
    assert_eq!(node.call("a version"), 2);
    node.write("waspnest.toml", manifest(&[&with(1), &actor("b", "tally")]));
    node.signal("HUP");
    node.await_log("release 3: 1 started");
    assert_eq!(["a version", "b version"].map(|call| node.call(call)), [2, 2]);

    let node = prepare(&[&with(1)]).run("--watch");
    node.write("new", manifest(&[&with(2)]));
    std::fs::rename(node.path("new"), node.path("waspnest.toml")).unwrap();
    node.await_call("a version", json!(2));
}
