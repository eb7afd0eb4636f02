//! Calls between two nodes, beside plain request-reply between two processes on the same NATS server.

use std::process::{Command, Stdio};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use waspnest_harness::{Node, Server, wait_until};

use crate::speed::{RUNS, rate};
use crate::{Bench, median};

/// With this argument in place of the binary's path, the benchmark runs as the responding process.
pub const RESPONDER: &str = "--respond";

/// One thread is faster here than several.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

pub fn respond(server: &str) {
    block_on(async {
        let client = async_nats::connect(server).await.unwrap();
        let mut requests = client.subscribe("echo").await.unwrap();
        while let Some(request) = requests.next().await {
            client.publish(request.reply.unwrap(), request.payload).await.unwrap();
        }
    });
}

fn plain(nats: &Server, at_once: u32, each: u32) -> f64 {
    let mut responder = Command::new(std::env::current_exe().unwrap());
    let mut responder = responder.args([RESPONDER, &nats.address()]).stdin(Stdio::null()).spawn().unwrap();
    let rate = block_on(async {
        let client = async_nats::connect(nats.address()).await.unwrap();
        while client.request("echo", "".into()).await.is_err() {}
        let ask = |client: async_nats::Client| async move {
            for number in 0..each {
                let bytes = u128::from(number).to_le_bytes();
                assert_eq!(*client.request("echo", bytes.to_vec().into()).await.unwrap().payload, bytes);
            }
        };
        let began = Instant::now();
        join_all((0..at_once).map(|_| tokio::spawn(ask(client.clone())))).await.into_iter().for_each(Result::unwrap);
        f64::from(at_once * each) / began.elapsed().as_secs_f64()
    });
    responder.kill().and_then(|()| responder.wait()).unwrap();
    rate
}

fn await_members(node: &Node, count: usize) {
    wait_until("the members", || node.begin("nodes --json").json().as_array().unwrap().len() == count);
}

fn two_nodes(bench: &Bench, nats: &Server, name: String) -> [Node; 2] {
    let place =
        || bench.place().with("WASPNEST_NATS", format!("nats://{}", nats.address())).with("WASPNEST_CLUSTER", &name);
    let nodes = [(); 2].map(|()| place().run("@/actors/bench --workers 2"));
    await_members(&nodes[0], 2);
    nodes
}

pub fn calls(bench: &Bench) {
    let nats = Server::nats("");
    for (pairs, sequences, each) in [(1, 1, 10_000), (1, 100, 3_000), (100, 1, 3_000)] {
        let at_once = pairs * sequences;
        let ours = |run| {
            let nodes = two_nodes(bench, &nats, format!("calls-{pairs}-{sequences}-{run}"));
            rate(&nodes[0], &format!("remote {pairs} {sequences} {each}"))
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|run| (ours(run), plain(&nats, at_once, each))).unzip();
        let (ours, theirs) = (median(ours), median(theirs));
        println!(
            "remote calls, {at_once} at once in {pairs} pair(s): {ours:.0} /s; plain NATS: {theirs:.0} /s; ratio {:.2}",
            ours / theirs
        );
    }
}

pub fn failover(bench: &Bench) {
    let nats = Server::nats("");
    let notice = |run| {
        let [left, killed] = two_nodes(bench, &nats, format!("failover-{run}"));
        let began = Instant::now();
        killed.signal("KILL");
        await_members(&left, 1);
        began.elapsed()
    };
    println!("a killed node is noticed after {:.2?} at the most", (0..RUNS).map(notice).max().unwrap());
}
