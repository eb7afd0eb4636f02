//! Durable actors, on SQLite and on a real PostgreSQL server.

mod cluster;
mod faults;
mod http;
mod life;
mod rules;
mod simulation;
mod stores;
mod work;

use crate::setup::*;

/// Writes a manifest with the durable modules `account` and `vault`, and the ordinary actor `sink`, which has the code of
/// `vault`. `more` goes under `[module.vault]`, until it starts another table.
fn prepare(more: &str) -> Node {
    let (accounts, vault, node) = (guest("accounts"), guest("vault"), place());
    node.write(
        "waspnest.toml",
        format!(
            "[limits]\ncall_timeout = '1min'\ntime = '10min'\nretry_delay = '10ms'\n\
             [module.account]\nfile = '{accounts}'\ndurable = true\nexpose = true\n[module.plain]\nfile = '{vault}'\n\
             [[actor]]\nname = 'sink'\nmodule = 'plain'\nexpose = ['note']\n\
             [module.vault]\nfile = '{vault}'\ndurable = true\nexpose = true\n\
             grants = {{ listen = ['127.0.0.1:0'], connect = ['127.0.0.1:*'] }}\n{more}"
        ),
    );
    node
}

const RUN: &str = "--workers 2 --http 127.0.0.1:0";

fn start(more: &str) -> Node {
    prepare(more).run(RUN)
}

fn start_on(postgres: &Server, more: &str) -> Node {
    prepare(more).with("WASPNEST_STORE", postgres.postgres_url()).run(RUN)
}

/// Runs a test on a node with each kind of store.
fn on_both(more: &str, test: impl Fn(Node)) {
    test(start(more));
    test(start_on(&Server::postgres(""), more));
}

/// Kills the node, and starts it again.
fn crash(mut node: Node) -> Node {
    node.signal("KILL");
    node.await_end();
    node.run(RUN)
}

#[track_caller]
fn notes(node: &Node, target: &str) -> Vec<String> {
    serde_json::from_value(node.call(&format!("{target} notes"))).unwrap()
}

/// What the store has of a vault's notes. This activates nothing.
fn stored_notes(node: &Node, target: &str) -> Value {
    serde_json::from_slice::<Value>(&node.begin(&format!("state {target}")).output().1).unwrap_or_default()["notes"]
        .take()
}

#[track_caller]
fn await_stored(node: &Node, target: &str, notes: Value) {
    wait_until(&format!("{target} to have stored {notes}"), || stored_notes(node, target) == notes);
}

#[track_caller]
fn await_parked(node: &Node, count: usize) -> Vec<Value> {
    wait_for("parked work", || {
        node.begin("store parked --json").json().as_array().filter(|all| all.len() == count).cloned()
    })
}

/// Has a vault hold its mail until it is killed.
fn hang(node: &Node, target: &str) {
    node.ok(&format!("send {target} hang"));
    // Hibernation changes the state that `ps` shows, and not the count.
    wait_until("the handler to begin", || node.actor(target)["messages"].as_u64() > Some(0));
}

fn client(node: &Node) -> Client {
    Client::connect(&node.http_address(), PATIENCE).unwrap()
}
