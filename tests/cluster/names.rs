//! Global names and singletons.

use super::*;

#[test]
fn a_global_name_has_one_owner_and_works_on_every_node() {
    let nats = Server::nats("");
    let [a, b, c] = cluster(&nats, LONG_LEASE);
    let counter = a.ok("spawn counter --name @score");
    assert_eq!([&a, &b, &c].map(|node| node.call("@score add 1")), [1, 2, 3]);
    assert_eq!(b.call("p lookup @score"), counter);
    assert_has(b.error("spawn counter --name @score"), "is taken");
    assert_says(c.call("p register @score null"), "NameTaken");
    assert_has(c.ok("nodes").lines().find(|line| line.contains(&id(&a))).unwrap(), "@score");
    assert_eq!(b.stat("actors"), 2);
    b.ok("kill @score");
    assert_eq!(c.call("p register @score null"), "ok");
    a.call("@score note hello");
    assert_eq!(c.call("p notes"), json!(["hello"]));
    c.call("p unregister @score");
    wait_until("the name to be free", || members(&a).iter().all(|member| member["names"] == json!([])));
    assert_has(a.error("call @score notes"), "no such actor");
}

#[test]
fn of_nodes_that_race_for_a_name_one_gets_it() {
    let nats = Server::nats("");
    let nodes: [_; 3] = cluster(&nats, LONG_LEASE);
    for round in 0..10 {
        let tries = nodes.each_ref().map(|node| node.begin(&format!("call p register @prize-{round} null")));
        let outcomes = tries.map(Pending::json);
        assert_eq!(outcomes.iter().filter(|&outcome| outcome == "ok").count(), 1, "{outcomes:?}");
    }
}

#[test]
fn a_global_name_works_on_a_node_that_runs_alone() {
    let node = probes("@p");
    node.ok("spawn counter 4 --name @score");
    assert_eq!((node.call("@score add 1"), node.call("@p nodes").as_array().unwrap().len()), (json!(5), 1));
    assert_has(node.error("nodes"), "WASPNEST_NATS");
}

#[test]
fn a_restarted_actor_keeps_its_global_name() {
    let nats = Server::nats("");
    let a =
        member(&nats.address(), "", &format!("[[actor]]\nname = '@counter'\nrestart = 'always'\n{LONG_LEASE}")).run("");
    let b = member(&nats.address(), "p", LONG_LEASE).run("");
    assert_eq!(b.call("@counter add 2"), 2);
    b.ok("kill @counter");
    assert_eq!(b.call("@counter add 1"), 1);
    assert!(!a.actor("@counter").is_null());
}

#[test]
fn a_singleton_runs_on_one_node_and_moves_when_that_one_goes() {
    let nats = Server::nats("");
    let mut nodes = Vec::from(cluster::<3>(&nats, "[[actor]]\nname = '@counter'\nargs = [40]"));
    for signal in ["KILL", "TERM", "TERM"] {
        wait_until("the singleton", || await_answer(&nodes[0], "@counter total") == 40);
        // Where the claim is about to be refused, an actor waits whose `init` has not been called.
        let has_started = |node: &Node| node.actor("@counter")["state"].as_str().is_some_and(|it| it != "starting");
        let runs: Vec<_> = nodes.iter().map(has_started).collect();
        assert_eq!(runs.iter().filter(|&&runs| runs).count(), 1);
        assert_eq!(nodes.last().unwrap().call("@counter add 2"), 42);
        let mut holder = nodes.remove(runs.iter().position(|&runs| runs).unwrap());
        holder.signal(signal);
        holder.await_end();
    }
}

#[test]
fn a_singleton_that_is_cut_off_ends_before_another_starts() {
    let nats = Server::nats("");
    let wire = Relay::to(nats.address());
    let [a, b] = [wire.address(), nats.address()].map(|server| member(&server, "@one", "").run(""));
    await_members(&[&a, &b]);
    a.call("@one note first");
    assert_says(a.call("@one unregister @one"), "keeps its name");
    wire.cut();
    wait_until("the second", || !b.actor("@one").is_null());
    assert_has(a.error("call @one notes"), "cut off");
    assert!(a.actor("@one").is_null());
    wire.mend();
    assert_eq!(await_answer(&a, "@one notes"), json!([]));
    assert!(a.actor("@one").is_null());
}

#[test]
fn an_actor_that_asks_is_told_of_the_loss_of_its_name_or_ends_before_another_has_it() {
    let nats = Server::nats("");
    let wire = Relay::to(nats.address());
    let more = "[[actor]]\nname = 'ended'\nmodule = 'probe'\nrestart = 'always'";
    let [mut a, b] = [wire.address(), nats.address()].map(|server| member(&server, "p told", more).run(""));
    for words in [
        "told register @told null",
        "told register @other null",
        "ended register @ended null",
        "ended end_if_lost @ended",
    ] {
        assert_eq!(a.call(words), "ok");
    }
    assert_says(a.call("p end_if_lost @ended"), "does not have that name");
    ["told note_loss @told", "told note_loss @other", "told unregister @other"]
        .iter()
        .for_each(|words| _ = a.call(words));
    await_note(&a, "told", "given the name up");
    // What they have asked for outlasts a restart from a checkpoint.
    a.ok("checkpoint state");
    a.signal("TERM");
    a.await_end();
    let a = a.run("--restore state");
    assert_eq!(a.call("@told notes").as_array().unwrap().len(), 1);
    // This mail takes far longer than a lease, and the news passes it.
    (0..15).for_each(|_| _ = a.ok("send told compute 1000 1"));
    a.ok("send told note last");
    wire.cut();
    wait_until("the name to be free", || b.call("p register @ended null") == "ok");
    assert!(a.actor("ended").is_null());
    let notes = a.call("told notes --timeout 1min");
    assert_says(notes[1].clone(), "lost @told: NodeDown");
    assert_eq!(notes[2], "last");
    wire.mend();
    await_members(&[&a, &b]);
    assert_eq!(b.call("p register @told null"), "ok");
}

#[test]
fn a_restore_without_a_path_knows_its_singletons() {
    let nats = Server::nats("");
    let singleton = "[[actor]]\nname = '@counter'\nargs = [40]";
    let mut a = member(&nats.address(), "", singleton).run("");
    let mut b = member(&nats.address(), "", singleton).run("");
    assert_eq!(a.call("@counter add 2"), 42);
    a.ok("checkpoint state");
    a.signal("KILL");
    a.await_end();
    wait_until("the other node to take over", || {
        b.actor("@counter")["messages"].is_number() && await_answer(&b, "@counter total") == 40
    });
    let a = a.run("--restore state");
    a.await_stat("actors", 0);
    assert_eq!(a.call("@counter add 1"), 41);
    b.signal("KILL");
    b.await_end();
    wait_until("the restored node to take over", || await_answer(&a, "@counter total") == 40);
    a.ok("stop");
    assert!(!a.log().contains("cut off"), "{}", a.log());
}
