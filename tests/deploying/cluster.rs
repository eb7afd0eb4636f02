//! Deploys to several nodes on a real NATS server, and their drains.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::peer::Peer;

const RUN: &str = "--workers 2 --http 127.0.0.1:0";

fn member(nats: &Server, lease: &str, parts: &[&str]) -> Node {
    prepare(&[&format!("[cluster]\nlease = '{lease}'\n"), &parts.concat()])
        .with("WASPNEST_NATS", format!("nats://{}", nats.address()))
}

fn await_members(nodes: &[&Node]) {
    let count =
        |node: &Node| serde_json::from_slice::<Vec<Value>>(&node.begin("nodes --json").output().1).map(|all| all.len());
    wait_until("the nodes to know each other", || nodes.iter().all(|node| count(node).ok() == Some(nodes.len())));
}

fn await_version(node: &Node, target: &str, version: u32) {
    let wanted = format!("{version}\n").into_bytes();
    wait_until(&format!("{target} to have version {version}"), || {
        node.begin(&format!("call {target} version")).output().1 == wanted
    });
}

fn tallies(version: u32) -> String {
    [tally(version), actor("local", "tally"), actor("@one", "tally")].concat()
}

/// Adds to accounts through whichever nodes are in service, as a load balancer would. Returns how often.
fn add_until(is_over: &AtomicBool, in_service: &RwLock<Vec<String>>, prefix: usize) -> usize {
    let mut count = 0;
    while !is_over.load(Relaxed) {
        let addresses = in_service.read().unwrap();
        let mut client = Client::connect(&addresses[count / 10 % addresses.len()], PATIENCE).unwrap();
        for key in 0..10 {
            let answer = client.post(&format!("/call/account/{prefix}-{key}/add"), &json!([1]), None).unwrap();
            assert_eq!(answer, (200, json!(count / 10 + 1)));
            count += 1;
        }
        drop(addresses);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    count
}

/// Ends the load also when the test fails.
struct Ends<'a>(&'a AtomicBool);

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn twenty_deploys_and_a_rolling_restart_fail_no_durable_call_and_lose_and_double_nothing() {
    let (nats, postgres, files) = (Server::nats(""), Server::postgres(""), place());
    let accounts = [module("account", "accounts"), twin(&files, "account", "accounts")];
    let app =
        |version: u32| [&accounts[version as usize - 1], "durable = true\nexpose = true\n", &tallies(version)].concat();
    let start = |child| {
        member(&nats, "30s", &[&app(1)]).with("WASPNEST_STORE", postgres.postgres_url()).with("CHILD", child).run(RUN)
    };
    let mut nodes = Vec::from(["a", "b", ":no name"].map(start));
    await_members(&nodes.iter().collect::<Vec<_>>());
    let mut peers: Vec<_> = nodes.iter().map(|node| Peer::to(&text(node, "local listen"))).collect();
    let (is_over, in_service) =
        (&AtomicBool::new(false), &RwLock::new(nodes.iter().map(Node::http_address).collect::<Vec<_>>()));
    let fails_on_the_third = [
        &module("probe", "probe"),
        "grants.spawn = ['probe']\n",
        &actor("p", "probe"),
        "args = [{ line = ['${CHILD}'] }]",
    ]
    .concat();

    std::thread::scope(|scope| {
        let load = [0, 1].map(|prefix| scope.spawn(move || add_until(is_over, in_service, prefix)));
        let (ends, mut version, mut numbers) = (Ends(is_over), 1, 0..);
        for round in 0..20 {
            let (node, next) = (&nodes[round % 3], app(3 - version));
            match round % 5 {
                1 => assert_has(refusal(node, &[&next, &misfit()]), "cannot start misfit"),
                3 if round < 10 => assert_has(refusal(node, &[&next, &fails_on_the_third]), "cannot start p"),
                3 => assert_has(
                    refusal(node, &[&next.replace(&accounts[2 - version as usize], &module("account", "counter"))]),
                    "cannot be durable",
                ),
                _ => {
                    assert_eq!(deploy(node, &[&next]).matches(" upgraded").count(), 3);
                    version = 3 - version;
                }
            }
            peers.iter_mut().for_each(|peer| assert_eq!(peer.send("x\n").line(), format!("{version} x")));
            node.call(&format!("@one number {}", numbers.next().unwrap()));
            assert!(node.call("@one version") == version && nodes.iter().all(|node| node.actor("p").is_null()));
        }
        if version == 1 {
            deploy(&nodes[0], &[&app(2)]);
        }
        for _ in 0..3 {
            let node = nodes.remove(0);
            node.ok("drain --timeout 1min");
            assert!(node.stat("active") == 0 && node.actor("@one").is_null());
            in_service.write().unwrap().remove(0);
            nodes.push(restart(node, "TERM", RUN));
            await_members(&nodes.iter().collect::<Vec<_>>());
            in_service.write().unwrap().push(nodes[2].http_address());
            assert_eq!(["local version", "@one count"].map(|call| nodes[2].call(call)), [2, 20]);
        }
        drop(ends);
        for (prefix, thread) in load.into_iter().enumerate() {
            let count = thread.join().unwrap();
            assert!(count > 0 && nodes[0].call(&format!("account/{prefix}-0 balance")) == count / 10);
        }
    });
}

#[test]
fn a_node_that_is_killed_halfway_through_a_deploy_ends_up_with_the_others() {
    let nats = Server::nats("");
    let gate = module("probe", "probe") + &actor("gate", "probe");
    let start = || member(&nats, "3s", &[&tallies(1), &gate]).run(RUN);
    let waiter = |version| {
        [&tallies(version), &gate, &actor(&format!("w{version}"), "probe"), "args = [{ init_at = 'gate' }]"].concat()
    };
    let [first, second] = [start(), start()];
    await_members(&[&first, &second]);
    let await_gate = |node: &Node| node.await_call("gate deferred", json!(1));

    // The leader dies before the release is written down.
    let deploying = begin_deploy(&first, "", &[&waiter(2)]);
    await_gate(&first);
    assert_has(refusal(&second, &[&tallies(2)]), "another deploy is under way");
    let first = restart(first, "KILL", RUN);
    deploying.error();
    await_members(&[&first, &second]);
    assert_eq!([&first, &second].map(|node| node.call("local version")), [1, 1]);

    // It dies after that, while the other node is halfway.
    let deploying = begin_deploy(&first, "", &[&waiter(2)]);
    await_gate(&first);
    first.call("gate release 0");
    await_gate(&second);
    first.signal("KILL");
    deploying.error();
    second.call("gate release 0");
    await_version(&second, "@one", 2);

    // A node that has missed a deploy takes it, and so does one that dies in the middle of one.
    wait_until("the dead leader's turn to end", || {
        begin_deploy(&second, "", &[&tallies(2), &gate]).output().0 == Some(0)
    });
    let first = restart(first, "KILL", RUN);
    await_members(&[&first, &second]);
    assert_eq!(first.call("local version"), 2);
    let deploying = begin_deploy(&second, "", &[&waiter(1)]);
    await_gate(&second);
    second.call("gate release 0");
    await_gate(&first);
    first.signal("KILL");
    assert_has(deploying.text(), "not reached");
    deploy(&second, &[&tallies(1), &gate, &actor("last", "tally")]);
    let first = restart(first, "KILL", RUN);
    assert_eq!((first.call("last version"), release(&first)), (json!(1), release(&second)));
}

#[test]
fn a_frozen_node_catches_up_and_no_variable_or_url_goes_into_nats() {
    let nats = Server::nats("");
    let start = || member(&nats, "3s", &[&tallies(1)]).with("PASSWORD", "hunter2-of-the-node").run(RUN);
    let [first, second] = [start(), start()];
    await_members(&[&first, &second]);
    second.signal("STOP");
    let pool = [
        &module("probe", "probe"),
        "grants.spawn = ['probe']\n",
        &actor("p", "probe"),
        "args = [{ line = ['${PASSWORD}'] }]\n",
    ]
    .concat();
    deploy(&first, &[&tallies(2), &pool, "[node]\nstore = 'postgres://user:hunter2@127.0.0.1:1/db'"]);
    second.signal("CONT");
    await_version(&second, "local", 2);
    wait_until("the new actor to start", || !second.actor("hunter2-of-the-node").is_null());
    let is_stored =
        |text| std::process::Command::new("grep").args(["-rqF", text]).arg(nats.path("")).status().unwrap().success();
    assert!(is_stored("${PASSWORD}") && !is_stored("hunter2"));

    let lacking = member(&nats, "3s", &[&tallies(1)]);
    assert_has(lacking.error("run"), "cannot start with release 2: the variable PASSWORD is not set");
}

#[test]
fn an_upgraded_singleton_comes_back_with_the_new_code_and_other_manifests_stay() {
    let nats = Server::nats("");
    let start = |more: &str| member(&nats, "3s", &[&tallies(1), more]).run(RUN);
    let (first, second) = (start(""), start(&actor("only-here", "tally")));
    await_members(&[&first, &second]);
    first.ok(&format!("upgrade @one {}", guest("tally_next")));
    drop(first);
    await_version(&second, "@one", 2);
    assert_eq!(["local version", "only-here version"].map(|call| second.call(call)), [1, 1]);
    second.ok(&format!("upgrade local {} --all", guest("tally_next")));
    assert_eq!(start("").call("local version"), 2);
}

#[test]
fn a_drain_passes_on_the_mail_of_a_singleton_and_one_without_upgrade_starts_afresh() {
    let nats = Server::nats("");
    let parts = [
        &*module("counter", "counter"),
        &actor("@sum", "counter"),
        &module("probe", "probe"),
        &actor("@plain", "probe"),
    ];
    let [first, second] = [(); 2].map(|()| member(&nats, "30s", &parts).run(RUN));
    await_members(&[&first, &second]);
    first.call("@plain note old");
    let slow = first.begin("call @sum slow_total 3000 --timeout 1min");
    wait_until("the handler to begin", || first.stat("timers") == 1);
    let draining = first.begin("drain --timeout 1min");
    wait_until("the singleton to hold its mail", || {
        first.actor("@sum")["state"] != "idle" && first.log().contains("draining")
    });
    let added = (0..5).filter(|_| second.begin("send @sum add 1").output().0 == Some(0)).count();
    let report = draining.text();
    assert!(
        report.contains("@sum has moved, with its state") && report.contains("@plain has moved, and started afresh"),
        "{report}"
    );
    slow.text();
    assert!(added > 0 && second.call("@sum total") == added && second.call("@plain notes") == json!([]));
    second.ok("kill @sum");
    wait_until("the singleton to start again", || !second.actor("@sum").is_null());
    assert_eq!((second.call("@sum total"), first.stat("actors")), (json!(0), 0));
}

#[test]
fn a_deploy_that_fails_on_another_node_stops_none_of_the_actors_that_it_removes() {
    let nats = Server::nats("");
    let parts = [&*module("counter", "counter"), &actor("kept", "counter"), &actor("@sum", "counter")];
    let [first, second] = ["fine", ":no name"].map(|child| member(&nats, "30s", &parts).with("CHILD", child).run(RUN));
    await_members(&[&first, &second]);
    first.ok("spawn counter 3 --name spawned");
    ["kept add 1", "@sum add 2"].iter().for_each(|call| _ = first.call(call));
    let probe = module("probe", "probe") + "grants.spawn = ['probe']\n" + &actor("p", "probe");
    assert_has(refusal(&first, &[&probe, "args = [{ line = ['${CHILD}'] }]"]), "cannot start p");
    assert_eq!(["kept total", "@sum total", "spawned total"].map(|call| first.call(call)), [1, 2, 3]);
    deploy(&first, &[&probe]);
    assert_eq!([&first, &second].map(|node| node.stat("actors")), [1, 1]);
}

#[test]
fn a_deploy_outlasts_a_restart_of_nats_and_a_singleton_starts_again_meanwhile() {
    let mut nats = Server::nats("");
    let gate = module("probe", "probe") + &actor("gate", "probe");
    let [first, second, third] = [(); 3].map(|()| member(&nats, "1min", &[&tallies(1), &gate]).run(RUN));
    await_members(&[&first, &second, &third]);
    let deploying =
        begin_deploy(&first, "", &[&tallies(2), &gate, &actor("w", "probe"), "args = [{ init_at = 'gate' }]"]);
    for node in [&first, &third] {
        node.await_call("gate deferred", json!(1));
        node.call("gate release 0");
    }
    second.await_call("gate deferred", json!(1));
    first.ok("kill @one");
    wait_until("a node that is done to start the singleton", || !third.actor("@one").is_null());
    first.signal("STOP");
    nats.end("TERM");
    nats.start();
    second.call("gate release 0");
    second.await_log("1 started");
    wait_until("the answer to have left", || second.begin("call @one version").output().0 == Some(0));
    first.signal("CONT");
    assert_has(deploying.text(), "release 2 is running");
}

#[test]
fn a_singleton_that_cannot_start_elsewhere_starts_again_on_the_draining_node() {
    let nats = Server::nats("");
    let probe = module("probe", "probe")
        + "grants.spawn = ['probe']\n"
        + &actor("@p", "probe")
        + "args = [{ line = ['${CHILD}'] }]";
    let [first, second] =
        ["fine", ":no name"].map(|child| member(&nats, "30s", &[&probe]).with("CHILD", child).run(RUN));
    await_members(&[&first, &second]);
    assert_has(first.error("drain"), "so it goes on here");
    assert_eq!(first.call("@p notes"), json!([]));
}

#[test]
fn a_singleton_that_no_other_node_can_take_keeps_its_state_through_a_drain() {
    let nats = Server::nats("");
    let first = member(&nats, "30s", &[&tally(1), &actor("@one", "tally"), &actor("@only", "tally")]).run(RUN);
    let second = member(&nats, "30s", &[&tally(2), &actor("@one", "tally")]).run(RUN);
    await_members(&[&first, &second]);
    ["@one number 0", "@only number 0", "@one doom_version 2"].iter().for_each(|call| _ = first.call(call));
    assert_has(first.error("drain"), "cannot hand @one over: no other node has started it, so it goes on here");
    assert_eq!(["@one count", "@only count"].map(|call| first.call(call)), [1, 1]);
    first.call("@one doom_version 0");
    assert_eq!(first.ok("drain"), "@one has moved, with its state\n@only stays: no other node has it");
    assert_eq!(["@one version", "@one count"].map(|call| second.call(call)), [2, 1]);
}
