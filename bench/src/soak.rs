//! 100,000 crashes and restarts beside steady traffic. The guest checks each message and call.

use std::time::Instant;

use crate::Bench;

pub fn run(bench: &Bench) {
    let node = bench.place().run("@/bench/soak --workers 2");
    let (began, mut crashes, mut messages) = (Instant::now(), 0, 0);
    let mut round = || {
        let round = node.call("soak round 10000 --timeout 10min");
        crashes += round["crashes"].as_u64().unwrap();
        messages += round["healthy_messages"].as_u64().unwrap();
        (node.memory() as f64 / f64::from(1 << 20), node.status("Threads"), node.descriptors())
    };
    let sizes = [(); 10].map(|()| round());
    let strays = node.stat("discarded_replies") + node.stat("dead_letters");
    assert_eq!((strays, node.stat("spawned")), (0, 12 + crashes));
    println!(
        "soak: {crashes} crashes and restarts in {:.1?}, beside {messages} messages of which none was lost",
        began.elapsed()
    );
    let [first, .., last] = sizes;
    println!("  MiB, threads and descriptors: {first:.1?} after the first tenth, {last:.1?} at the end");
    assert!(last.0 < first.0 + 4.0 && last.1 <= first.1 + 2 && last.2 <= first.2 + 1, "the node has grown");
}
