//! A tenant's releases, its suspension and its removal, and what a restart brings back.

use super::*;

const CHECKPOINT: &str = "[node]\ncheckpoint = 'state'\n";

fn tally(code: &str) -> String {
    format!("{PATIENT}[module.tally]\nfile = '{code}.wasm'\n[[actor]]\nname = 'tally'\n")
}

#[test]
fn a_tenant_has_releases_of_its_own_which_outlast_a_restart() {
    let node = start("");
    ["a", "b"].iter().for_each(|tenant| _ = deploy(&node, tenant, &tally("tally")));
    call(&node, "a", "tally number 0");
    assert_has(deploy(&node, "a", &tally("tally_next")), "1 upgraded\nrelease 2 is running");
    let versions = |node: &Node| ["a", "b"].map(|tenant| call(node, tenant, "tally version"));
    assert_eq!((versions(&node), call(&node, "a", "tally count")), ([json!(2), json!(1)], json!(1)));
    assert_has(node.ok("deploy"), "nothing differs\nno actor upgraded");
    let node = restart(node, "KILL");
    assert_eq!(versions(&node), [2, 1]);
    node.ok("rollback --tenant a");
    node.ok(&format!("upgrade tally {} --all --tenant b", guest("tally_next")));
    assert_eq!(versions(&restart(node, "TERM")), [1, 2]);
}

#[test]
fn a_suspended_tenant_gets_no_turns_and_keeps_its_state_through_a_checkpoint() {
    let node = start(CHECKPOINT);
    ["a", "b"].iter().for_each(|tenant| _ = deploy(&node, tenant, &probes_of("p q", DURABLE)));
    for words in ["p note kept", "p tick_for_ever", "q tick_for_ever", "vault/v remind r 1 1"] {
        call(&node, "a", words);
    }
    node.ok("tenant suspend a");
    for command in ["call p notes", "send p notes", "spawn probe", "deploy a", "call account/x add 1"] {
        assert_has(node.error(&format!("{command} --tenant a")), "the tenant a is suspended");
    }
    node.ok("kill q --tenant a");
    let count = |node: &Node| usage(node, "a")["messages"].clone();
    let before = count(&node);
    call(&node, "b", "p sleeps [100]");
    assert_eq!((count(&node), &usage(&node, "a")["state"]), (before, &json!("suspended")));
    node.ok("stop");

    let node = restart(node, "0");
    call(&node, "b", "p sleeps [100]");
    assert_has(refusal(&node, "a", "p notes"), "suspended");
    assert_eq!(count(&node), 0);
    node.ok("tenant resume a");
    assert_eq!(call(&node, "a", "p notes"), json!(["kept"]));
    assert_has(refusal(&node, "a", "q notes"), "no such actor");
    let ticks = call(&node, "a", "p ticks").as_u64();
    wait_until("the task to go on", || call(&node, "a", "p ticks").as_u64() > ticks);
}

#[test]
fn a_removal_ends_every_actor_and_frees_all_that_the_tenant_held() {
    let node = start(CHECKPOINT);
    let more = "[[actor]]\nname = 'phoenix'\nmodule = 'probe'\nrestart = 'always'\nargs = [{ stop_spins = true }]\n";
    deploy(&node, "a", &probes_of("p q", &format!("{DURABLE}{more}")));
    for words in ["p spawn_child probe free null true", "p hoard_timers 5", "account/x add 1"] {
        call(&node, "a", words);
    }
    // The other tenant's copy of the code is its own.
    deploy(&node, "b", &probes_of("", ""));
    assert!(usage(&node, "b")["memory_bytes"].as_u64() > Some(100_000));
    refusal(&node, "a", "free panic oops");
    node.ok("send --tenant a q spin");
    node.ok("checkpoint state");
    node.ok("tenant suspend a");
    node.ok("tenant remove a");
    assert_eq!((node.stat("actors"), node.stat("timers")), (2, 0));
    wait_until("its memory to be free", || usage(&node, "a")["memory_bytes"] == 0);
    assert_has(node.error("rollback --tenant a"), "no earlier release");
    assert!(!node.ok("crashes --tenant a").contains("oops"));
    // The checkpoint still has the actors.
    let node = restart(node, "KILL");
    assert_has(refusal(&node, "a", "p notes"), "no such actor");
    assert_eq!(node.stat("actors"), 2);
}

#[test]
fn the_data_of_a_tenant_that_does_not_run_is_measured_and_backed_up() {
    let node = start("");
    deploy(&node, "a", DURABLE);
    call(&node, "a", "account/x add 3");
    node.ok("tenant suspend a");
    let node = restart(node, "TERM");
    wait_until("the store to be measured", || usage(&node, "a")["stored_rows"] == 1);
    assert_eq!(node.ok("store keys account --tenant a"), "x");
    node.ok("store backup copy.db");
    node.ok("tenant resume a");
    assert_eq!(call(&node, "a", "account/x add 1"), 4);
}

#[test]
fn no_slip_removes_every_tenant() {
    let node = start("");
    node.write("empty.toml", "");
    node.ok("pack @/actors/counter --output upload.wasp");
    for path in ["empty.toml", "upload.wasp", guest("counter")] {
        assert_has(node.error(&format!("deploy {path}")), "would remove every tenant");
    }
    node.write("empty.toml", "[tenant]");
    assert_has(node.ok("deploy empty.toml"), "- tenant b");
}

#[test]
fn a_tenant_without_a_table_does_not_run_and_loses_nothing_stored() {
    let node = start("");
    deploy(&node, "a", &probes_of("p", DURABLE));
    call(&node, "a", "account/x add 3");
    assert_has(change_terms(&node, "[tenant.a]", "[tenant.other]"), "- tenant a, and all its actors");
    node.await_stat("actors", 2);
    assert_has(refusal(&node, "a", "p notes"), "no [tenant.a]");
    change_terms(&node, "[tenant.other]", "[tenant.a]");
    assert_eq!((call(&node, "a", "p notes"), call(&node, "a", "account/x balance")), (json!([]), json!(3)));

    change_terms(&node, "[tenant.a]", "[tenant.other]");
    let node = restart(node, "TERM");
    node.ok("tenant remove a --data");
    assert_has(node.error("tenant remove unheard-of"), "no tenant unheard-of");
    change_terms(&node, "[tenant.other]", "[tenant.a]");
    assert_has(refusal(&node, "a", "p notes"), "no such actor");
    deploy(&node, "a", DURABLE);
    assert_eq!(call(&node, "a", "account/x balance"), 0);
}

#[test]
fn a_checkpoint_gives_each_tenant_back_its_own_with_or_without_a_path() {
    let mut node = prepare_with("token = '${A_TOKEN}'").with("A_TOKEN", "never-stored").run("");
    for tenant in ["a", "b"] {
        deploy(&node, tenant, &probes_of("p q", ""));
        for words in ["p subscribe news", "p spawn_child probe child null false", &format!("child note {tenant}")] {
            call(&node, tenant, words);
        }
    }
    node.ok("checkpoint saved");
    assert!(!String::from_utf8_lossy(&std::fs::read(node.path("saved")).unwrap()).contains("never-stored"));
    for words in ["--restore saved", ". --restore saved"] {
        node.ok("stop");
        node.await_end();
        node = node.run(words);
        call(&node, "a", "q publish news more");
        assert_eq!(["a", "b"].map(|tenant| call(&node, tenant, "p notes")), [json!(["more"]), json!([])]);
        assert_eq!(["a", "b"].map(|tenant| call(&node, tenant, "child notes")[0].take()), ["a", "b"]);
        assert_has(refusal(&node, "a", &format!("p greet {}", address(&node, "b", "q"))), "no such actor");
    }
}

#[test]
fn a_checkpoint_and_a_folder_of_releases_with_tenants_open() {
    let fixture = root().join("tests/fixtures/tenants-1");
    let node = place();
    output(std::process::Command::new("cp").arg("-r").arg(fixture.join(".")).arg(node.path("")));
    let node = node.run("");
    assert_eq!(node.feed("call --tenant a named --raw", b"seen").bytes(), b"seen");
    assert_has(node.error("call --tenant b mirror --raw"), "suspended");
    node.ok("tenant resume b");
    assert_eq!(node.feed("call --tenant b mirror --raw", b"too").bytes(), b"too");
    assert_eq!(node.begin("releases --json --tenant a").json()[0]["number"], 1);
}
