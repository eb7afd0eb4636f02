//! Nodes, links and the server go away, and come back.

use super::*;

/// `a` and `c` see the end of `b`, which has `@owner`, with calls in flight and a watch on it. Then `c` takes the name.
fn lose([a, b, c]: [&Node; 3], strike: impl FnOnce()) {
    let gate = address(b, "gate");
    assert_eq!(b.call("p register @owner null"), "ok");
    b.call("p note kept");
    c.call("gate keep_watch @owner");
    let of_guest = a.begin(&format!("call p wait {gate} 2 600000 --timeout 2min"));
    let of_cli = c.begin(&format!("call {gate} defer --timeout 2min"));
    b.await_call("gate deferred", json!(3));
    strike();
    assert_eq!(of_guest.json().to_string().matches("NodeDown: node down").count(), 2);
    assert_has(of_cli.error(), "node down");
    await_note(c, "gate", "NodeDown");
    await_members(&[a, c]);
    assert_has(a.error(&format!("call {gate} notes")), "node down");
    assert_eq!(c.call("p register @owner null"), "ok");
}

/// `b` is back: its addresses work, its late answers reach nobody, and the name is still `c`'s.
fn regain([a, b, c]: [&Node; 3]) {
    await_members(&[a, b, c]);
    b.call("gate release 1");
    assert_eq!(await_answer(a, &format!("{} notes", address(b, "p"))), json!(["kept"]));
    b.await_log("has lost its name");
    assert_eq!([a, b].map(|node| await_answer(node, "p lookup @owner")), [(); 2].map(|()| json!(address(c, "p"))));
    assert_eq!(c.call("gate notes").as_array().unwrap().len(), 1);
}

#[test]
fn a_killed_node_fails_its_calls_frees_its_names_and_starts_afresh() {
    let nats = Server::nats("");
    let [a, mut b, c] = cluster(&nats, "");
    let (old, old_id) = (address(&b, "p"), id(&b));
    lose([&a, &b, &c], || b.signal("KILL"));
    b.await_end();
    let b = b.run("");
    await_members(&[&a, &b, &c]);
    assert_ne!(id(&b), old_id);
    [&a, &b].iter().for_each(|node| assert_has(node.error(&format!("send {old} note stray")), "node down"));
    assert_eq!(a.call(&format!("{} notes", address(&b, "p"))), json!([]));
}

#[test]
fn a_frozen_node_is_down_until_it_thaws() {
    let nats = Server::nats("");
    let [a, b, c] = cluster(&nats, "");
    lose([&a, &b, &c], || b.signal("STOP"));
    let at_once = b.begin("call @owner note stale");
    b.signal("CONT");
    at_once.output();
    regain([&a, &b, &c]);
}

#[test]
fn a_node_that_is_cut_off_serves_its_own_until_its_link_returns() {
    let nats = Server::nats("");
    let wire = Relay::to(nats.address());
    let [a, b, c] =
        [nats.address(), wire.address(), nats.address()].map(|server| member(&server, "p gate", "").run(""));
    await_members(&[&a, &b, &c]);
    lose([&a, &b, &c], || wire.cut());
    assert_has(b.error("call @owner notes"), "cut off");
    assert_eq!(b.call("p notes"), json!(["kept"]));
    wire.mend();
    regain([&a, &b, &c]);
}

#[test]
fn a_node_that_stops_is_gone_at_once() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, LONG_LEASE);
    b.ok("spawn counter --name @score");
    b.ok("stop");
    assert_eq!(members(&a).len(), 1);
    a.ok("spawn counter --name @score");
}

#[test]
fn a_checkpoint_joins_only_once_its_original_is_gone() {
    let nats = Server::nats("");
    let [a, mut b, c] = cluster(&nats, "");
    let counter = b.ok("spawn counter 5 --name @score");
    b.ok(&format!("send p keep_watch {}", address(&a, "p")));
    b.ok(&format!("send p wait_alone {}", address(&a, "gate")));
    a.await_call("gate deferred", json!(1));
    b.ok("checkpoint state");
    let (copy, restore) = (member(&nats.address(), "", ""), format!("--restore {}", b.path("state").display()));
    assert_has(copy.error(&format!("run {restore}")), &format!("the node {} still runs", id(&b)));
    assert_has(place().error(&format!("run {restore}")), "set WASPNEST_NATS");
    assert_eq!(place().with("WASPNEST_NATS", "").run(&restore).call("@score total"), 5);
    assert_eq!(c.call("@score add 1"), 6);
    b.signal("KILL");
    b.await_end();
    let copy = copy.run(&restore);
    await_members(&[&a, &copy, &c]);
    assert_eq!([a.call(&format!("{counter} total")), c.call("@score total")], [5, 5]);
    await_note(&copy, "p", "NodeDown");
}

#[test]
fn the_cluster_heals_when_nats_restarts_and_nothing_comes_twice() {
    let mut nats = Server::nats("");
    let [a, b, c] = cluster(&nats, "");
    c.ok("spawn counter --name @score");
    let (to, mut number) = (address(&b, "p"), 0);
    let mut send = || {
        number += 1;
        a.call(&format!("p note_within {to} n{number:06} 1000"));
        format!("n{number:06}")
    };
    for (is_long, is_wiped) in [(false, false), (true, false), (true, true)] {
        let total = await_answer(&a, "@score total");
        send();
        nats.end("KILL");
        send();
        if is_long {
            wait_until("the leases to end", || [&a, &b, &c].iter().all(|node| members(node).is_empty()));
        }
        if is_wiped {
            std::fs::remove_dir_all(nats.path("jetstream")).unwrap();
        }
        assert_eq!(a.call("p call_alone null gate 60000"), "ok");
        nats.start();
        wait_until("mail to flow", || {
            let sent = send();
            a.begin(&format!("call {to} notes")).output().1.windows(sent.len()).any(|part| part == sent.as_bytes())
        });
        await_members(&[&a, &b, &c]);
        assert_eq!(await_answer(&b, "@score total"), total);
        await_answer(&c, "@score add 1");
    }
    let notes: Vec<String> = serde_json::from_value(b.call("p notes")).unwrap();
    assert!(notes.is_sorted_by(|earlier, later| earlier < later), "{notes:?}");
}
