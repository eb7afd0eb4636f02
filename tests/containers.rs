//! A node under the operating system's limits.

use std::process::Command;

use crate::setup::*;
use crate::wat;

fn run_under(node: Node, ulimit: &str) -> Node {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!(r#"ulimit {ulimit} && exec "$0" run --workers 2"#), BINARY]);
    // Whether the address space fills up depends on which actors are awake.
    shell.env_remove("WASPNEST_HIBERNATE_AFTER");
    node.run_by(shell)
}

#[test]
fn actors_run_in_a_small_address_space_and_are_not_blamed_when_it_is_full() {
    for ulimit in ["-v 900000", "-d 900000"] {
        let node = run_under(prepare("a", "[node]\nmemory = '16 GiB'"), ulimit);
        assert_eq!(node.call("a keep 3000000"), 3_000_000);
        node.write("large.wat", wat::module(r#"(memory (export "memory") 1000)"#, ""));
        let spawns = (0..20).map(|n| node.begin(&format!("spawn large.wat --name l{n}")).output().2);
        let errors: Vec<_> = spawns.collect();
        assert!(errors[0].is_empty());
        assert_has(&errors[19], "the node has used up its address space: raise `ulimit -v` or `-d`");
        // What the large ones give back serves actors of another size.
        (0..20).for_each(|n| _ = node.begin(&format!("kill l{n}")).output());
        node.write("medium.wat", wat::module(r#"(memory (export "memory") 250)"#, ""));
        (0..12).for_each(|_| _ = node.ok("spawn medium.wat"));
    }
}

#[test]
fn the_default_budget_follows_the_limit() {
    let node = run_under(prepare("", ""), "-d 1048576");
    node.write("large.wat", wat::module(r#"(memory (export "memory") 1024)"#, ""));
    let error =
        wait_for("a refusal", || Some(node.begin("spawn large.wat").output().2).filter(|error| !error.is_empty()));
    assert_has(error, "`node.memory` (256.0 MiB)");
}

#[test]
fn a_node_that_is_full_can_hibernate_all_its_actors() {
    for ulimit in ["-v 1200000", "-d 1200000"] {
        let node = run_under(prepare("", "[node]\nhibernate_after = '2s'"), ulimit);
        // Each memory is just too large for a slot of 16 MiB, so it takes 64 MiB of address space.
        let fits = |n: &usize| {
            node.begin(&format!("spawn probe --name p{n}")).output().0 == Some(0)
                && node.begin(&format!("call p{n} keep 17000000")).output().0 == Some(0)
        };
        let count = (0..40).take_while(fits).count();
        assert!(count >= 4, "{count}");
        wait_until("all to hibernate", || node.stat("hibernated") >= count as u64);
        assert_eq!(node.call("p0 notes"), json!([]));
    }
}

#[test]
fn modules_compile_and_are_limited_whatever_signals_the_node_inherits_as_ignored() {
    let mut shell = Command::new("env");
    shell.args(["--ignore-signal=CHLD,XCPU", BINARY, "run"]);
    let node = prepare("", "[node]\ncompile_time = '1s'\ncompile_memory = '16 GiB'").run_by(shell);
    // No cache can have this module.
    node.write("new.wat", wat::module(&format!("(global i64 (i64.const {}))", fastrand::i64(..)), ""));
    node.ok("spawn new.wat");
    node.write("wrong.wat", "(module (func (result i32)))");
    assert_has(node.error("spawn wrong.wat"), "it is not a valid module");
    node.write("slow.wasm", crate::compiling::slow_to_compile());
    assert_has(node.error("spawn slow.wasm"), "`node.compile_time` (1s)");
}

#[test]
fn a_file_that_grows_past_its_limit_fails_the_checkpoint_and_not_the_node() {
    let node = run_under(prepare("a", ""), "-f 20000");
    node.call("a keep 30000000");
    assert_has(node.error("checkpoint state"), "File too large");
    assert!(node.call("a notes") == json!([]) && !node.path("state.partial").exists());
}
