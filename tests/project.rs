//! A first project, for someone who has only the binary.

use std::process::Command;

use crate::setup::*;

#[test]
fn a_new_project_passes_its_test_runs_without_the_checkout_and_follows_its_source() {
    let node = place();
    node.ok("new app");
    let mut search = Command::new("grep");
    assert_eq!(search.arg("-rqF").arg(root()).arg(node.path("app")).status().unwrap().code(), Some(1));
    assert_has(node.error("new app"), "not empty");
    std::fs::create_dir(node.path("app/.cargo")).unwrap();
    node.write("app/.cargo/config.toml", "build.rustflags = '--deny warnings'");
    for pool in ["postgres", "redis"] {
        output(Command::new("cargo").arg("tree").current_dir(node.path("app/sdk/pools").join(pool)));
    }
    let mut test = Command::new("cargo");
    let tested = test.arg("test").env("WASPNEST", BINARY).current_dir(node.path("app")).output().unwrap();
    assert_has(String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat()), "test result: ok. 1 passed");
    let node = node.run("app --watch");
    assert_eq!(node.call("app greet world"), "hello, world");
    let source = std::fs::read_to_string(node.path("app/src/lib.rs")).unwrap();
    node.write("app/src/lib.rs", "not Rust");
    node.await_log("the old code goes on");
    node.write(
        "app/src/lib.rs",
        source.replace("hello", "welcome").replace("greeted: u64,", "greeted: u64, added: u8,"),
    );
    node.await_log("1 upgraded");
    assert_eq!((node.call("app greet back"), node.call("app count")), (json!("welcome, back"), json!(2)));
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
