//! How long an answer takes while other actors keep the workers busy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use waspnest_harness::{Node, json};

use crate::Bench;

const SPINNERS: usize = 8;

/// The pause is not a multiple of the node's slice, so calls come at every point of one.
const PAUSE: Duration = Duration::from_micros(1300);

pub fn of_calls(bench: &Bench) {
    for pairs in [1, 100] {
        let times = bench.node(2).call(&format!("bench latency {pairs} 100000"));
        let times = [0, 1, 2].map(|index| Duration::from_secs_f64(times[index].as_f64().unwrap()));
        println!("a call's latency, p50, p99 and p99.9, as one of {pairs} pairs: {times:.2?}");
    }
}

pub fn beside_spinners(bench: &Bench) {
    let node = bench.place().with("LISTEN", "127.0.0.1:0").run("@/actors/echo --workers 2");
    let faulty = node.ok("build @/actors/faulty");
    println!("latency, p50 and p99, alone: {:.2?}", measure(&node));
    for n in 0..SPINNERS {
        node.ok(&format!("spawn {faulty} --name s{n}"));
        node.ok(&format!("send s{n} spin"));
    }
    (0..SPINNERS).for_each(|n| node.await_actor(&format!("s{n}"), "state", json!("running-long")));
    let [p50, p99] = measure(&node);
    println!("  beside {SPINNERS} actors that spin: {:.2?}", [p50, p99]);
    assert!(p99 < Duration::from_millis(20), "spinning actors hold up a healthy one");
    assert!((0..SPINNERS).all(|n| node.actor(&format!("s{n}"))["state"] == "running-long"));
}

/// The 50th and 99th percentile of a round trip to `actors/echo`.
pub fn measure(node: &Node) -> [Duration; 2] {
    let mut stream = TcpStream::connect(node.listening_at()).unwrap();
    stream.set_nodelay(true).unwrap();
    let call = |_| {
        std::thread::sleep(PAUSE);
        let began = Instant::now();
        stream.write_all(&[0; 16]).and_then(|()| stream.read_exact(&mut [0; 16])).unwrap();
        began.elapsed()
    };
    let mut times: Vec<_> = (0..1500).map(call).collect();
    times.sort();
    [times[times.len() / 2], times[times.len() * 99 / 100]]
}
