//! Seeded, arbitrary input at each edge of the host and of the SDK.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::setup::*;
use crate::wat;

/// Sends bytes to the control socket, and returns what follows the greeting.
pub fn exchange(node: &Node, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (UnixStream::connect(node.path("control")).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    // A node that has not read all of a bad request resets the connection after its answer.
    _ = stream.read_to_end(&mut answer);
    answer.split_off(answer.iter().position(|&byte| byte == b'\n').expect("no greeting") + 1)
}

/// A call in any format, which the CLI cannot make. Returns the verdict and the body.
fn call(node: &Node, target: &str, format: u32, body: &[u8]) -> (Value, Vec<u8>) {
    let request = json!({"call": {"target": target, "format": format, "timeout": {"secs": 60, "nanos": 0}}});
    let mut verdict = exchange(node, &[format!("{request}\n").as_bytes(), body].concat());
    let body = verdict.split_off(verdict.iter().position(|&byte| byte == b'\n').expect("no verdict") + 1);
    (serde_json::from_slice(&verdict).unwrap(), body)
}

/// A valid input with some bytes changed, added or cut.
fn mutations(of: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"\0\x01\x7f\xff\"[{9-\\"[..])];
    (select(of), vec((any::<Index>(), byte, 0..4, 1..100_usize), 0..4)).prop_map(|(mut bytes, changes)| {
        for (at, byte, change, count) in changes {
            let at = at.index(bytes.len() + 1);
            match change {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(at..at, vec![byte; count])),
                _ => bytes.get_mut(at).into_iter().for_each(|old| *old = byte),
            }
        }
        bytes
    })
}

/// A node in which the puppet `wild` is always restarted, and may talk to `server`. Its memory has a
/// name at 64, a setting at 80, an address to listen on at 96 and that of `server` at 112.
fn wild_node(server: &str) -> Node {
    let grants =
        format!("{{ spawn = ['puppet'], read = ['puppet'], listen = ['127.0.0.1:0'], connect = ['{server}'] }}");
    let module = format!("[module.puppet]\nfile = 'puppet.wat'\nlimits.children = 20\ngrants = {grants}\n");
    let supervisor = "[supervisor.s]\nrestarts = 'unlimited'\nbackoff = '1ns'\nmax_backoff = '1ns'\n";
    let actor = "[[actor]]\nname = 'wild'\nmodule = 'puppet'\nrestart = 'always'\nsupervisor = 's'";
    let node = prepare("", &[&module, supervisor, actor].concat());
    std::fs::create_dir(node.path("puppet")).unwrap();
    let data = [(64, "puppet"), (80, r"\02\00\00\00\00\00\00\00\02"), (96, "127.0.0.1:0"), (112, server)];
    node.write(
        "puppet.wat",
        wat::puppet(&data.map(|(at, text)| format!(r#"(data (i32.const {at}) "{text}")"#)).concat()),
    );
    node.run("--workers 2")
}

#[test]
fn any_numbers_to_any_import_end_at_most_the_caller() {
    let (_echo, server) = crate::peer::example("echo");
    let (node, imports, succeeded) = (wild_node(&server), wat::imports(), RefCell::new(BTreeSet::new()));
    node.ok("spawn counter 7 --name bystander");
    let pull = |numbers: &[i64]| {
        let (verdict, reply) =
            call(&node, "wild", 0, &numbers.iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>());
        let cause = verdict["failed"].as_str().unwrap_or_default();
        assert!(!cause.contains("timed out") && !cause.contains("no such actor"), "{numbers:?}: {cause}");
        reply.try_into().map_or(-1, i64::from_le_bytes)
    };
    let (open, len) = (wat::index_of("sockets.open"), server.len() as i64);
    let last_id = Cell::new(0);

    // These two would keep the puppet from hearing the test, so they have their own.
    let index = select(
        (0..imports.len()).filter(|&index| !["hold", "set-inbox"].contains(&&*imports[index].name)).collect::<Vec<_>>(),
    );
    let wild = prop_oneof![any::<i64>(), select(&[-1, i64::MAX, 1 << 31, 1 << 32, 65_535, 65_536][..])];
    for_any(12_000, (index, vec(any::<Index>(), 8), vec((any::<Index>(), wild), 0..2)), |(index, choices, changes)| {
        // The arguments make sense but for the changes, or few calls would get past the first check.
        let sensible = imports[index].kinds.iter().zip(choices).flat_map(|(kind, choice)| match &**kind {
            "target" => choice.get(&[[1, 64, 6], [1, 64, 3], [0, last_id.get(), 0]]).to_vec(),
            "bytes" if imports[index].name == "spawn" => choice.get(&[[64, 6], [0, 0]]).to_vec(),
            "bytes" => choice.get(&[[64, 6], [64, 6], [64, 3], [80, 1], [96, 11], [0, 0]]).to_vec(),
            "socket" => match *choice.get(&[0, 0, 0, 0, 0, 1, 2, 2, 3, 4]) {
                0 => vec![last_id.get()],
                purpose @ (1 | 3) => vec![pull(&[open, purpose, 96, 11, 0])],
                purpose => vec![pull(&[open, purpose, 112, len, 0])],
            },
            "timer" | "watch" => vec![last_id.get()],
            _ => vec![choice.index(5) as i64],
        });
        let mut args: Vec<_> = sensible.chain([0]).collect();
        changes.into_iter().for_each(|(place, number)| *place.get_mut(&mut args) = number);
        let (result, gives_id) = (pull(&[&[index as i64], &*args].concat()), imports[index].results == ["i64"]);
        // An address can have its top bit set, so only small negative numbers are errors.
        if result == 0 || (gives_id && !(-100..0).contains(&result)) {
            succeeded.borrow_mut().insert((&imports[index].interface, &imports[index].name));
            last_id.set(if gives_id { result } else { last_id.get() });
        }
    });
    let usable = imports.iter().filter(|import| !["upgrades", "storage"].contains(&&*import.interface)).count();
    // Which calls find a socket or a child ready depends on timing, so this leaves a wide margin.
    assert!(succeeded.borrow().len() > usable / 2, "only these ever worked: {succeeded:?}");
    assert_eq!(node.call("bystander total"), 7);
}

#[test]
fn any_inbox_and_any_hold_end_at_most_the_caller() {
    let node = wild_node("127.0.0.1:1");
    let number = || prop_oneof![any::<u32>(), 0..2000_u32, 65_500..65_600_u32].prop_map(i64::from);
    for_any(100, (select(&["mail.hold", "mail.set-inbox"][..]), number(), number()), |(import, first, second)| {
        wat::begin_pull(&node, "wild", import, &[first, second]).output();
        node.feed("send wild --raw", &[0xff; 40]).text();
        node.ok("kill wild");
    });
    assert_ne!(wat::pull(&node, "wild", "actors.me", &[]), 0);
}

#[test]
fn any_bytes_at_the_control_socket_get_an_answer() {
    let node = probes("");
    node.ok("spawn counter 7 --name counter");
    let valid = [
        "{\"call\":{\"target\":\"counter\",\"format\":1,\"timeout\":{\"secs\":18446744073709551615,\"nanos\":9}}}\n{\"method\":\"total\",\"args\":[]}",
        "{\"send\":{\"target\":\":0000000000000001\",\"format\":0}}\nbody",
        "{\"spawn\":{\"module\":\"counter\",\"file\":null,\"name\":\"n\"}}\n[1]",
        "{\"signal\":{\"target\":\"counter\",\"number\":1}}\n",
        "{\"kill\":{\"target\":\"n\"}}\n",
        "\"stats\"\n",
    ];
    for_any(3000, prop_oneof![4 => mutations(valid.map(Vec::from).into()), 1 => vec(any::<u8>(), 0..200)], |bytes| {
        let answer = exchange(&node, &bytes);
        assert!(answer.starts_with(b"{\"done\"") || answer.starts_with(b"{\"failed\""), "{bytes:?}");
    });
    assert_eq!(node.call("counter total"), 7);
}

#[test]
fn any_body_is_read_or_refused_by_the_sdk() {
    let node = probes("a");
    let record = "(if (i32.eq (local.get $kind) (i32.const 1)) (then (global.set $len (local.get $len)) (memory.copy (i32.const 0) (local.get $body) (local.get $len))))
        (drop (call $mail.reply (local.get $id) (i32.const 0) (i32.const 0) (global.get $len)))";
    wat::spawn(&node, "recorder", "(global $len (mut i32) (i32.const 0))", record);
    node.call("a feed recorder");
    let (_, binary) = call(&node, "recorder", 0, b"");
    let json = br#"{"method":"swallow","args":[["t",[[1,"name"]],{"-1":[1]},null,"c",0.5]]}"#;
    for (format, valid) in [(2, binary), (1, json.to_vec())] {
        assert!(call(&node, "a", format, &valid).0["done"].is_number());
        for_any(3000, mutations(vec![valid]), |body| {
            let (verdict, _) = call(&node, "a", format, &body);
            assert!(!verdict["failed"].as_str().is_some_and(|cause| cause.contains("died")), "{body:?}: {verdict}");
        });
    }
    assert_eq!(node.call("a notes"), json!([]));
}
