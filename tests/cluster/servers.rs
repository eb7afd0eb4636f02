//! NATS as it is run in earnest: with permissions, quotas, several servers and power cuts.

use std::net::TcpListener;
use std::process::Command;

use super::*;

/// The permissions that the docs give.
fn documented_permissions() -> &'static str {
    let docs = include_str!("../../docs/cluster.md");
    docs[docs.find("permissions: {").unwrap()..].split("```").next().unwrap()
}

fn guarded(permissions: &str, limits: &str) -> (Server, String) {
    let user = format!("{{ user: wasp, password: nest, {permissions} }}");
    let nats = Server::nats(&format!("accounts {{ A {{ jetstream: {limits}, users: [{user}] }} }}"));
    let server = format!("wasp:nest@{}", nats.address());
    (nats, server)
}

#[test]
fn the_documented_permissions_are_enough_also_in_an_account_that_demands_sizes() {
    let (_nats, server) = guarded(documented_permissions(), "{ max_file: 20M, max_bytes_required: true }");
    let [a, b] = [(); 2].map(|()| member(&server, "p", "").run(""));
    a.ok("spawn counter --name @score");
    assert_eq!(b.call("@score add 1"), 1);
    a.ok("stop");
    assert!(![a, b].iter().any(|node| node.log().contains("NATS says")));
}

#[test]
fn a_violation_of_permissions_is_reported() {
    let without = |subject: &str| guarded(&documented_permissions().replacen(subject, "other", 1), "enabled");
    let (_nats, server) = without("$JS.API.>");
    assert_has(
        member(&server, "", "[cluster]\nlease = '1s'").error("run").to_lowercase(),
        "permissions violation for publish",
    );
    let (_nats, server) = without("waspnest.default.*");
    let [a, _b] = [(); 2].map(|()| member(&server, "p", "").run(""));
    assert_has(a.await_log("NATS says").to_lowercase(), "permissions violation");
}

#[test]
fn a_store_that_loses_its_last_writes_gives_no_name_two_owners() {
    let mut nats = Server::nats("");
    let [a, b] = cluster(&nats, "[cluster]\nlease = '8s'");
    let copy = |from: &str, to: &str, nats: &Server| {
        output(Command::new("cp").arg("-a").arg(nats.path(from)).arg(nats.path(to)))
    };
    nats.signal("STOP");
    copy("jetstream", "old", &nats);
    nats.signal("CONT");
    assert_eq!(a.call("p register @x null"), "ok");
    a.call("p note_loss @x");
    assert_eq!(a.call("gate register @y null"), "ok");
    nats.end("KILL");
    std::fs::remove_dir_all(nats.path("jetstream")).unwrap();
    copy("old", "jetstream", &nats);
    nats.start();
    wait_until("the name to be free", || b.begin("call p register @x null").output().1 == b"\"ok\"\n");
    assert_says(a.call("p notes"), "lost @x");
    a.await_log("NATS has lost its latest records");
    await_members(&[&a, &b]);
    let owners = [&a, &b].map(|node| await_answer(node, "p lookup @x"));
    assert_eq!(owners, [(); 2].map(|()| json!(address(&b, "p"))));
    assert_eq!(await_answer(&b, "p lookup @y"), address(&a, "gate"));
}

fn three_servers() -> [Server; 3] {
    let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|port| port.local_addr().unwrap());
    let routes = ports.map(|port| format!("nats://{port}")).join(", ");
    ports.map(|port| {
        Server::nats(&format!(
            "server_name: s{}\ncluster {{ name: c, listen: \"{port}\", routes: [{routes}] }}",
            port.port()
        ))
    })
}

/// Whether every stream has a leader and all of its replicas, as one server sees it.
fn is_healthy(server: &Server) -> bool {
    let ask = async {
        let jetstream = async_nats::jetstream::new(async_nats::connect(server.address()).await.ok()?);
        for purpose in ["live", "ids"] {
            let stream = jetstream.get_stream(format!("KV_waspnest_{purpose}_default")).await.ok()?;
            let replicas = &stream.cached_info().cluster.as_ref()?.replicas;
            (replicas.iter().filter(|replica| replica.current).count() == 2).then_some(())?;
        }
        Some(())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(ask).is_some()
}

#[test]
fn a_rolling_restart_of_nats_costs_no_singleton() {
    let mut servers = three_servers();
    let urls = servers.each_ref().map(Server::address).join(",nats://");
    let docs = include_str!("../../docs/cluster.md");
    let settings = docs[docs.find("[cluster]\nreplicas").unwrap()..].split("```").next().unwrap();
    let more = format!("[[actor]]\nname = '@counter'\n{settings}");
    wait_until("an election", || {
        servers.iter().any(|server| server.log().contains("JetStream cluster new metadata leader"))
    });
    // The buckets start with one replica, and three nodes race to raise them.
    member(&urls, "", "").run("").ok("stop");
    let start = || member(&urls, "", &more).run("");
    let nodes = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(start)).map(|node| node.join().unwrap()));
    await_members(&nodes.each_ref());
    for (restarts, signal) in (1..).zip(["INT", "KILL", "INT"]) {
        wait_until("the servers to agree", || servers.iter().all(is_healthy));
        servers[restarts - 1].end(signal);
        // Every node must get a renewal through and see it, without that server.
        for (n, node) in nodes.iter().enumerate() {
            let spawn = format!("spawn counter --name @n{restarts}{n}");
            wait_until("a name to be given", || node.begin(&spawn).output().0 == Some(0));
            await_answer(&nodes[(n + 1) % 3], &format!("@n{restarts}{n} total"));
        }
        servers[restarts - 1].start();
        wait_until("mail to flow", || nodes.iter().all(|node| node.begin("call @counter total").output().0 == Some(0)));
        assert_eq!(nodes[restarts - 1].call("@counter add 1"), restarts);
    }
    nodes.iter().for_each(|node| assert!(!node.log().contains("cut off"), "{}", node.log()));
}
