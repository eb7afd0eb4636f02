//! The peer.

use std::path::PathBuf;
use std::process::Command;

use waspnest_harness::root;

pub struct Erlang {
    compiled: PathBuf,
}

impl Erlang {
    pub fn find() -> Option<Self> {
        let compiled = root().join("target/peers");
        std::fs::create_dir_all(&compiled).unwrap();
        let Ok(status) =
            Command::new("erlc").arg("-o").arg(&compiled).arg(root().join("bench/peers/bench.erl")).status()
        else {
            println!(
                "Erlang is not on PATH, so there are no ratios. `scripts/conda erlang erlang=28.5` installs it.\n"
            );
            return None;
        };
        assert!(status.success(), "erlc failed");
        Some(Self { compiled })
    }

    pub fn command(&self, workload: &str) -> Command {
        let mut erl = Command::new("erl");
        erl.args(["+S", "2", "-noshell", "-pa"]).arg(&self.compiled).args(["-run", "bench", "main", workload]);
        erl
    }
}

/// Runs a program that prints `NAME RATE /s`.
pub fn rate(command: &mut Command) -> f64 {
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    output.split(' ').nth(1).and_then(|rate| rate.parse().ok()).unwrap_or_else(|| panic!("no rate in: {output}"))
}
