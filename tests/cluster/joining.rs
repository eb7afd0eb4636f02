//! Settings, credentials, and what else may be on the server.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::any;

use super::*;

fn threads(node: &Node) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap();
    threads
        .filter_map(|thread| Some(fs::read_to_string(thread.ok()?.path().join("comm")).ok()?.trim().into()))
        .collect()
}

#[test]
fn only_a_node_with_a_server_in_its_settings_has_threads_for_it() {
    let (nats, more) = (Server::nats(""), "[cluster]\nnats = '${SERVER:-}'");
    let has_them = |node: Node| threads(&node.run("")).iter().any(|name| ["cluster", "births"].contains(&&**name));
    assert!(!has_them(prepare("@p", more)));
    assert!(has_them(prepare("@p", more).with("SERVER", format!("nats://{}", nats.address()))));
}

#[test]
fn clusters_with_different_names_share_a_server_and_nothing_else() {
    let nats = Server::nats("");
    let red = member(&nats.address(), "@p", "[cluster]\nname = 'red'").run("");
    let blue = member(&nats.address(), "@p", "[cluster]\nname = 'red'").with("WASPNEST_CLUSTER", "blue").run("");
    red.call("@p note red");
    assert_eq!((blue.call("@p notes"), members(&red).len(), members(&blue).len()), (json!([]), 1, 1));
    assert_has(blue.error(&format!("call {} notes", address(&red, "@p"))), "node down");
}

#[test]
fn wrong_settings_are_refused_with_their_cause() {
    for (more, cause) in [
        ("name = 'a.b'", "letters, digits"),
        ("lease = '1ms'", "`lease` must be from"),
        ("key = 'k'", "go together"),
        ("leese = '1s'", "lease"),
        ("nats = 'http://x'", "a NATS URL is"),
        ("nats = 'nats://127.0.0.1:1'\nca = 'nothing.pem'", "nothing.pem is not a file"),
    ] {
        assert_has(prepare("", &format!("[cluster]\n{more}")).error("run"), cause);
    }
    let mut nats = Server::nats("");
    nats.end("TERM");
    assert_has(member(&nats.address(), "", "").error("run"), &format!("cannot connect to NATS at {}", nats.address()));
}

#[test]
fn a_password_or_a_token_lets_a_node_in_and_is_never_shown() {
    for (login, prefix) in [("user: 'me', password: 's3cret/@'", "me:"), ("token: 's3cret/@'", "")] {
        let nats = Server::nats(&format!("authorization {{ {login} }}"));
        let place =
            |secret: &str| prepare("p", &format!("[cluster]\nnats = 'nats://{prefix}{secret}@{}'", nats.address()));
        let node = place("s3cret%2F%40").run("");
        node.ok("checkpoint state");
        let state = String::from_utf8_lossy(&fs::read(node.path("state")).unwrap()).into();
        let [wrong, malformed] = ["s3cret", "s3cret/@"].map(|secret| place(secret).error("run"));
        assert_has(&wrong, "authorization");
        assert_has(&malformed, "percent-encode");
        let misplaced =
            ["cluster = 'nats://s3cret@host'", "cluster = { nats = 'nats://host', credentials = 'SUs3cret' }"];
        let [misplaced, pasted] = misplaced.map(|line| {
            node.write("other.toml", format!("{line}\nmodule.probe.file = '{}'", guest("probe")));
            node.error("run other.toml --control other")
        });
        assert_has(&misplaced, "expected a [cluster] table");
        assert_has(&pasted, "`credentials` is not");
        for text in [node.ok("nodes --json"), node.log(), state, wrong, malformed, misplaced, pasted] {
            assert!(!text.contains("s3cret"), "{text}");
        }
    }
}

#[test]
fn a_credentials_file_lets_a_node_in() {
    let user = nkeys::KeyPair::new_user();
    let nats = Server::nats(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key()));
    let place = |key: &nkeys::KeyPair| {
        let node = member(&nats.address(), "p", "[cluster]\ncredentials = 'user.nk'");
        node.write("user.nk", key.seed().unwrap() + "\n");
        node
    };
    assert_eq!(members(&place(&user).run("")).len(), 1);
    assert_has(place(&nkeys::KeyPair::new_user()).error("run"), "authorization");
}

#[test]
fn tls_checks_both_ends() {
    let keys = place();
    let script = "new() { n=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$n \
        -keyout $n.key -out $n.pem \"$@\"; }; new ca && new other && new leaf -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    install("debian", "install openssl");
    assert!(Command::new("sh").args(["-c", script]).current_dir(keys.path("")).output().unwrap().status.success());
    let [ca, other, leaf, key] = ["ca.pem", "other.pem", "leaf.pem", "leaf.key"].map(|file| keys.path(file));
    let nats =
        Server::nats(&format!("tls {{ cert_file: {leaf:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}"));
    let place = |more: String| member(&nats.address(), "p", &format!("[cluster]\n{more}"));
    let identity = format!("certificate = {leaf:?}\nkey = {key:?}");
    let [a, b] = [(); 2].map(|()| place(format!("ca = {ca:?}\n{identity}")).run(""));
    assert_eq!(a.call(&format!("{} notes", address(&b, "p"))), json!([]));
    assert_has(place(format!("ca = {other:?}\n{identity}")).error("run"), "certificate");
    assert_has(place(format!("ca = {ca:?}")).error("run"), "cannot connect to NATS");
    let plain = Server::nats("");
    assert_has(member(&plain.address(), "", &format!("[cluster]\nca = {ca:?}")).error("run"), "cannot connect to NATS");
}

/// A client of the server that is no node.
struct Stranger(BufReader<TcpStream>);

impl Stranger {
    fn say(&self, bytes: &[u8]) {
        self.0.get_ref().write_all(bytes).unwrap();
    }

    fn publish(&self, subject: &str, bytes: &[u8]) {
        self.say(&[format!("PUB {subject} {}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    fn overhear(&mut self, subject: &str, part: &[u8]) -> Vec<u8> {
        wait_for("a packet", || {
            let mut line = String::new();
            self.0.read_line(&mut line).unwrap();
            let len: usize = line.strip_prefix(&format!("MSG {subject}"))?.split_whitespace().last()?.parse().unwrap();
            let mut packet = vec![0; len];
            self.0.read_exact(&mut packet).unwrap();
            packet.windows(part.len()).any(|window| window == part).then_some(packet)
        })
    }
}

#[test]
fn any_bytes_on_the_wire_or_in_the_store_harm_nothing() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, "");
    let (subject, to) = (format!("waspnest.default.{}", &id(&b)[1..]), address(&b, "p"));
    let mut stranger = Stranger(BufReader::new(TcpStream::connect(nats.address()).unwrap()));
    stranger.say(format!("CONNECT {{\"verbose\":false,\"echo\":false}}\r\nSUB {subject} 1\r\n").as_bytes());
    stranger.overhear(&subject, b"wasp");
    a.call(&format!("{to} note once"));
    let packet = stranger.overhear(&subject, b"once");
    stranger.publish(&subject, b"wasp\x63");
    b.await_log("dropped a packet of version 99");
    stranger.publish(&subject, &packet);
    assert_eq!(a.call(&format!("{to} notes")), json!(["once"]));
    for_any(500, (0..packet.len(), vec(any::<u8>(), 0..64)), |(cut, bytes)| {
        stranger.publish(&subject, &[&packet[..cut], &bytes].concat());
        stranger
            .publish(&subject, &[&packet[..cut], &bytes, packet.get(cut + bytes.len()..).unwrap_or_default()].concat());
        stranger.publish(&format!("$KV.waspnest_live_default.{}.{cut:x}", ["node", "name"][cut % 2]), &bytes);
    });
    stranger.say(b"PING\r\n");
    assert!((&mut stranger.0).split(b'\n').any(|line| line.unwrap() == b"PONG\r"));
    assert_eq!(await_answer(&a, &format!("{to} notes"))[0], "once");
    await_members(&[&a, &b]);
}
