//! Releases: deploys to a node and to a cluster, packages, and what a restart runs.

mod cluster;
mod health;
mod node;
mod packages;
mod restarts;

use crate::setup::*;

/// The table of a module, with the code of one of `tests/guests`. More keys can follow it.
fn module(name: &str, code: &str) -> String {
    format!("[module.{name}]\nfile = '{}'\n", guest(code))
}

/// The module `tally` at version 1 or 2.
fn tally(version: u32) -> String {
    module("tally", if version == 1 { "tally.wasm" } else { "tally_next" }) + "grants.listen = ['127.0.0.1:0']\n"
}

fn actor(name: &str, module: &str) -> String {
    format!("[[actor]]\nname = '{name}'\nmodule = '{module}'\n")
}

/// An actor whose `init` fails, with its module.
fn misfit() -> String {
    module("misfit", "counter") + &actor("misfit", "misfit") + "args = ['no number']\n"
}

/// A module whose code behaves as that of a guest does, and has another hash.
fn twin(node: &Node, name: &str, code: &str) -> String {
    let custom_section = b"\0\x05\x04twin";
    node.write(&format!("{name}.wasm"), [&std::fs::read(guest(code)).unwrap()[..], custom_section].concat());
    format!("[module.{name}]\nfile = '{}'\n", node.path(&format!("{name}.wasm")).display())
}

/// Deadlines are far off, so a busy machine meets none.
fn manifest(parts: &[&str]) -> String {
    ["[limits]\ncall_timeout = '1min'\ntime = '1min'\n"].iter().chain(parts).copied().collect()
}

fn prepare(parts: &[&str]) -> Node {
    let node = place();
    node.write("waspnest.toml", manifest(parts));
    node
}

fn start(parts: &[&str]) -> Node {
    prepare(parts).run("--workers 2")
}

fn begin_deploy(node: &Node, flags: &str, parts: &[&str]) -> Pending {
    node.write("next.toml", manifest(parts));
    node.begin(&format!("deploy next.toml {}", if flags.is_empty() { "--timeout 1min" } else { flags }))
}

#[track_caller]
fn deploy(node: &Node, parts: &[&str]) -> String {
    begin_deploy(node, "", parts).text()
}

#[track_caller]
fn refusal(node: &Node, parts: &[&str]) -> String {
    begin_deploy(node, "", parts).error()
}

fn release(node: &Node) -> u64 {
    node.begin("releases --json").json()[0]["number"].as_u64().unwrap()
}

/// Ends the node by this signal, and starts it again.
fn restart(mut node: Node, signal: &str, flags: &str) -> Node {
    node.signal(signal);
    node.await_end();
    node.run(flags)
}
