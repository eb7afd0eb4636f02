//! The other end of a node's sockets.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::time::Duration;

use crate::setup::*;

pub const GRANTS: &str = "grants.listen = ['*:*']\ngrants.connect = ['127.0.0.0/8:*', '[::1]:*', '*.test:*']\n";

/// Probes that may use the loopback network.
pub fn wired(names: &str, more: &str) -> Node {
    probes_with(names, &format!("{GRANTS}{more}"))
}

/// Like `wired`, with the resolver and the kernel of `faults.c`.
pub fn wired_with_faults(names: &str) -> Node {
    let node = prepare(names, GRANTS);
    let library = node.path("faults.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&library).arg(root().join("tests/faults.c"));
    assert!(cc.arg("-ldl").status().unwrap().success());
    node.with("LD_PRELOAD", library.display()).run("--workers 2")
}

/// Runs an application of `actors/`, and returns where it listens.
pub fn example(name: &str) -> (Node, String) {
    let node = place().with("LISTEN", "127.0.0.1:0").run(&format!("@/actors/{name} --workers 2"));
    let address = node.listening_at();
    (node, address)
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub struct Peer(pub BufReader<TcpStream>);

impl Peer {
    pub fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.set_nodelay(true)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn shut_down(&mut self) -> &mut Self {
        self.stream().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Sends from another thread, and then shuts down.
    pub fn pour(&self, bytes: Vec<u8>) {
        let mut stream = self.stream().try_clone().unwrap();
        std::thread::spawn(move || stream.write_all(&bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
    }

    pub fn reset(self) {
        socket2::SockRef::from(self.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    #[track_caller]
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.strip_suffix('\n').expect("the input has ended").into()
    }

    /// Reads all bytes up to an orderly close.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// Whether the connection ends, in order or not, before another byte comes.
    pub fn is_dropped(&mut self) -> bool {
        self.0.read(&mut [0]).map_or_else(|error| error.kind() == ErrorKind::ConnectionReset, |count| count == 0)
    }
}
