//! Signals other than those that stop the node.

use std::process::Command;

use crate::setup::*;

#[test]
fn a_hangup_is_logged_and_writes_the_checkpoint() {
    let mut node = probes_with("a", "[node]\ncheckpoint = 'state'");
    node.call("a note kept");
    node.signal("HUP");
    node.await_log("SIGHUP");
    node.await_log("wrote ");
    assert_eq!(node.call("a notes"), json!(["kept"]));
    node.signal("KILL");
    node.await_end();
    assert_eq!(node.run("").call("a notes"), json!(["kept"]));
}

#[test]
fn closing_its_terminal_stops_the_node_with_a_checkpoint() {
    let node = prepare("a", "[node]\ncheckpoint = 'state'");
    let mut terminal = Command::new("script");
    terminal
        .args(["--quiet", "--command", &format!("exec {BINARY} run"), "/dev/null"])
        .stdin(std::process::Stdio::piped());
    let mut node = node.run_by(terminal);
    node.call("a note kept");
    node.signal("KILL");
    node.await_end();
    wait_until("the node to end", || !node.path("control").exists());
    assert_eq!(node.run("").call("a notes"), json!(["kept"]));
}
