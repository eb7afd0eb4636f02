//! Callbacks that run long.

use crate::setup::*;
use crate::wat;

fn in_state(node: &Node, state: &str) -> usize {
    node.begin("ps --json").json().as_array().unwrap().iter().filter(|actor| actor["state"] == state).count()
}

#[test]
fn spinning_actors_hold_up_nobody_and_a_kill_ends_them() {
    let node = prepare("healthy s0 s1 s2 s3", "").run("--workers 1");
    let threads = node.status("Threads");
    let spinning: Vec<_> = (0..4).map(|n| node.begin(&format!("call s{n} spin"))).collect();
    wait_until("all to run long", || in_state(&node, "running-long") == 4);
    (0..20).for_each(|n| _ = node.call(&format!("healthy note n{n}")));
    for (n, call) in spinning.into_iter().enumerate() {
        assert!(node.actor(&format!("s{n}"))["cpu_seconds"].as_f64() > Some(0.0));
        node.ok(&format!("kill s{n}"));
        assert_has(call.error(), "killed");
    }
    wait_until("the spare threads to end", || node.status("Threads") <= threads);
}

#[test]
fn a_family_of_spinners_gets_only_its_share_of_threads() {
    let node = prepare("founder other", "limits.family_threads = 3\n[node]\nspare_threads = 5").run("--workers 1");
    for n in 0..12 {
        node.call(&format!("founder spawn_child probe c{n} null false"));
    }
    (0..12).for_each(|n| _ = node.ok(&format!("send c{n} spin")));
    wait_until("three to run long", || in_state(&node, "running-long") == 3);
    node.call("other compute 20 1");
    assert_eq!(in_state(&node, "running-long"), 3);
    node.ok("kill founder");
    node.await_stat("actors", 1);
}

#[test]
fn with_no_spare_thread_a_spinner_keeps_its_worker_and_can_still_be_killed() {
    let node = prepare("a b", "[node]\nspare_threads = 0").run("--workers 1");
    node.ok("send a spin");
    node.await_actor("a", "state", json!("running-long"));
    assert_has(node.error("call b notes --timeout 50ms"), "timed out");
    node.ok("kill a");
    assert_eq!(node.call("b notes"), json!([]));
}

#[test]
fn each_callback_has_the_whole_budget_however_long_the_actor_was_idle_or_busy() {
    let node = probes_with("a", "limits.time = '100ms'");
    for work in ["compute 50 1", "sleeps [300]", "compute 50 1", "compute 50 6"] {
        node.call(&format!("a {work}"));
    }
    assert_has(node.error("call a spin"), "one callback ran for too long: over the limit `time` (100ms)");
}

#[test]
fn a_start_function_init_and_stop_have_the_same_budget() {
    let node = prepare("", "limits.time = '50ms'\n[module.endless]\nfile = 'endless.wat'\nlimits.time = '50ms'");
    node.write("endless.wat", wat::module("(func $spin (loop (br 0))) (start $spin)", ""));
    let node = node.run("");
    for module in ["endless", r#"probe {"init_spins":true}"#] {
        assert_has(node.error(&format!("spawn {module}")), "over the limit `time`");
    }
    node.ok(r#"spawn probe {"stop_spins":true} --name a"#);
    node.call("a stop_other a");
    assert_has(node.await_log("[a] ended by a limit"), "`time`");
}

#[test]
fn the_way_out_of_a_recursion_has_the_same_budget() {
    let node = prepare("", "[module.deep]\nfile = 'deep.wat'\nlimits.time = '20ms'");
    let work = "(f64.store (i32.const 0) (f64.sqrt (f64.load (i32.const 0))))".repeat(4000);
    let deep = format!(
        "(func $deep (param $n i32) (if (local.get $n) (then (call $deep (i32.sub (local.get $n) (i32.const 1))))) {work})"
    );
    node.write("deep.wat", wat::module(&deep, &format!("(call $deep (i32.const 8000)) {}", wat::reply(0, 0))));
    let node = node.run("");
    node.ok("spawn deep --name deep");
    assert_has(wat::begin_call(&node, "deep", &[]).error(), "over the limit `time`");
}

#[test]
fn so_has_the_way_out_of_a_recursion_through_the_host() {
    let node = prepare("", "[module.deep]\nfile = 'deep.wat'\nlimits.time = '5ms'");
    let work = "(drop (memory.grow (i32.const -1)))".repeat(2000);
    let realloc = format!(
        r#"(global $depth (mut i32) (i32.const 0)) (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
        (if (global.get $depth) (then (global.set $depth (i32.sub (global.get $depth) (i32.const 1)))
        (call $system.last-error (i32.const 0)) {work})) (i32.const 1024))"#
    );
    let handle =
        format!("(global.set $depth (i32.const 200)) (call $system.last-error (i32.const 0)) {}", wat::reply(0, 0));
    node.write("deep.wat", wat::module(&realloc, &handle));
    let node = node.run("");
    node.ok("spawn deep --name deep");
    let error = wat::begin_call(&node, "deep", &[]).error();
    assert_has(error, "over the limit `time`");
}

/// Making an instance of this outlasts a slice, so it is preempted before any of its code runs.
fn slow_to_instantiate(definitions: &str) -> Vec<u8> {
    let segments: String =
        (1..=24).map(|n| format!(r#"(data (i32.const {}) "{}")"#, n << 20, "x".repeat(1 << 20))).collect();
    ::wat::parse_str(wat::module(&format!(r#"(memory (export "memory") 400) {segments} {definitions}"#), "")).unwrap()
}

#[test]
fn a_spawn_or_an_upgrade_that_ends_while_its_instance_is_made_gives_its_thread_back() {
    let modules = format!(
        "grants.spawn = ['broken']\nlimits.family_threads = 1\n[module.broken]\nfile = 'broken.wasm'\n\
         [module.tally]\nfile = '{}'\nlimits.family_threads = 1\n[[actor]]\nname = 'tally'",
        guest("tally.wasm")
    );
    let node = prepare("parent", &modules);
    node.write(
        "waspnest.toml",
        std::fs::read_to_string(node.path("waspnest.toml")).unwrap().replace("grants.spawn = ['probe', 'counter']", ""),
    );
    node.write(
        "broken.wasm",
        slow_to_instantiate(r#"(data (i32.const -1) "outside") (func (export "restore") (param i32 i32))"#),
    );
    let node = node.run("--workers 2");
    for _ in 0..3 {
        assert_has(node.error("call parent spawn_child broken child null false"), "out of bounds");
        assert_has(node.error("upgrade tally broken"), "out of bounds");
    }
    assert_eq!((node.call("parent notes"), node.call("tally version")), (json!([]), json!(1)));
    assert_eq!(in_state(&node, "running-long"), 0);
}

#[test]
fn making_an_instance_counts_toward_no_limit_and_books_only_its_own_time() {
    let node = prepare(
        "",
        &format!(
            "[module.tally]\nfile = '{}'\n[module.large]\nfile = 'large.wasm'\nlimits.time = '2ms'",
            guest("tally.wasm")
        ),
    );
    node.write("large.wasm", slow_to_instantiate(r#"(func (export "restore") (param i32 i32))"#));
    let node = node.run("--workers 2");
    node.ok("spawn large");
    wat::spawn_puppet(&node, "clock");
    wait_until("the node to age", || wat::pull(&node, "clock", "system.monotonic-time", &[]) > 3_000_000_000);
    let began = std::time::Instant::now();
    node.ok("spawn tally --name a");
    node.ok("upgrade a large");
    assert!(node.actor("a")["cpu_seconds"].as_f64() <= Some(began.elapsed().as_secs_f64()));
}
