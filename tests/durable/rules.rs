//! The rules of `docs/durable.md` that are about turns and keys. Those about stored work are in `work.rs`, and those about
//! owners in `cluster.rs`.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;

use super::*;

/// Has `sink` subscribe, and connects a client to `vault/a`.
fn audience(node: &Node) -> BufReader<TcpStream> {
    node.call("sink subscribe");
    let client = TcpStream::connect(text(node, "vault/a listen")).unwrap();
    node.await_call("vault/a has_client", json!(true));
    BufReader::new(client)
}

/// Makes each commit that saves a state wait while the table `gate` has a row, and fail if that says so.
fn add_gate(postgres: &Server) {
    postgres.psql(
        "CREATE TABLE gate (fails bool);
         CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (SELECT FROM gate) LOOP
                 ASSERT NOT EXISTS (SELECT FROM gate WHERE fails), 'the gate says no';
                 PERFORM pg_sleep(0.01);
             END LOOP;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER gate AFTER INSERT OR UPDATE ON waspnest_actors
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass()",
    );
}

fn await_commit_at_gate(postgres: &Server) {
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("a commit to reach the gate", || postgres.psql(waiting) == "1");
}

#[test]
fn nothing_that_a_turn_sends_leaves_before_its_commit_whatever_began_the_turn() {
    let postgres = Server::postgres("");
    let node = start_on(&postgres, "");
    let mut client = audience(&node);
    add_gate(&postgres);
    for (round, method) in ["announce", "announce_later 0", "announce_by_reminder 0"].into_iter().enumerate() {
        postgres.psql("INSERT INTO gate VALUES (false)");
        let call = node.begin(&format!("call vault/a {method} text{round}"));
        await_commit_at_gate(&postgres);
        assert_eq!(notes(&node, "sink").len(), 2 * round, "{method}");
        client.get_ref().set_nonblocking(true).unwrap();
        assert!(client.fill_buf().is_err(), "{method}");
        postgres.psql("DELETE FROM gate");
        call.json();
        client.get_ref().set_nonblocking(false).unwrap();
        assert_eq!(client.by_ref().lines().next().unwrap().unwrap(), format!("text{round}"));
        assert_eq!(stored_notes(&node, "vault/a")[round], format!("text{round}"));
        assert_eq!(notes(&node, "sink")[2 * round..], [format!("sent text{round}"), format!("published text{round}")]);
    }
}

#[test]
fn an_actor_goes_on_during_a_commit_so_its_turns_share_the_next() {
    let postgres = Server::postgres("");
    let node = start_on(&postgres, "");
    node.call("account/a add 0");
    add_gate(&postgres);
    postgres.psql("INSERT INTO gate VALUES (false)");
    let (syncs, first) = (node.stat("syncs"), node.begin("call account/a add 1"));
    await_commit_at_gate(&postgres);
    let others: Vec<_> = (0..10).map(|_| node.begin("call account/a add 1")).collect();
    node.await_actor("account/a", "messages", json!(12));
    postgres.psql("DELETE FROM gate");
    assert_eq!(others.into_iter().chain([first]).map(|call| call.json().as_u64().unwrap()).sum::<u64>(), 66);
    node.await_stat("syncs", syncs + 2);
}

#[test]
fn a_handler_that_changes_nothing_writes_nothing() {
    on_both("", |node| {
        node.call("account/a add 1");
        let syncs = node.stat("syncs");
        assert_eq!([node.call("account/a balance"), node.call("account/a add 0")], [1, 1]);
        node.ok("kill account/a");
        assert_eq!((node.call("account/a balance"), node.stat("syncs")), (json!(1), syncs));
    });
}

#[test]
fn a_trap_discards_its_turn_and_keeps_those_that_had_ended_and_the_mail_that_waits() {
    let postgres = Server::postgres("");
    let node = start_on(&postgres, "");
    let mut client = audience(&node);
    add_gate(&postgres);
    postgres.psql("INSERT INTO gate VALUES (false)");
    let earlier = node.begin("call vault/a announce kept");
    await_commit_at_gate(&postgres);
    node.ok("send vault/a announce panic");
    node.ok("send vault/a note later");
    postgres.psql("DELETE FROM gate");
    earlier.json();
    assert_eq!(notes(&node, "vault/a"), ["kept", "later"]);
    assert_eq!(notes(&node, "sink"), ["sent kept", "published kept"]);
    let mut written = String::new();
    client.read_to_string(&mut written).unwrap();
    assert_eq!(written, "kept\n");
    assert_has(
        node.error("call account/a add_then_panic 5"),
        "account/a died: panicked: as asked, with a balance of 5",
    );
    assert_eq!(node.call("account/a balance"), 0);
}

#[test]
fn an_exclusive_handler_is_one_turn_and_an_interleaved_one_commits_at_each_await() {
    let node = start("");
    assert_has(node.error("call vault/a ask_alone vault/b panic"), "panicked");
    assert_eq!((notes(&node, "vault/a"), notes(&node, "vault/b")), (vec![], vec!["asked".into()]));
    assert_has(node.error("call vault/a ask_alone vault/b error"), "as asked");
    assert_eq!(stored_notes(&node, "vault/a"), json!(["before", "error"]));
    assert_has(node.error("call vault/a ask_alone vault/a any"), "cannot call its own actor");

    let slow = node.begin("call vault/c slowly 600000");
    await_stored(&node, "vault/c", json!(["begun"]));
    assert_eq!(node.call("vault/c note between"), 2);
    node.ok("kill vault/c");
    assert_has(slow.error(), "died: killed");
}

#[test]
fn a_failed_commit_lets_nothing_out_and_the_actor_is_loaded_again() {
    let postgres = Server::postgres("");
    let node = start_on(&postgres, "");
    let mut client = audience(&node);
    add_gate(&postgres);
    postgres.psql("INSERT INTO gate VALUES (true)");
    let error = node.error("call vault/a announce lost");
    assert_has(error, "the outcome is unknown: the store has failed: PostgreSQL says: the gate says no");
    postgres.psql("DELETE FROM gate");
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    assert!(notes(&node, "vault/a").is_empty() && notes(&node, "sink").is_empty());
}

#[test]
fn after_a_write_of_unknown_outcome_the_load_waits_for_that_write_under_a_new_epoch() {
    let postgres = Server::postgres("");
    let relay = Relay::to(postgres.address());
    let node = prepare("")
        .with("WASPNEST_STORE", postgres.postgres_url().replace(&postgres.address(), &relay.address()))
        .run(RUN);
    node.call("account/a add 1");
    add_gate(&postgres);
    postgres.psql("INSERT INTO gate VALUES (false)");
    let call = node.begin("call account/a add 5");
    await_commit_at_gate(&postgres);
    relay.cut();
    assert_has(call.error(), "the outcome is unknown");
    relay.mend();
    std::thread::scope(|scope| {
        let ask = || serde_json::from_slice::<i64>(&node.begin("call account/a balance").output().1).ok();
        let balance = scope.spawn(move || wait_for("the store to be back", ask));
        wait_until("the load to wait", || postgres.psql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1");
        postgres.psql("DELETE FROM gate");
        assert_eq!((balance.join().unwrap(), &*postgres.psql("SELECT epoch FROM waspnest_shards")), (6, "2"));
    });
}

#[test]
fn a_call_with_an_idempotency_key_takes_effect_once_and_a_repeat_gets_the_first_answer() {
    on_both("", |node| {
        let repeats: Vec<_> = (0..8).map(|_| node.begin("call account/a add 5 --idempotency-key one")).collect();
        assert!(repeats.into_iter().all(|repeat| repeat.json() == 5));
        let refusal = node.error("call account/a transfer b 7 --idempotency-key two");
        assert_has(node.error("call account/a add_then_panic 1 --idempotency-key three"), "panicked");
        assert_eq!(node.call("account/a add 2 --idempotency-key three"), 7);
        (0..2).for_each(|_| _ = node.ok("send account/a add 10 --idempotency-key four"));
        node.await_call("account/a balance", json!(17));
        let node = crash(node);
        assert_eq!(node.call("account/a add 5 --idempotency-key one"), 5);
        assert_eq!(node.error("call account/a transfer b 7 --idempotency-key two"), refusal);
        assert_has(
            node.error("call account/a add 6 --idempotency-key one"),
            "used for another method or other arguments",
        );
        assert_eq!([node.call("account/a balance"), node.call("account/b add 1 --idempotency-key one")], [17, 1]);
        assert_eq!(node.call("sink note_twice vault/a k"), json!([1, 1]));
        assert_has(node.error("call vault/a note_twice sink k"), "not durable");
        assert_has(node.error("call sink note x --idempotency-key k"), "cannot honour an idempotency key");
    });
}

#[test]
fn the_host_repeats_no_call_that_has_begun() {
    let node = start("");
    let first = node.begin("call vault/a slowly 600000 --idempotency-key k");
    await_stored(&node, "vault/a", json!(["begun"]));
    assert_has(node.error("call vault/a slowly 600000 --idempotency-key k --timeout 1s"), "is still running");
    let node = crash(node);
    first.error();
    assert_has(node.error("call vault/a slowly 600000 --idempotency-key k"), "the outcome is unknown");
    assert_eq!(notes(&node, "vault/a"), ["begun"]);
}

#[test]
fn an_idempotency_key_lasts_for_its_window_and_its_record_is_then_purged() {
    let postgres = Server::postgres("");
    let node = start_on(&postgres, "limits.idempotency_window = '50ms'");
    wait_until("the key to be free again", || node.call("vault/a note x --idempotency-key k") == 2);
    let expired = "SELECT expires < extract(epoch FROM now()) * 1000 FROM waspnest_answers";
    wait_until("the record to expire", || postgres.psql(expired) == "t");
    let _node = crash(node);
    wait_until("the purge", || postgres.psql(expired).is_empty());
}

#[test]
fn state_is_migrated_and_what_cannot_be_read_refuses_the_activation_and_is_kept() {
    on_both("", |node| {
        ["rich add 5", "poor add -1"].iter().for_each(|words| _ = node.call(&format!("account/{words}")));
        let upgrade = |file| node.ok(&format!("upgrade account/rich {} --all", guest(file)));
        assert_has(node.error(&format!("upgrade account/rich {}", guest("account_next"))), "add --all");
        assert_has(node.error(&format!("upgrade account/rich {} --all", guest("counter"))), "cannot be durable");
        upgrade("account_next");
        assert_eq!(
            (node.call("account/rich cents"), node.ok("state account/rich")),
            (json!(500), r#"{"cents":500}"#.into())
        );
        assert_has(
            node.error("call account/poor cents"),
            "cannot activate account/poor: it failed: its state of version 1 cannot be migrated: a debt",
        );
        upgrade("vault");
        assert_has(node.error("call account/poor notes"), "its stored state cannot be read: missing field `notes`");
        upgrade("accounts");
        assert_has(node.error("call account/rich balance"), "has version 2, and this code reads up to 1");
        assert_eq!(
            (node.call("account/poor balance"), node.ok("state account/rich")),
            (json!(-1), r#"{"cents":500}"#.into())
        );
    });
}

#[test]
fn restoring_a_checkpoint_rolls_no_durable_actor_back() {
    let mut node = start("");
    node.call("account/a add 1");
    node.call("sink note saved");
    let _watching = node.begin("call sink watch account/a");
    node.await_actor("sink", "messages", json!(2));
    assert_eq!(node.begin("checkpoint saved --json").json()["actors"], 1);
    node.call("account/a add 1");
    node.call("sink note lost");
    for restore in ["--restore saved", "--restore saved ."] {
        node.signal("KILL");
        node.await_end();
        node = node.run(restore);
        // The watch on the durable actor ends.
        node.await_actor("sink", "messages", json!(1));
        assert_eq!((node.call("account/a balance"), notes(&node, "sink")), (json!(2), vec!["saved".into()]));
    }
}
