//! What the size of a turn does to throughput, and to the latency of a bystander.

use waspnest_harness::{Node, root};

use crate::speed::{RING, RUNS, rate};
use crate::{Bench, latency, median};

const SETTINGS: [(&str, usize); 8] =
    [("[-1]", 32), ("[0]", 32), ("[1]", 32), ("[2]", 32), ("[3]", 32), ("'spread'", 32), ("[0]", 8), ("[0]", 256)];

fn node(bench: &Bench, (weights, throughput): (&str, usize)) -> Node {
    let (node, actors) = (bench.place(), root().join("actors"));
    let actors = actors.display();
    let manifest = format!(
        "node = {{ workers = 2, weights = {weights}, throughput = {throughput} }}
        limits.call_timeout = '10min'
        module.bench = {{ crate = '{actors}/bench', grants.spawn = ['peer'] }}
        module.peer.crate = '{actors}/bench/peer'
        module.echo = {{ crate = '{actors}/echo', grants = {{ spawn = ['connection'], listen = ['127.0.0.1:0'] }} }}
        module.connection.crate = '{actors}/echo/connection'
        actor = [{{ name = 'bench' }}, {{ name = 'echo', args = ['127.0.0.1:0'] }}]"
    );
    node.write("waspnest.toml", manifest);
    node.run("")
}

pub fn run(bench: &Bench) {
    let rounds: Vec<_> = (0..RUNS).map(|_| SETTINGS.map(|setting| rate(&node(bench, setting), RING))).collect();
    println!("{:<10}{:>11}{:>12}{:>10}{:>10}", "weights", "throughput", "ring /s", "p50", "p99");
    for (index, setting @ (weights, throughput)) in SETTINGS.into_iter().enumerate() {
        let (node, hops) = (node(bench, setting), median(rounds.iter().map(|round| round[index]).collect()));
        node.ok(&format!("send bench ring 1000 100 {}", u32::MAX));
        let [p50, p99] = latency::measure(&node);
        println!("{weights:<10}{throughput:>11}{hops:>12.0}{p50:>10.2?}{p99:>10.2?}");
    }
}
