//! TCP connections that come in: their bytes, their ends, and their way between actors.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use crate::peer::*;
use crate::setup::*;
use crate::wat;

fn serve(node: &Node, service: &str) -> String {
    text(node, &format!("a serve 127.0.0.1:0 {service}"))
}

#[test]
fn a_peer_that_shuts_down_its_side_gets_its_whole_reply_over_ipv4_and_ipv6() {
    let node = wired("a", "");
    let port = text(&node, "a serve [::]:0 twice").replace("[::]", "");
    for host in ["127.0.0.1", "[::1]"] {
        let sent = pattern(3_000_000);
        assert!(Peer::to(&format!("{host}{port}")).send(&sent).shut_down().rest() == sent.repeat(2));
    }
    node.await_stat("sockets", 1);
}

#[test]
fn a_close_sends_all_first_even_with_input_unread() {
    let node = wired("a", "");
    let mut peer = Peer::to(&serve(&node, r#"{"pour":1000000}"#));
    peer.send("never read");
    await_note(&node, "a", "ok");
    assert_eq!(node.stat("sockets"), 2);
    assert!(peer.send(pattern(20_000_000)).bytes(1_000_000) == pattern(1_000_000) && peer.is_dropped());
    node.await_stat("sockets", 1);
    assert!(Peer::to(&serve(&node, r#"{"pour":20000000}"#)).rest() == pattern(20_000_000));
}

#[test]
fn a_peer_that_never_reads_is_reset_at_the_deadline() {
    let node = wired("a", "limits.linger = '50ms'");
    let mut peer = Peer::to(&serve(&node, r#"{"pour":1000000}"#));
    await_note(&node, "a", "ok");
    node.await_stat("sockets", 1);
    assert_eq!(peer.0.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn when_the_owner_dies_its_sockets_close_and_its_port_is_free() {
    let node = wired("a b", "");
    let address = serve(&node, "lines");
    let mut peer = Peer::to(&address);
    peer.line();
    let taken = node.error(&format!("call b serve {address} twice"));
    assert_has(taken, &format!("cannot listen on {address}: Address already in use"));
    node.ok("kill a");
    assert_eq!(text(&node, &format!("b serve {address} twice")), address);
    assert!(peer.is_dropped());
    node.await_stat("sockets", 1);
}

#[test]
fn a_socket_that_changes_hands_at_every_line_loses_no_byte() {
    let node = wired("a b", "");
    let mut peer = Peer::to(&serve(&node, r#"{"juggle":"b"}"#));
    let sent: String = (0..3000).map(|n| format!("{n:>width$}\n", width = n % 700)).collect();
    peer.pour(sent.clone().into());
    assert!(peer.rest() == sent.as_bytes());
    assert!(node.actor("b")["messages"].as_u64() >= Some(1500));
}

#[test]
fn a_socket_that_nobody_takes_is_closed() {
    let node = wired("a", "limits.linger = '50ms'");
    assert!(Peer::to(&serve(&node, "abandon")).is_dropped());
    node.await_stat("sockets", 1);
}

#[test]
fn no_actor_can_use_or_claim_the_socket_of_another() {
    let node = wired("a", "");
    let mut peer = Peer::to(&serve(&node, "lines"));
    peer.line();
    wat::spawn_puppet(&node, "thief");
    for import in wat::imports().iter().filter(|import| import.interface == "sockets" && import.name != "open") {
        for socket in 0..4 {
            let status = wat::pull(&node, "thief", &format!("sockets.{}", import.name), &[socket, 1, 1, 1]);
            assert_eq!(status.abs(), 19, "{}", import.name);
        }
    }
    assert_eq!(peer.send("abc\n").line(), "3");

    let offer = node.call("a offer_listener");
    assert_has(text(&node, &format!("a take_as_udp {offer}")), "Invalid: what was handed over is not a");
    let [id, secret] = ["id", "secret"].map(|key| offer[key].as_i64().unwrap());
    assert_eq!(
        [secret ^ 1, secret, secret].map(|secret| wat::pull(&node, "thief", "sockets.claim", &[id, secret])),
        [19, 0, 19]
    );
}

#[test]
fn one_task_reads_while_another_writes() {
    let node = wired("a", "");
    let mut peer = Peer::to(&serve(&node, r#"{"duplex":12000000}"#));
    assert!(peer.send(pattern(12_000_000)).rest() == pattern(12_000_000));
    await_note(&node, "a", "ok");
}

#[test]
fn lines_and_exact_reads_name_what_is_wrong() {
    let node = wired("a", "");
    let address = serve(&node, "lines");
    for (sent, answers, note) in [
        (&b"ab\r\nxx\n0123456789abcdef\r\n0123456789abcdef"[..], "2\n0\n16\n", "ok"),
        (b"last", "4\n", "EndOfInput: the input ended after 0 of 4 bytes"),
        (b"0123456789abcdefg", "", "Limit: a line has more than 16 bytes"),
        (b"\xff\n", "", "Invalid: a line is not UTF-8"),
    ] {
        let mut peer = Peer::to(&address);
        assert_eq!(peer.line(), peer.stream().local_addr().unwrap().to_string());
        assert_eq!(peer.send(sent).shut_down().rest(), answers.as_bytes());
        await_note(&node, "a", note);
    }
}

#[test]
fn a_reset_is_an_error_and_not_an_end_of_input() {
    let node = wired("a gate", "");
    let mut peer = Peer::to(&serve(&node, r#"{"late":"gate"}"#));
    node.await_call("gate deferred", json!(1));
    peer.send("half a request");
    peer.reset();
    node.call("gate release 0");
    await_note(&node, "a", "Closed: cannot read from 127.0.0.1:");
}

#[test]
fn bytes_that_the_actor_does_not_read_hold_the_peer_back() {
    let node = wired("a gate", "");
    let peer = Peer::to(&serve(&node, r#"{"late":"gate"}"#));
    node.await_call("gate deferred", json!(1));
    let before = node.stat("memory_bytes");
    peer.stream().set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    assert_eq!(peer.stream().write_all(&vec![0; 128 << 20]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(node.stat("memory_bytes"), before);
}

#[test]
fn a_peer_that_always_has_more_cannot_use_up_the_time_of_a_callback() {
    let node = wired("a", "limits.time = '200ms'");
    Peer::to(&serve(&node, "grind")).send([0; 6000]).shut_down();
    await_note(&node, "a", "ok");
}

#[test]
fn the_echo_example_outlives_what_a_public_port_meets() {
    let (node, address) = example("echo");
    let (_silent, mut urgent) = (Peer::to(&address), Peer::to(&address));
    for round in 0..300 {
        let mut peer = Peer::to(&address);
        peer.send(pattern(round % 3 * 1000));
        if round % 2 == 0 {
            peer.reset();
        }
    }
    socket2::SockRef::from(urgent.send("a").stream()).send_out_of_band(b"b").unwrap();
    assert_eq!(urgent.send("c").bytes(3), b"abc");
    assert_eq!(Peer::to(&address).send("still here").shut_down().rest(), b"still here");
    node.await_stat("actors", 3);
    node.await_stat("sockets", 3);
    assert!(!node.log().contains("ERROR"), "{}", node.log());
}

#[test]
fn ten_thousand_connections_each_have_an_actor_and_leave_nothing_behind() {
    let (node, address) = example("echo");
    allow_all_descriptors();
    let before = node.descriptors();
    let mut peers: Vec<_> = (0..10_000).map(|_| Peer::to(&address)).collect();
    for (n, peer) in peers.iter_mut().enumerate() {
        peer.send(format!("{n}\n"));
    }
    assert!(peers.iter_mut().enumerate().all(|(n, peer)| peer.line() == n.to_string()));
    assert_eq!((node.stat("actors"), node.stat("sockets")), (10_001, 10_001));
    drop(peers);
    node.await_stat("actors", 1);
    node.await_stat("sockets", 1);
    wait_until("the descriptors to be freed", || node.descriptors() <= before);
}

#[test]
fn a_slow_reader_gets_every_byte_of_256_mib_and_the_node_does_not_grow() {
    let (node, address) = example("echo");
    let (mut peer, block, before) = (Peer::to(&address), pattern((1 << 20) + 1), node.memory());
    peer.pour(block.repeat(256));
    for _ in 0..256 {
        std::thread::sleep(Duration::from_millis(3));
        assert!(peer.bytes(block.len()) == block);
        assert!(node.memory() < before + (32 << 20));
    }
    assert!(peer.rest().is_empty());
}

#[test]
fn interrupted_calls_short_writes_and_a_failing_accept_lose_nothing() {
    let node = wired_with_faults("a");
    let (plain, framed) = (serve(&node, "twice"), text(&node, "a gate 127.0.0.1:0 2 {}"));
    let frames = [&[0x27, 0x10][..], &pattern(10_000)].concat().repeat(20);
    assert!(Peer::to(&framed).send(&frames).shut_down().rest() == frames);

    node.write("exhausted", "");
    let (began, mut peer) = (std::time::Instant::now(), Peer::to(&plain));
    let tries = || node.path("exhausted").metadata().unwrap().len();
    wait_until("accept to be tried again", || tries() >= 4);
    assert!(began.elapsed() >= Duration::from_millis(50), "it spins");
    std::fs::remove_file(node.path("exhausted")).unwrap();
    assert!(peer.send(pattern(100_000)).shut_down().rest() == pattern(100_000).repeat(2));
}

#[test]
fn a_slow_reader_is_neither_idle_nor_cut_off() {
    let node = wired("a", "limits.linger = '2s'");
    let (mut gushed, mut poured) =
        (Peer::to(&serve(&node, r#"{"gush":2000}"#)), Peer::to(&serve(&node, r#"{"pour":1500000}"#)));
    let (endless, finite) = (pattern(1 << 16).repeat(23), pattern(1_500_000));
    for (next_gushed, next_poured) in endless.chunks(10_000).zip(finite.chunks(10_000)) {
        std::thread::sleep(Duration::from_millis(30));
        assert!(gushed.bytes(10_000) == next_gushed && poured.bytes(10_000) == next_poured);
    }
    assert!(poured.rest().is_empty());
    assert_eq!(node.call("a notes"), json!(["ok"]));
}
