//! What a tenant notices of a busy one, how the processor is divided, and what an idle tenant costs.

use std::time::{Duration, Instant};

use waspnest_harness::{Node, root, wait_until};

use crate::{Bench, latency, median};

const RUNS: usize = 3;
const CROWD: usize = 5000;
const KILLS: usize = 21;
const TENANTS: usize = 1000;
const WINDOW: Duration = Duration::from_secs(5);

pub fn run(bench: &Bench) {
    beside_a_crowd(bench);
    shares(bench);
    idle(bench);
}

fn start(bench: &Bench, tables: &str) -> Node {
    let node = bench.place();
    node.write("waspnest.toml", tables);
    node.ok("pack @/actors/bench/busy --output busy.wasp");
    node.run("--workers 2")
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn beside_a_crowd(bench: &Bench) {
    let folder = root().join("actors/echo").display().to_string();
    let echo = format!(
        "[module.echo]\ncrate = '{folder}'\ngrants = {{ listen = ['127.0.0.1:0'], spawn = ['connection'] }}\n\
         [module.connection]\ncrate = '{folder}/connection'\n[[actor]]\nname = 'echo'\nargs = ['127.0.0.1:0']"
    );
    let runs = [(); RUNS].map(|()| {
        let node = start(bench, "[tenant.busy]\n[tenant.quiet]\ngrants.listen = ['127.0.0.1:*']");
        node.ok("deploy --tenant busy busy.wasp");
        node.write("echo.toml", &echo);
        node.ok("pack echo.toml --output echo.wasp");
        node.ok("deploy --tenant quiet echo.wasp");
        node.call(&format!("--tenant busy busy start {CROWD} 3000 997 --timeout 1min"));
        let [p50, p99] = latency::measure(&node).map(millis);
        let crowd = node.begin("ps --json --tenant busy").json();
        let mut kills = Vec::from_iter((1..=KILLS).map(|index| {
            let began = Instant::now();
            node.ok(&format!("kill --tenant busy {}", crowd[index * (CROWD / KILLS)]["address"].as_str().unwrap()));
            millis(began.elapsed())
        }));
        kills.sort_by(f64::total_cmp);
        let time = |command| {
            Some(Instant::now()).inspect(|_| _ = node.ok(command)).map_or(0.0, |began| millis(began.elapsed()))
        };
        [p50, p99, kills[KILLS / 2], kills[KILLS - 1], time("ps"), time("stop")]
    });
    let [p50, p99, kill, slowest_kill, ps, stop] =
        std::array::from_fn(|index| median(runs.map(|run| run[index]).into()));
    println!("beside a tenant with {CROWD} busy actors, a quiet one: p50 {p50:.2} ms, p99 {p99:.2} ms");
    println!("  `kill` {kill:.0} ms, and at most {slowest_kill:.0} ms; `ps` {ps:.0} ms; `stop` {stop:.0} ms");
    assert!(p99 < 20.0 && slowest_kill < 100.0, "a busy tenant holds others up");
}

fn shares(bench: &Bench) {
    let node = start(bench, "[tenant.one]\nshare = 1\n[tenant.three]\nshare = 3");
    for (tenant, count) in [("one", 1000), ("three", 10)] {
        node.ok(&format!("deploy --tenant {tenant} busy.wasp"));
        node.call(&format!("--tenant {tenant} busy start {count} 3000 0 --timeout 1min"));
    }
    // The actors' own meters are apart from the account by which the scheduler decides.
    let used = |tenant| -> f64 {
        let actors = node.begin(&format!("ps --json --tenant {tenant}")).json();
        actors.as_array().unwrap().iter().map(|actor| actor["cpu_seconds"].as_f64().unwrap()).sum()
    };
    let ratio = median(Vec::from([(); RUNS].map(|()| {
        let before = ["one", "three"].map(used);
        std::thread::sleep(WINDOW);
        let after = ["one", "three"].map(used);
        (after[1] - before[1]) / (after[0] - before[0])
    })));
    println!("a share of 3 with 10 actors gets {ratio:.2} times the processor of a share of 1 with 1,000");
    assert!((2.7..3.3).contains(&ratio), "the shares are not kept");
}

/// Each tenant's counter is other code, as an upload would be.
fn idle(bench: &Bench) {
    let node = start(bench, "[node]\nhibernate_after = '1s'");
    let mut code = std::fs::read(node.ok("build @/actors/counter")).unwrap();
    let settled = || {
        wait_until("the actors to hibernate", || node.stat("hibernated") == node.stat("actors"));
        std::thread::sleep(Duration::from_secs(2));
        node.memory() as f64
    };
    let mut marks = vec![settled()];
    node.write("waspnest.toml", String::from_iter((0..TENANTS).map(|number| format!("[tenant.t{number}]\n"))));
    node.ok("deploy");
    marks.push(settled());
    let began = Instant::now();
    for number in 0..TENANTS {
        // An empty custom section makes it other code.
        code.extend(b"\0\x01\0");
        node.write("counter.wasm", &code);
        node.ok(&format!("deploy --tenant t{number} counter.wasm"));
        assert_eq!(node.call(&format!("--tenant t{number} counter add 1")), 1);
    }
    let each = millis(began.elapsed()) / TENANTS as f64;
    marks.push(settled());
    let [empty, deployed] = [marks[1], marks[2]].map(|mark| (mark - marks[0]) / TENANTS as f64 / 1024.0);
    println!(
        "{TENANTS} idle tenants: {empty:.1} KiB each with a table, and {deployed:.0} KiB with a counter of their own code"
    );
    println!("  a deploy and its first call take {each:.0} ms");
}
