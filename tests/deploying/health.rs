//! What a process manager and a load balancer learn of a node.

use std::os::unix::net::UnixDatagram;

use super::*;

fn ask(address: &str, path: &str) -> String {
    curl(&["--write-out", "%{http_code}", &format!("http://{address}{path}")])
}

#[test]
fn readiness_follows_nats_the_store_and_a_drain() {
    let (mut nats, mut postgres) = (Server::nats(""), Server::postgres(""));
    let node = prepare(&[&module("account", "accounts"), "durable = true"])
        .with("WASPNEST_NATS", format!("nats://{}", nats.address()))
        .with("WASPNEST_STORE", postgres.postgres_url())
        .run("--http 127.0.0.1:0 --metrics 127.0.0.1:0");
    let metrics = node.await_log("metrics at ").split('/').nth(2).unwrap().to_owned();
    let await_answer = |part: &str| {
        for address in [&metrics, &node.http_address()] {
            wait_until(part, || ask(address, "/readyz").contains(part));
            assert!(ask(address, "/healthz").ends_with("200"));
        }
    };
    await_answer("ok\n200");
    postgres.end("INT");
    await_answer("the store fails, or does not answer\n503");
    postgres.start();
    await_answer("ok\n200");
    nats.end("KILL");
    await_answer("NATS\nthe node is cut off from its cluster\n503");
    nats.start();
    await_answer("ok\n200");
    assert_has(node.ok("drain"), "no other node");
    await_answer("the node is draining\n503");
    assert_eq!(node.call("account/a add 1"), 1);
}

#[test]
fn systemd_hears_of_the_start_once_the_actors_run_and_of_the_stop() {
    let node = prepare(&[&module("counter", "counter"), &actor("c", "counter")]);
    let (path, mut notice) = (node.path("notify"), [0; 64]);
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut next =
        || systemd.recv(&mut notice).map(|len| String::from_utf8_lossy(&notice[..len]).into_owned()).unwrap();
    let node = node.with("NOTIFY_SOCKET", path.display()).run("");
    assert_eq!((next(), node.stat("actors")), ("READY=1".into(), 1));
    node.ok("stop");
    assert_eq!(next(), "STOPPING=1");
}
