//! Several nodes on a real NATS server.

mod failures;
mod joining;
mod mail;
mod names;
mod servers;
mod spawning;
mod topics;

use crate::setup::*;

/// A lease that no node loses even on a busy machine, so nothing that a test sees comes from an expired lease.
pub const LONG_LEASE: &str = "[cluster]\nlease = '1min'";

/// Prepares a node that will join the cluster through `server`.
pub fn member(server: &str, names: &str, more: &str) -> Node {
    prepare(names, more).with("WASPNEST_NATS", format!("nats://{server}"))
}

pub fn members(node: &Node) -> Vec<Value> {
    serde_json::from_slice(&node.begin("nodes --json").output().1).unwrap_or_default()
}

pub fn id(node: &Node) -> String {
    wait_for("the node to join", || members(node).into_iter().find(|member| member["local"] == true))["id"]
        .as_str()
        .unwrap()
        .into()
}

pub fn await_members(nodes: &[&Node]) {
    wait_until("the nodes to know each other", || nodes.iter().all(|node| members(node).len() == nodes.len()));
}

/// Nodes that each have the probes `p` and `gate`.
pub fn cluster<const N: usize>(nats: &Server, more: &str) -> [Node; N] {
    let nodes = [(); N].map(|()| member(&nats.address(), "p gate", more).run("--workers 2"));
    await_members(&nodes.each_ref());
    nodes
}

fn address(node: &Node, name: &str) -> String {
    node.actor(name)["address"].as_str().unwrap().into()
}

/// Calls until the call works.
fn await_answer(node: &Node, words: &str) -> Value {
    wait_for(words, || serde_json::from_slice(&node.begin(&format!("call {words}")).output().1).ok())
}
