//! What a node costs when it has nothing to do.

use std::time::Duration;

use crate::Bench;

pub fn run(bench: &Bench) {
    const TIME: Duration = Duration::from_secs(3);
    let node = bench.node(2);
    node.call("bench spawn 1000");
    // The spare instances that the spawns have left are dropped meanwhile.
    std::thread::sleep(TIME);
    let before = node.processor_time();
    std::thread::sleep(TIME);
    let share = node.processor_time().saturating_sub(before).div_duration_f64(TIME);
    println!("idle: {:.3}% of a core, with 1,000 actors", share * 100.0);
}
