//! A first project, for someone who has only the binary.

use std::process::Command;

use crate::setup::*;

#[test]
fn a_new_project_runs_without_the_checkout() {
    let node = place();
    node.ok("new app");
    let mut search = Command::new("grep");
    assert_eq!(search.arg("-rqF").arg(root()).arg(node.path("app")).status().unwrap().code(), Some(1));
    assert_has(node.error("new app"), "not empty");
    node.ok("build app");
    let node = node.run("app");
    assert_eq!(node.call("app greet world"), "hello, world");
    assert_eq!(node.call("app count"), 1);
}

#[test]
fn the_archive_has_a_binary_whose_completions_work() {
    let node = place();
    let script = r#"tar -xf "$(scripts/dist "$0" "$1")" -C "$1" && cd "$1"/waspnest-*/ && ./waspnest --version &&
        . completions/waspnest.bash && COMP_WORDS=(waspnest desc) COMP_CWORD=1 &&
        _waspnest waspnest desc waspnest && echo "${COMPREPLY[@]}""#;
    let output =
        Command::new("bash").args(["-c", script, BINARY]).arg(node.path("")).current_dir(root()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("waspnest {}\ndescribe\n", env!("CARGO_PKG_VERSION")));
}
