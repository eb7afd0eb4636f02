//! A deploy to many actors, and what a bystander notices of it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use waspnest_harness::wait_until;

use crate::{Bench, median};

const ACTORS: u64 = 100_000;
const RUNS: usize = 3;
const PAUSE: Duration = Duration::from_millis(1);

pub fn run(bench: &Bench) {
    let node = bench.place();
    let files = node.ok("build @/actors/bench") + "\n" + &node.ok("build @/actors/echo");
    let file = |name: &str| files.lines().find(|file| file.rsplit('/').next().unwrap().starts_with(name)).unwrap();
    node.write(
        "waspnest.toml",
        format!(
            "[node]\nmemory = '1 TiB'\nhibernate_after = '1s'\n\
             [limits]\ncall_timeout = '10min'\nchildren = 1000000\nfamily_memory = '1 TiB'\n\
             [module.bench]\nfile = '{}'\ngrants.spawn = ['counter']\n[module.counter]\nfile = 'counter.wasm'\n\
             [module.echo]\nfile = '{}'\ngrants = {{ listen = ['127.0.0.1:0'], spawn = ['connection'] }}\n\
             [module.connection]\nfile = '{}'\n\
             [[actor]]\nname = 'bench'\n[[actor]]\nname = 'echo'\nargs = ['127.0.0.1:0']",
            file("bench.wasm"),
            file("echo.wasm"),
            file("echo_connection")
        ),
    );
    let mut code = std::fs::read(file("counter")).unwrap();
    node.write("counter.wasm", &code);
    let node = node.run("--workers 2");
    node.call(&format!("bench populate {ACTORS}"));
    let mut stream = TcpStream::connect(node.listening_at()).unwrap();
    stream.set_nodelay(true).unwrap();

    let mut figures = [const { Vec::new() }; 4];
    for _ in 0..RUNS {
        wait_until("the actors to hibernate", || node.stat("hibernated") >= ACTORS);
        // An empty custom section makes it other code.
        code.extend(b"\0\x01\0");
        node.write("counter.wasm", &code);
        let (began, mut times) = (Instant::now(), Vec::new());
        std::thread::scope(|scope| {
            let deploy = scope.spawn(|| assert!(node.ok("deploy").contains(&format!("{ACTORS} upgraded"))));
            while !deploy.is_finished() {
                std::thread::sleep(PAUSE);
                let asked = Instant::now();
                stream.write_all(&[0; 16]).and_then(|()| stream.read_exact(&mut [0; 16])).unwrap();
                times.push(asked.elapsed().as_secs_f64() * 1e3);
            }
        });
        times.sort_by(f64::total_cmp);
        let at = |share: f64| times[((times.len() - 1) as f64 * share) as usize];
        figures
            .iter_mut()
            .zip([began.elapsed().as_secs_f64(), at(0.5), at(0.99), at(1.0)])
            .for_each(|(all, one)| all.push(one));
    }
    assert_eq!(node.call("bench verify"), ACTORS);
    let ([seconds, p50, p99, max], peak) = (figures.map(median), node.status("VmHWM") >> 10);
    println!("a deploy to {ACTORS} hibernated actors: {seconds:.1} s, with a peak of {peak} MiB");
    println!("  a bystander meanwhile: p50 {p50:.2} ms, p99 {p99:.2} ms, at most {max:.1} ms");
}
