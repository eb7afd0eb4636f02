//! Connecting, listening and UDP: grants, lookups, deadlines and limits.

use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use socket2::{Domain, Socket, Type};

use crate::peer::*;
use crate::setup::*;

/// A port that is taken, and does not listen.
fn reserved_port() -> (Socket, String) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    (socket, address)
}

#[test]
fn one_actor_connects_to_another_with_bytes_or_frames() {
    let node = wired("a b", "");
    let (plain, framed) = (text(&node, "a serve [::1]:0 twice"), text(&node, "a gate 127.0.0.1:0 0 {}"));
    assert_eq!(node.call(&format!("b fetch {plain} ha 60000")), "haha");
    assert_eq!(node.call(&format!("b fetch_line {framed} hello")), "hello");
    assert_has(node.error(&format!(r#"call b fetch_line {framed} "two\nlines""#)), "cannot hold a line end");
    node.await_stat("sockets", 2);
}

#[test]
fn a_connect_that_is_refused_or_times_out_names_the_address_and_the_cause() {
    let (node, (socket, address)) = (wired("a", ""), reserved_port());
    assert_has(
        text(&node, &format!("a fetch {address} x 60000")),
        &format!("Refused: cannot connect to {address}: Conn"),
    );
    socket.listen(0).unwrap();
    let _backlog = Peer::to(&address);
    assert_eq!(
        text(&node, &format!("a fetch {address} x 50")),
        format!("TimedOut: cannot connect to {address}: timed out")
    );
    assert_has(text(&node, "a fetch 127.0.0.1 x 50"), "Invalid: `127.0.0.1` is not an address");
    assert_eq!(node.stat("sockets"), 0);
}

#[test]
fn a_slow_lookup_holds_up_nobody_and_the_next_address_is_tried() {
    let node = wired_with_faults("a b");
    let port = text(&node, "a serve 127.0.0.1:0 twice").replace("127.0.0.1", "");
    let slow: Vec<_> = (0..12).map(|_| node.begin(&format!("call b fetch slow.test{port} la 600000"))).collect();
    node.await_stat("sockets", 13);
    assert_has(text(&node, &format!("b fetch slow.test{port} x 50")), "the lookup of its name timed out");
    assert_eq!(node.call(&format!("a fetch two.test{port} do 60000")), "dodo");
    assert_has(text(&node, "a fetch none.test:1 x 60000"), "Network: cannot connect to none.test:1: failed to lookup");
    node.write("resolve", "");
    assert!(slow.into_iter().all(|call| call.json() == "lala"));
}

#[test]
fn what_is_not_granted_is_refused_with_the_line_to_add() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let node = probes_with("a", "grants.listen = ['127.0.0.1:0']\ngrants.connect = ['127.0.0.2:*']");
    let line = |grant: &str, address: &str| format!("add `grants.{grant} = [\"{address}\"]` under [module.probe]");
    assert_has(node.error("call a serve [::1]:0 twice"), &line("listen", "[::1]:0"));
    assert_has(node.error("call a udp_echo 127.0.0.2:0"), &line("listen", "127.0.0.2:0"));
    for words in ["fetch ADDRESS x 50", "udp_tell ADDRESS"] {
        let words = format!("a {}", words.replace("ADDRESS", &address.to_string()));
        assert_has(text(&node, &words), &line("connect", &address.to_string()));
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    assert_has(prepare("", "grants.listen = ['7000']").error("run"), "waspnest.toml:9: expected a host and a port");
}

#[test]
fn udp_answers_whoever_has_asked_and_reaches_whom_it_is_granted() {
    let node = wired("a", "");
    let port = text(&node, "a udp_echo [::]:0").replace("[::]", "");
    assert_eq!(node.call(&format!("a udp_ask [::1]{port} ping")), "ping");
    let (peer, mut room) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 64]);
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(node.call(&format!("a udp_tell {}", peer.local_addr().unwrap())), "ok");
    assert_eq!(peer.recv(&mut room).unwrap(), 5);

    let ungranted = probes_with("a", "grants.listen = ['127.0.0.1:0']");
    for address in [format!("127.0.0.1{port}"), text(&ungranted, "a udp_echo 127.0.0.1:0")] {
        for (sent, answer) in [("", ""), ("short", "short"), ("longer than its room", "longer t")] {
            peer.send_to(sent.as_bytes(), &address).unwrap();
            let (len, from) = peer.recv_from(&mut room).unwrap();
            assert_eq!((&room[..len], from.to_string()), (answer.as_bytes(), address.clone()));
        }
    }
}

#[test]
fn an_actor_that_hoards_sockets_meets_its_own_limit() {
    for (limit, key) in
        [("limits.sockets = 20", "`sockets` (20)"), ("limits.family_sockets = 20", "`family_sockets` (20)")]
    {
        let node = wired("a b", limit);
        assert_eq!(node.call("a hoard_sockets"), json!([20, format!("Limit: over the limit {key}")]));
        assert_eq!(Peer::to(&text(&node, "b serve 127.0.0.1:0 twice")).send("b").shut_down().rest(), b"bb");
        node.ok("kill a");
        node.await_stat("sockets", 1);
        assert_eq!(node.call("b hoard_offers"), json!([19, format!("Limit: over the limit {key}")]));
    }
}

#[test]
fn the_node_raises_its_limit_on_descriptors_and_keeps_some_for_the_cli() {
    let node = prepare("a", GRANTS);
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -Sn 50 && ulimit -Hn 200 && exec \"$0\" run", BINARY]);
    let node = node.run_by(limited);
    assert_eq!(node.call("a hoard_sockets"), json!([150, "Limit: over the limit `ulimit -Hn` (150)"]));
    assert_eq!(node.stat("sockets"), 150);
}
