//! No tenant keeps the processor, a checkpoint, a deploy or a stop from the others. `make bench` has the times.

use super::*;
use crate::wat;

/// Each of these actors computes for a millisecond at a time, without end. One round of them takes over a second.
const CROWD: &str = "busy start 3000 1000 0 --timeout 10min";

fn cpu(node: &Node) -> [f64; 2] {
    let all = node.begin("tenant list --json").json();
    ["a", "b"].map(|tenant| all[tenant]["cpu_seconds"].as_f64().unwrap())
}

#[test]
fn the_processor_is_shared_by_tenant_however_many_actors_each_has() {
    let node = start("share = 3");
    ["a", "b"].iter().for_each(|tenant| _ = deploy(&node, tenant, &format!("{PATIENT}{BUSY}")));
    call(&node, "a", "busy start 10 1000 0");
    call(&node, "b", "busy start 300 10000 0 --timeout 10min");
    let before = cpu(&node);
    let after =
        wait_for("both to have run", || Some(cpu(&node)).filter(|now| now[0] + now[1] > before[0] + before[1] + 6.0));
    let ratio = (after[0] - before[0]) / (after[1] - before[1]);
    assert!((2.7..3.3).contains(&ratio), "{ratio}");
}

/// Runs `act`, and returns how many turns the crowd has had meanwhile for each of its actors.
fn rounds_during(node: &Node, act: impl FnOnce()) -> f64 {
    let before = node.stat("messages");
    act();
    (node.stat("messages") - before) as f64 / 3000.0
}

#[test]
fn a_quiet_tenant_waits_behind_no_crowd() {
    let node = start("");
    deploy(&node, "a", &format!("{PATIENT}{BUSY}"));
    deploy(&node, "b", &probes_of("p q", ""));
    call(&node, "a", CROWD);
    // In a queue with the crowd, these would take 200 rounds.
    assert!(rounds_during(&node, || _ = call(&node, "b", "p deadlines q 100")) < 10.0);
}

#[test]
fn the_operators_kill_and_stop_wait_behind_no_guest() {
    for (tables, flag) in [(String::new(), ""), (table("a"), "--tenant a")] {
        let own = BUSY.replace("busy.wasm", guest("busy"));
        let mut node = probes_with("p", &format!("{own}{tables}[node]\nstop_timeout = '1min'"));
        if !flag.is_empty() {
            deploy(&node, "a", &format!("{PATIENT}{BUSY}"));
        }
        node.call(&format!("{flag} {}", CROWD.replace("1000 0", "3000 0")));
        let crowd = node.begin(&format!("ps --json {flag} --module busy")).json();
        let kill = |index: usize| _ = node.ok(&format!("kill {} {flag}", crowd[index]["address"].as_str().unwrap()));
        // Each would wait for half a round on average.
        assert!(rounds_during(&node, || (1..30).map(|index| index * 97).for_each(kill)) < 5.0);
        node.ok("stop");
        assert!(node.await_end().success());
        assert_has(node.log(), "[p] stopped with");
    }
}

#[test]
fn a_checkpoint_is_taken_beside_a_tenant_that_spins_or_cannot_be_saved() {
    let node = start("budgets.threads = 2\n[node]\ncheckpoint = 'state'");
    std::fs::create_dir(node.path("a")).unwrap();
    let setter = "(table 1 funcref) (func (table.set (i32.const 0) (ref.null func)))";
    node.write("a/setter.wat", wat::module(setter, &wat::reply(0, 0)));
    let supervised = |name| format!("[[actor]]\nname = '{name}'\nmodule = '{name}'\nrestart = 'on-failure'\n");
    let more = format!("[module.setter]\nfile = 'setter.wat'\n{}{}", supervised("setter"), supervised("probe"));
    assert_has(begin_deploy(&node, "a", &probes_of("calm x y z", &more)).output().2, "module setter cannot hibernate");
    deploy(&node, "b", &probes_of("p", ""));
    call(&node, "a", "calm keep_watch probe");
    call(&node, "b", "p note kept");
    node.ok("send --tenant a probe spin");
    wait_until("the spinner", || actor(&node, "a", "probe")["state"] == "running-long");
    ["x", "y", "z"].iter().for_each(|name| _ = node.feed(&format!("send --tenant a {name} spin"), &[]).text());
    let spinner = address(&node, "a", "probe");
    node.ok("checkpoint state --timeout 10min");
    assert_eq!(address(&node, "a", "probe"), spinner);
    node.await_log("actors as killed");

    node.ok("stop");
    let node = restart(node, "0");
    assert_eq!(call(&node, "b", "p notes"), json!(["kept"]));
    ["x", "y", "z"].iter().for_each(|name| _ = node.begin(&format!("kill {name} --tenant a")).output());
    wait_until("the notice", || call(&node, "a", "calm notes").to_string().contains("in the middle of a callback"));
    assert_eq!(call(&node, "a", "probe notes"), json!([]));
    wait_until("the successor", || node.begin("call --tenant a setter --raw").output().0 == Some(0));
}

#[test]
fn a_tenants_deploy_that_hangs_holds_up_no_checkpoint_no_other_deploy_and_no_stop() {
    let node = start("[node]\ncheckpoint = 'state'");
    let hanging = "[[actor]]\nname = 'hangs'\nmodule = 'probe'\nargs = [{ init_at = 'gate' }]\n";
    let stuck = begin_deploy(&node, "a", &(probes_of("gate", "") + hanging));
    wait_until("the deploy to hang", || node.begin("call --tenant a gate deferred").output().1 == b"1\n");
    node.ok("checkpoint other");
    deploy(&node, "b", &probes_of("p", ""));
    change_terms(&node, "[tenant.b]", "[tenant.b]\nshare = 2");
    node.ok("stop");
    stuck.output();
    // That deploy was never written down, so the restore takes it back.
    let node = restart(node, "0");
    assert_eq!(call(&node, "b", "p notes"), json!([]));
    wait_until("the tenant to be empty", || actors(&node, "a").is_empty());
}

#[test]
fn a_tenants_stop_callbacks_run_and_neither_fail_the_stop_nor_take_its_time() {
    let mut node = start("limits.stop_timeout = '10min'\n[node]\nstop_timeout = '30s'");
    let actor =
        |plan| format!("[[actor]]\nmodule = 'probe'\nargs = [{{ {plan} = true }}]\nlimits.stop_timeout = '10min'\n");
    deploy(&node, "a", &probes_of("p", &format!("{DURABLE}{}{}", actor("stop_spins"), actor("stop_panics"))));
    deploy(&node, "b", &probes_of("p", ""));
    node.ok("send --tenant a p spin");
    node.ok("send --tenant a vault/v hang");
    node.ok("send --tenant a vault/v note lost");
    node.ok("stop");
    assert!(node.await_end().success());
    for part in ["[:b:p] stopped with", "[p] stopped with", "[:a:node] the node's stop cuts off 1 `stop` callbacks"] {
        assert_has(node.log(), part);
    }
}

#[test]
fn code_that_spins_in_a_deploys_trial_meets_its_time_limit_on_an_idle_node() {
    let node = start("");
    let describe = r#"(func (export "describe-shapes") (result i32) (loop (br 0)) (i32.const 0))"#;
    std::fs::create_dir(node.path("a")).unwrap();
    for version in ["", "(func)"] {
        node.write("a/m.wat", wat::module(&[describe, version].concat(), ""));
        deploy(&node, "a", "limits.time = '50ms'\n[module.m]\nfile = 'm.wat'");
    }
    assert_eq!(node.begin("releases --json --tenant a").json()[0]["number"], 2);
}
