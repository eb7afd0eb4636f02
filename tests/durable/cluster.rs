//! Several nodes on one PostgreSQL server: who owns a key, and what keeps an old owner from doing harm.

use super::*;

pub fn member(nats: &Server, postgres: &Server, lease: &str) -> Node {
    prepare(&format!("[cluster]\nlease = '{lease}'"))
        .with("WASPNEST_NATS", format!("nats://{}", nats.address()))
        .with("WASPNEST_STORE", postgres.postgres_url())
}

/// Adds 1 to each of 90 accounts, each of which must then have `expected`.
#[track_caller]
fn add_to_all(node: &Node, expected: i64) {
    let mut client = client(node);
    for key in 0..90 {
        let mut add =
            || client.post(&format!("/call/account/{key}/add"), &json!([1]), Some(&expected.to_string())).unwrap();
        assert_eq!(wait_for("an answer", || Some(add()).filter(|(status, _)| *status == 200)).1, expected);
    }
}

#[test]
fn any_node_reaches_any_key_and_a_new_node_takes_its_share_and_gives_it_back() {
    let (nats, postgres) = (Server::nats(""), Server::postgres(""));
    let start = || member(&nats, &postgres, "8s").run(RUN);
    let first = start();
    add_to_all(&first, 1);
    let others = [start(), start()];
    let nodes = [&first, &others[0], &others[1]];
    nodes.iter().zip(2..).for_each(|(node, expected)| add_to_all(node, expected));
    wait_until("each key to be on one node", || nodes.iter().map(|node| node.stat("active")).sum::<u64>() == 90);
    assert!(nodes.iter().all(|node| node.stat("active") >= 10));
    for key in 0..12 {
        nodes[key % 3].call(&format!("account/{key} transfer sum 4"));
        nodes[key % 3].call(&format!("account/{key} add_after 10 4"));
        assert_eq!(nodes[key % 3].call(&format!("sink note_twice vault/{key} k")), json!([1, 1]));
    }
    first.await_call("account/sum balance", json!(48));
    (0..12).for_each(|key| first.await_call(&format!("account/{key} balance"), json!(4)));
    others.iter().for_each(|node| _ = node.ok("stop"));
    add_to_all(&first, 5);
}

#[test]
fn a_frozen_owner_holds_up_nobody_and_neither_reads_nor_writes_when_it_wakes() {
    let (nats, postgres) = (Server::nats(""), Server::postgres(""));
    let [frozen, other] = [(); 2].map(|()| member(&nats, &postgres, "2s").run(RUN));
    add_to_all(&other, 1);
    // The node freezes within a transaction, and keeps the locks on its shards.
    let own =
        frozen.begin("ps --json").json().as_array().unwrap().iter().find(|actor| actor["module"] == "account").unwrap()
            ["name"]
            .clone();
    let own = own.as_str().unwrap();
    let lock = postgres.begin_psql("BEGIN; LOCK waspnest_shards; SELECT pg_sleep(600)");
    let count = |condition: &str| postgres.psql(&format!("SELECT count(*) FROM pg_stat_activity WHERE {condition}"));
    wait_until("the lock", || count("wait_event = 'PgSleep'") == "1");
    let stale = frozen.begin(&format!("call {own} add 100"));
    wait_until("the commit to wait", || count("wait_event_type = 'Lock' AND query LIKE '%FOR SHARE%'") == "1");
    frozen.signal("STOP");
    postgres.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    lock.output();
    add_to_all(&other, 2);
    frozen.signal("CONT");
    assert_has(stale.error(), "the outcome is unknown");
    add_to_all(&frozen, 3);
}

/// Two nodes that know nothing of each other both believe every key theirs, which is the worst that a lease can get wrong.
#[test]
fn the_store_fences_an_owner_that_has_lost_its_key_without_knowing() {
    let postgres = Server::postgres("");
    let [old, new] = [(); 2].map(|()| start_on(&postgres, ""));
    for (account, stale) in [("a", "add 100"), ("b", "balance"), ("c", "transfer d 1")] {
        old.call(&format!("account/{account} add 1"));
        new.call(&format!("account/{account} add 1"));
        assert_has(old.error(&format!("call account/{account} {stale}")), "another node has taken account/");
        assert_eq!(old.call(&format!("account/{account} balance")), 2);
    }
    assert_eq!(old.call("account/d balance"), 0);
    old.call("vault/a note old");
    new.call("vault/a delete");
    assert_has(old.error("call vault/a note stale"), "another node has taken");
    assert_eq!(new.ok("store keys vault"), "");
}

#[test]
fn the_reminders_of_a_dead_node_fire_on_another() {
    let (nats, postgres) = (Server::nats(""), Server::postgres(""));
    let [dead, other] = [(); 2].map(|()| member(&nats, &postgres, "2s").run(RUN));
    let mut client = client(&other);
    for key in 0..20 {
        let mut remind =
            || client.post(&format!("/call/vault/{key}/remind"), &json!(["r", 1500, null]), Some("k")).unwrap();
        wait_until("the reminder to be set", || remind().0 == 200);
    }
    dead.signal("KILL");
    (0..20).for_each(|key| await_stored(&other, &format!("vault/{key}"), json!(["r"])));
}

#[test]
fn a_cluster_refuses_a_store_that_its_nodes_do_not_share() {
    let (nats, postgres) = (Server::nats(""), Server::postgres(""));
    let join = || member(&nats, &postgres, "1min");
    assert_has(
        join().with("WASPNEST_STORE", "own.db").error("run"),
        "a cluster needs a store that all of its nodes share",
    );
    let _first = join().run(RUN);
    postgres.psql("CREATE DATABASE other");
    let elsewhere = postgres.postgres_url().replace("/postgres", "/other");
    assert_has(join().with("WASPNEST_STORE", elsewhere).error("run"), "keeps its durable actors in another store");
}
