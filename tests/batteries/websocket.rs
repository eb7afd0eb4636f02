//! The WebSocket server.

use std::io::Write;

use tungstenite::protocol::CloseFrame;

use super::http::server;
use super::*;

/// A frame whose mask changes nothing. `first` has its flags and its opcode.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let len = match payload.len() {
        len @ ..126 => vec![0x80 | len as u8],
        len => [&[0xfe], &(len as u16).to_be_bytes()[..]].concat(),
    };
    [&[first], &len[..], &[0; 4], payload].concat()
}

#[test]
fn text_bytes_fragments_pings_and_a_close_from_either_end_work() {
    let (node, address) = server(EVER);
    let mut socket = Socket::open(&address, "/ws");
    for message in [Message::text("süß 🐝"), Message::text(""), crate::peer::pattern(100_000).into()] {
        assert!(socket.send(message.clone()).read() == message);
    }
    let (start, end) = "é🐝".as_bytes().split_at(3);
    for byte in [frame(0x01, start), frame(0x89, b"between"), frame(0x00, b""), frame(0x80, end)].concat() {
        socket.0.get_mut().write_all(&[byte]).unwrap();
    }
    assert_eq!([socket.read(), socket.read()], [Message::Pong("between".into()), "é🐝".into()]);
    assert_eq!(
        socket.send(Message::Close(Some(CloseFrame { code: 4001.into(), reason: "bye".into() }))).close_code(),
        4001
    );
    node.await_log(r#"closed with Some((4001, "bye"))"#);
    let told = Socket::open(&address, "/ws").send("close").read();
    assert_eq!(told, Message::Close(Some(CloseFrame { code: 4000.into(), reason: "é".repeat(61).into() })));
    node.await_stat("sockets", 1);
}

#[test]
fn a_bad_frame_gets_its_close_code_and_ends_only_its_connection() {
    let (_node, address) = server(EVER);
    let mut bystander = Socket::open(&address, "/ws");
    let cases = [
        (1002, b"\x81\x01x".to_vec()),
        (1002, frame(0xc1, b"reserved bit")),
        (1002, frame(0x83, b"reserved opcode")),
        (1002, frame(0x80, b"nothing to go on with")),
        (1002, [frame(0x01, b"a"), frame(0x81, b"b")].concat()),
        (1002, frame(0x09, b"a ping in parts")),
        (1002, frame(0x89, &[0; 126])),
        (1002, frame(0x88, &[3])),
        (1002, frame(0x88, &1005_u16.to_be_bytes())),
        (1007, frame(0x81, b"\xff")),
        (1007, [frame(0x01, b"\xc3"), frame(0x80, b"")].concat()),
        (1009, [&[0x82, 0xff][..], &(1_u64 << 40).to_be_bytes(), &[0; 3_000_000]].concat()),
        (1009, [frame(0x02, &[0; 60_000]), frame(0x00, &[0; 60_000])].concat()),
    ];
    for (code, bytes) in cases {
        let mut socket = Socket::open(&address, "/ws");
        socket.0.get_mut().write_all(&bytes).unwrap();
        assert_eq!(socket.close_code(), code, "{:?}", &bytes[..3]);
    }
    assert_eq!(bystander.send("still here").read(), "still here".into());
}

#[test]
fn a_wrong_handshake_is_refused_and_a_frame_may_come_with_a_right_one() {
    let (_node, address) = server(EVER);
    let right = "GET /ws HTTP/1.1\r\nHost: h\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
    for (status, part, wrong) in
        [(426, "WebSocket\r", "h2c\r"), (426, "13", "8"), (400, "dGhl", ""), (400, "GET", "PUT")]
    {
        assert_has(Peer::to(&address).send(right.replace(part, wrong)).line(), &format!("HTTP/1.1 {status}"));
    }
    let answer = Peer::to(&address).send([right.as_bytes(), &frame(0x81, b"early")].concat()).shut_down().rest();
    assert!(answer.ends_with(b"sec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n\x81\x05early"));
}

#[test]
fn a_silent_peer_is_pinged_and_then_closed() {
    let (node, address) = server(2000);
    let mut socket = Socket::open(&address, "/ws");
    // Reading answers the ping before.
    (0..3).for_each(|_| assert!(socket.read().is_ping()));
    node.await_stat("sockets", 1);
}

#[test]
fn what_is_queued_for_a_peer_that_does_not_read_is_bounded() {
    let (node, address) = server(EVER);
    let mut deaf = Socket::open(&address, "/ws");
    deaf.send("flood");
    node.await_log("NotReady: the peer is");
}
