//! The echo workload: the same client, in C, against both servers.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use waspnest_harness::{root, wait_until};

use crate::Bench;
use crate::erlang::{Erlang, rate};

pub struct Load(PathBuf);

impl Load {
    pub fn build() -> Self {
        let program = root().join("target/peers/echo_load");
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-O2", "-o"])
                .arg(&program)
                .arg(root().join("bench/peers/echo_load.c"))
                .status()
                .unwrap()
                .success()
        );
        Self(program)
    }

    pub fn on_ours(&self, bench: &Bench) -> f64 {
        let node = bench.place().with("LISTEN", "127.0.0.1:0").run("@/actors/echo --workers 2");
        rate(Command::new(&self.0).arg(node.listening_at().rsplit(':').next().unwrap()))
    }

    pub fn on_theirs(&self, erlang: &Erlang) -> f64 {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut server = erlang.command("echo").arg(free.port().to_string()).spawn().unwrap();
        wait_until("Erlang to listen", || TcpStream::connect(free).is_ok());
        let rate = rate(Command::new(&self.0).arg(free.port().to_string()));
        server.kill().and_then(|()| server.wait()).unwrap();
        rate
    }
}
