//! Durable actors over HTTP, beside Durable Objects on workerd, a million of them with reminders, and their move
//! from a node that has died.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use waspnest_harness::{Client, Node, PATIENCE, Server, TOKEN, install, json, output, root, wait_until};

use crate::{Bench, median};

const RUNS: usize = 3;

/// Connections and keys.
const ROWS: [(u32, u32); 4] = [(1, 1), (64, 1), (64, 1000), (64, 100_000)];

const SERVE: &str = "--workers 2 --http 127.0.0.1:0";

/// One run of `wrk`.
struct Load {
    requests: f64,
    rate: f64,
    /// The 50th and 99th percentiles, in milliseconds.
    latency: [f64; 2],
    /// How many syncs the requests took, where that is known.
    syncs: Option<u64>,
}

fn wrk(url: &str, (connections, keys): (u32, u32)) -> Load {
    let mut command = Command::new("wrk");
    command.args(["-t1", "-d5s", "--timeout", "10s", "--latency", "-c", &connections.to_string()]);
    command.args(["-H", &format!("Authorization: Bearer {TOKEN}"), "-s"]).arg(root().join("bench/peers/keys.lua"));
    let report = output(command.args([url, "--", &keys.to_string()]));
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let words: Vec<_> = report.split_whitespace().collect();
    let beside = |word: &str, offset: isize| {
        words[words.iter().rposition(|found| *found == word).unwrap().strict_add_signed(offset)]
    };
    let milliseconds = |percentile| {
        let time = beside(percentile, 1);
        let (number, unit) = time.split_at(time.find(char::is_alphabetic).unwrap());
        number.parse::<f64>().unwrap()
            * 1000_f64.powi(["us", "ms", "s"].iter().position(|known| *known == unit).unwrap() as i32 - 1)
    };
    let (requests, rate) = (beside("requests", -1).parse().unwrap(), beside("Requests/sec:", 1).parse().unwrap());
    Load { requests, rate, latency: ["50%", "99%"].map(milliseconds), syncs: None }
}

fn on_ours(place: Node, row: (u32, u32)) -> Load {
    let node = place.run(&format!("@/actors/accounts {SERVE}"));
    let load = wrk(&format!("http://{}/call/account", node.http_address()), row);
    Load { syncs: Some(node.stat("syncs")), ..load }
}

/// Installs workerd from its makers' package, if npm is there.
fn find_workerd() -> Option<PathBuf> {
    let folder = root().join("target/peers");
    let mut npm = Command::new("npm");
    let installed = npm.args(["install", "--silent", "--no-save", "--prefix"]).arg(&folder).arg("workerd").status();
    installed.is_ok_and(|status| status.success()).then(|| folder.join("node_modules/workerd/bin/workerd"))
}

fn on_workerd(bench: &Bench, workerd: &PathBuf, row: (u32, u32)) -> Load {
    let (place, address) = (bench.place(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let mut command = Command::new(workerd);
    command.arg("serve").arg(root().join("bench/peers/counter.capnp")).stderr(Stdio::null());
    command.args([
        "--directory-path",
        &format!("disk={}", place.path("").display()),
        "--socket-addr",
        &format!("http={address}"),
    ]);
    let mut server = command.spawn().unwrap();
    wait_until("workerd to listen", || TcpStream::connect(address).is_ok());
    let load = wrk(&format!("http://{address}/counter"), row);
    server.kill().and_then(|()| server.wait()).unwrap();
    load
}

pub fn rows(bench: &Bench) {
    install("debian", "install wrk");
    waspnest_harness::allow_all_descriptors();
    let (workerd, postgres) = (find_workerd(), Server::postgres_that_syncs());
    for row @ (connections, keys) in ROWS {
        let [mut theirs, mut on_sqlite, mut on_postgres] = [(); 3].map(|()| Vec::new());
        for _ in 0..RUNS {
            theirs.extend(workerd.as_ref().map(|workerd| on_workerd(bench, workerd, row)));
            on_sqlite.push(on_ours(bench.place(), row));
            postgres.psql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
            on_postgres.push(on_ours(bench.place().with("WASPNEST_STORE", postgres.postgres_url()), row));
        }
        let of = |loads: &[Load], read: &dyn Fn(&Load) -> f64| median(loads.iter().map(read).collect());
        let peer = (!theirs.is_empty()).then(|| of(&theirs, &|load| load.rate));
        for (name, loads) in [("workerd", theirs), ("SQLite", on_sqlite), ("PostgreSQL", on_postgres)] {
            let Some(first) = loads.first() else { continue };
            let (rate, [p50, p99]) =
                (of(&loads, &|load| load.rate), [0, 1].map(|index| of(&loads, &|load| load.latency[index])));
            print!(
                "durable, {connections} connections, {keys} keys, {name}: {rate:.0} a second, p50 {p50:.2} ms, p99 {p99:.2} ms"
            );
            if first.syncs.is_some() {
                print!(", {:.1} calls a sync", of(&loads, &|load| load.requests / load.syncs.unwrap_or(1) as f64));
                peer.inspect(|peer| print!(", {:.1} times workerd", rate / peer));
            }
            println!();
        }
    }
}

/// Times how long the keys of a node that is killed or frozen are out of reach.
pub fn takeover(bench: &Bench) {
    let (nats, postgres) = (Server::nats(""), Server::postgres_that_syncs());
    let start = || {
        let place = bench.place().with("WASPNEST_NATS", format!("nats://{}", nats.address()));
        place.with("WASPNEST_STORE", postgres.postgres_url()).run(&format!("@/actors/accounts {SERVE}"))
    };
    let survivor = start();
    let mut client = Client::connect(&survivor.http_address(), PATIENCE).unwrap();
    let mut reach_all = || {
        for key in 0..20 {
            wait_until("an answer", || {
                client.post(&format!("/call/account/{key}/add"), &json!([1]), None).unwrap().0 == 200
            });
        }
    };
    let mut time = |signal| {
        let doomed = start();
        wait_until("keys to move", || {
            reach_all();
            doomed.stat("active") > 0
        });
        doomed.signal(signal);
        let began = Instant::now();
        reach_all();
        began.elapsed().as_secs_f64()
    };
    let times = ["KILL", "STOP", "KILL", "STOP", "KILL"].map(&mut time);
    println!("takeover: all keys answer after {:.1} s at the most", times.into_iter().fold(0.0, f64::max));
}

pub fn million_keys(bench: &Bench) {
    const KEYS: usize = 1_000_000;
    const CLIENTS: usize = 64;
    const DAY_MS: usize = 86_400_000;
    // A manifest with the module's file, since the restart should not wait for cargo.
    let place = bench.place();
    let file = place.ok("build @/actors/accounts");
    place.write("waspnest.toml", format!("[module.account]\nfile = '{file}'\ndurable = true\nexpose = true"));
    let (mut node, began) = (place.run(SERVE), Instant::now());
    std::thread::scope(|scope| {
        for first in 0..CLIENTS {
            let mut client = Client::connect(&node.http_address(), PATIENCE).unwrap();
            scope.spawn(move || {
                // Multiplying by a prime visits all keys, in a scattered order.
                for key in (first..KEYS).step_by(CLIENTS).map(|count| count * 7919 % KEYS) {
                    let answer =
                        client.post(&format!("/call/account/k{key}/add_after"), &json!([DAY_MS + key, 1]), None);
                    assert_eq!(answer.unwrap().0, 200);
                }
            });
        }
    });
    let (rate, peak) = (KEYS as f64 / began.elapsed().as_secs_f64(), node.status("VmHWM") >> 10);
    let size = node.path("waspnest.db").metadata().unwrap().len() >> 20;
    println!(
        "keys: 1,000,000 with a reminder each, {rate:.0} a second; the node's peak is {peak} MiB, and the file has {size} MiB"
    );

    let mut restarts = Vec::new();
    for round in 0..5 {
        node.signal("KILL");
        node.await_end();
        let began = Instant::now();
        node = node.run(SERVE);
        assert_eq!(node.call("account/k500000 add 1"), round + 1);
        restarts.push(began.elapsed());
    }
    assert_eq!(node.ok("store keys account").lines().count(), KEYS);
    println!(
        "keys: after a kill, the node answers in {:.2} s",
        median(restarts.iter().map(Duration::as_secs_f64).collect())
    );
}
