//! Where the store is, what an operator does with it, and what happens when it fails.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

fn stop(mut node: Node) -> Node {
    node.ok("stop");
    node.await_end();
    node
}

/// Stores something of each kind. This made `tests/fixtures/store-1`, with an `idempotency_window` of 100 years.
fn fill(node: &Node) {
    for words in ["account/ann add 7 --idempotency-key k", "vault/a note kept", "vault/a put [-1,5] 0"] {
        node.call(words);
    }
    node.call(r#"vault/b mail vault/a ["error","behind"]"#);
    node.call("vault/a remind panic 0 3600000");
    await_parked(node, 2);
}

fn check_filled(node: &Node) {
    assert_eq!([node.call("account/ann add 7 --idempotency-key k"), node.call("account/ann balance")], [7, 7]);
    assert_eq!(node.call("vault/a scan [] [] 0 0 9"), json!([-1, 5]));
    node.call("vault/a relax");
    for parked in await_parked(node, 2) {
        let before = notes(node, "vault/a").len();
        node.ok(&format!("store retry {}", parked["id"]));
        wait_until("the work to run", || notes(node, "vault/a").len() > before);
    }
    node.await_call("vault/a notes", json!(["kept", "error", "behind", "panic"]));
}

const FEW_TRIES: &str = "limits.tries = 2";

#[test]
fn a_store_of_version_1_opens_whole_in_both_databases() {
    let (node, postgres) = (prepare(FEW_TRIES), Server::postgres(""));
    fs::copy(root().join("tests/fixtures/store-1/sqlite.db"), node.path("waspnest.db")).unwrap();
    check_filled(&node.run(RUN));
    postgres.psql(&fs::read_to_string(root().join("tests/fixtures/store-1/postgres.sql")).unwrap());
    check_filled(&start_on(&postgres, FEW_TRIES));
}

#[test]
fn a_store_moves_to_postgresql_and_a_backup_of_either_is_a_whole_store() {
    let (node, postgres) = (start(FEW_TRIES), Server::postgres(""));
    fill(&node);
    let copy = format!("store copy waspnest.db {}", postgres.postgres_url());
    assert_has(node.error(&copy), "a running node has it");
    node.ok("store backup first.db");
    assert_has(node.error("store backup first.db"), "exists already");
    assert_has(node.error("store backup absent/first.db"), "cannot write");
    let node = stop(node);
    node.ok(&copy);
    assert_has(node.error(&copy), "it is not empty");
    let moved = start_on(&postgres, FEW_TRIES);
    moved.ok("store backup second.db");
    check_filled(&moved);
    for backup in [node.path("first.db"), moved.path("second.db")] {
        check_filled(&prepare(FEW_TRIES).with("WASPNEST_STORE", backup.display()).run(RUN));
    }
}

#[test]
fn a_backup_taken_while_money_moves_has_all_of_it() {
    on_both("", |node| {
        let mut client = client(&node);
        let mut post = move |path: String, args| assert_eq!(client.post(&path, &args, None).unwrap().0, 200);
        (0..700).for_each(|key| post(format!("/call/account/{key}/add"), json!([1000])));
        std::thread::scope(|scope| {
            let backup = scope.spawn(|| node.ok("store backup copy.db"));
            for key in (0..700).cycle().take_while(|_| !backup.is_finished()) {
                post(format!("/call/account/{key}/transfer"), json!([(699 - key).to_string(), 1]));
            }
        });
        let restored = prepare("").with("WASPNEST_STORE", node.path("copy.db").display()).run(RUN);
        let mut client = super::client(&restored);
        let mut balance =
            |key| client.post(&format!("/call/account/{key}/balance"), &json!([]), None).unwrap().1.as_i64().unwrap();
        wait_until("all money to have arrived", || (0..700).map(&mut balance).sum::<i64>() == 700_000);
    });
}

#[test]
fn the_store_is_beside_the_manifest_unless_another_is_named_and_takes_one_node() {
    let (owner, elsewhere) = (prepare(""), place().with("WASPNEST_STORE", ""));
    let run = owner.path("waspnest.toml").display().to_string();
    let elsewhere = elsewhere.run(&run);
    elsewhere.call("account/a add 1");
    std::os::unix::fs::symlink("waspnest.db", owner.path("link.db")).unwrap();
    assert_has(owner.error("run"), "a running node has it");
    let owner = owner.with("WASPNEST_STORE", "link.db");
    assert_has(owner.error("run"), "a running node has it");
    drop(elsewhere);
    assert_eq!(owner.run("").call("account/a balance"), 1);
    let named = prepare("[node]\nstore = 'named.db'").with("WASPNEST_STORE", "").run("");
    assert!(named.path("named.db").exists() && !named.path("waspnest.db").exists());
}

#[test]
fn an_embedded_node_lets_go_of_its_store_when_it_is_dropped() {
    let folder = prepare("");
    for expected in [1, 2] {
        let node = waspnest::Node::builder(folder.path("")).unwrap().start().unwrap();
        assert_eq!(node.call::<i64>("account/a", "add", (1,)).unwrap(), expected);
    }
}

#[test]
fn a_damaged_foreign_or_newer_store_is_refused_with_the_cause_and_left_as_it_is() {
    let node = start("");
    node.call("vault/a put [1,2,3,4,5,6,7,8] 20000");
    let node = stop(node);
    let (file, whole) = (node.path("waspnest.db"), fs::read(node.path("waspnest.db")).unwrap());
    let changed_by = |sql: &str| {
        fs::write(&file, &whole).unwrap();
        rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
        fs::read(&file).unwrap()
    };
    for (bytes, cause) in [
        (b"not a database at all".repeat(100), "it is damaged"),
        (whole[..whole.len() / 2].into(), "it is damaged"),
        ([&whole[..8192], &vec![0xaa; 40_960], &whole[49_152..]].concat(), "it is damaged"),
        (changed_by("DELETE FROM waspnest_store"), "it is damaged"),
        (changed_by("DROP TABLE waspnest_store"), "another program"),
        (changed_by("UPDATE waspnest_store SET version = 99"), "version 99, from a newer waspnest"),
    ] {
        fs::write(&file, &bytes).unwrap();
        let error = node.error("run");
        assert!(error.contains("waspnest.db") && error.contains(cause), "{error}");
        assert!(fs::read(&file).unwrap() == bytes, "{cause}");
    }
    let postgres = Server::postgres("");
    let node = stop(start_on(&postgres, ""));
    postgres.psql("UPDATE waspnest_store SET version = 99");
    assert_has(node.error("run"), "version 99, from a newer waspnest");
    let error = node.with("WASPNEST_STORE", postgres.postgres_url().replace("p%40ss", "secret")).error("run");
    assert!(error.contains("password authentication failed") && !error.contains("secret"), "{error}");
}

#[test]
fn nothing_is_acknowledged_into_a_deleted_file_and_a_renamed_module_is_pointed_out() {
    let node = start("");
    node.call("account/a add 1");
    node.write(
        "waspnest.toml",
        fs::read_to_string(node.path("waspnest.toml")).unwrap().replace("module.account", "module.acct"),
    );
    let node = crash(node);
    node.await_log("the store has been used by the module account");
    node.call("acct/a add 1");
    fs::remove_file(node.path("waspnest.db")).unwrap();
    assert_has(node.error("call acct/a add 1"), "its file has been deleted");
}

#[test]
fn a_full_disk_gives_errors_and_the_node_recovers_by_itself() {
    let node = start("");
    let limit_files = |current| {
        prlimit(Pid::from_raw(node.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    limit_files(Some(1 << 20));
    let put = |key| node.begin(&format!("call vault/a put [{key}] 100000")).output();
    let (stored, (_, _, error)) = (0..).map(|key| (key, put(key))).find(|(_, output)| output.0 != Some(0)).unwrap();
    assert_has(error, "the outcome is unknown: the store has failed");
    node.await_log("the store has failed");
    assert_eq!(node.call("sink note alive"), 1);
    limit_files(None);
    node.call("vault/a put [100] 100000");
    node.await_log("the store works again");
    assert_eq!(crash(node).call("vault/a scan [] [] 0 0 100"), json!((0..stored).chain([100]).collect::<Vec<_>>()));
}

#[test]
fn a_store_that_is_away_gives_errors_and_the_node_recovers_by_itself() {
    let mut postgres = Server::postgres("");
    let node = start_on(&postgres, "");
    node.call("account/a add 1");
    postgres.end("INT");
    postgres.start();
    assert_eq!(node.call("account/a add 1"), 2);
    node.call("account/a add_after 1000 10");
    postgres.end("INT");
    for words in ["a balance", "a add 100", "new add 100"] {
        assert_has(node.error(&format!("call account/{words}")), "the store has failed");
    }
    postgres.start();
    wait_until("the reminder", || node.begin("call account/a balance").output().1 == b"12\n");
    postgres.psql("UPDATE waspnest_store SET id = 'other'");
    postgres.end("INT");
    postgres.start();
    wait_until("the node to notice", || {
        node.error("call account/a add 1").contains("another store has taken its place")
    });
}

#[test]
fn a_checkpoint_does_not_keep_the_url_of_the_store() {
    let postgres = Server::postgres("");
    let node = prepare(&format!("[node]\nstore = '{}'", postgres.postgres_url())).with("WASPNEST_STORE", "").run("");
    node.call("account/a add 1");
    node.ok("checkpoint saved");
    let node = stop(node);
    assert_has(node.error("run --restore saved"), "set WASPNEST_STORE");
    assert_eq!(node.run("--restore saved .").call("account/a balance"), 1);
}
