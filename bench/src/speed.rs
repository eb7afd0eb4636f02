//! The rates that are compared with Erlang's. Runs of the two alternate, each in a new process.

use waspnest_harness::Node;

use crate::{Bench, echo, erlang, median};

pub const RUNS: usize = 5;

const WORKLOADS: [(&str, &str); 4] = [
    ("call", "calls 1000000"),
    ("pairs", "pairs 100 20000"),
    ("ring", "ring 1000 100 50000"),
    ("spawn", "spawn 10000"),
];

/// Runs a method of the `bench` actor.
pub fn rate(node: &Node, method: &str) -> f64 {
    let run = node.call(&format!("bench {method}"));
    run["count"].as_f64().unwrap() / run["seconds"].as_f64().unwrap()
}

pub fn run(bench: &Bench) {
    println!("{:<8}{:>14}{:>14}{:>8}", "", "waspnest /s", "Erlang /s", "ratio");
    for (name, method) in WORKLOADS.into_iter().filter(|(name, _)| bench.wants(name)) {
        compare(bench, name, || rate(&bench.node(2), method), |peer| erlang::rate(&mut peer.command(name)));
    }
    if bench.wants("echo") {
        let load = echo::Load::build();
        compare(bench, "echo", || load.on_ours(bench), |peer| load.on_theirs(peer));
    }
}

fn compare(bench: &Bench, name: &str, ours: impl Fn() -> f64, theirs: impl Fn(&erlang::Erlang) -> f64) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (ours(), bench.erlang.as_ref().map(&theirs))).unzip();
    let (ours, theirs) = (median(ours), theirs.into_iter().collect::<Option<_>>().map(median));
    let beside = theirs.map(|theirs| format!("{theirs:>14.0}{:>8.2}", ours / theirs));
    println!("{name:<8}{ours:>14.0}{}", beside.unwrap_or_default());
}
