//! What compiling a module may take, and how long its code is kept.

use crate::setup::*;
use crate::wat;

#[test]
fn a_module_that_would_take_too_much_to_compile_is_refused_and_costs_the_node_nothing() {
    let node = probes_with("a", "[node]\ncompile_memory = '200 MiB'");
    let row = "i32 ".repeat(1000);
    let wide_blocks = format!(
        "(type $wide (func (param {row}) (result {row}))) (func $values (result {row}) unreachable) (func (call $values) {} return)",
        "(block (type $wide))".repeat(1000)
    );
    let reads: String = (0..4000).map(|n| format!("(global.set $g (local.get {n}))")).collect();
    let many_loops = format!(
        "(global $g (mut i32) (i32.const 0)) (func (local {}) {} {reads})",
        "i32 ".repeat(4000),
        "(loop (br_if 0 (global.get $g)))".repeat(4000)
    );
    let many_segments: String = (0..70_000).map(|n| format!(r#"(data (i32.const {}) "x")"#, n % 60_000)).collect();
    let peak = node.status("VmHWM");
    for definitions in [wide_blocks, many_loops, many_segments] {
        node.write("greedy.wat", wat::module(&definitions, ""));
        let error = node.error("spawn greedy.wat");
        assert_has(&error, "greedy.wat");
        assert_has(&error, "over the limit `node.compile_memory` (200.0 MiB)");
    }
    assert!(node.status("VmHWM") < peak + 50_000 && node.call("a notes") == json!([]));
}

pub fn slow_to_compile() -> Vec<u8> {
    let function = format!("(func {})", "(f64.store (i32.const 0) (f64.sqrt (f64.load (i32.const 0))))".repeat(2000));
    ::wat::parse_str(wat::module(&function.repeat(500), "")).unwrap()
}

#[test]
fn so_is_one_that_would_take_too_long() {
    let node = place();
    node.write("long.wasm", slow_to_compile());
    node.write("waspnest.toml", "node.compile_time = '1s'\nmodule.long.file = 'long.wasm'");
    assert_has(node.error("run"), "over the limit `node.compile_time` (1s)");
}

#[test]
fn text_that_is_nested_without_end_ends_at_most_the_compiler() {
    let node = probes("a");
    node.write("deep.wat", format!("(component {}{})", "(component ".repeat(200_000), ")".repeat(200_000)));
    assert_has(node.error("spawn deep.wat"), "cannot load");
    assert_eq!(node.call("a notes"), json!([]));
}

/// A module with 8 MiB of data that starts with `version`.
fn heavy(version: u32) -> Vec<u8> {
    let definitions = format!(
        r#"(memory (export "memory") 130) (data (i32.const 65536) "{version}{}") (func (export "restore") (param i32 i32))
        (func (export "save") (drop (call $upgrades.saved (i32.const 0) (i32.const 0))))"#,
        "x".repeat(8 << 20)
    );
    ::wat::parse_str(wat::module(&definitions, "")).unwrap()
}

#[test]
fn code_that_nobody_uses_is_freed() {
    let cache = place();
    let node = prepare("", "").with("XDG_CACHE_HOME", cache.path("").display()).run("");
    let (modules, resident) = (node.stat("modules"), node.memory());
    node.write("heavy.wasm", heavy(0));
    node.ok("spawn heavy.wasm --name a");
    let charged = node.stat("memory_bytes");
    for version in 1..10 {
        node.write("heavy.wasm", heavy(version));
        node.ok("upgrade a heavy.wasm");
    }
    node.await_stat("modules", modules + 1);
    node.await_stat("memory_bytes", charged);
    // The build for guarded memories and its image have the data too, and are not charged.
    assert!(charged > 4 * (8 << 20) && node.memory() < resident + (72 << 20), "{} MiB", node.memory() >> 20);
    node.ok("kill a");
    node.await_stat("memory_bytes", 0);
    node.await_stat("modules", modules);
}

#[test]
fn code_that_is_kept_counts_toward_the_memory_of_the_node() {
    let node = probes_with("", "[node]\nmemory = '40 MiB'");
    (0..2).for_each(|version| node.write(&format!("{version}.wasm"), heavy(version)));
    node.ok("spawn 0.wasm --name a");
    assert_has(node.error("spawn 1.wasm"), "no room for its code: over the limit `node.memory`");
    node.ok("kill a");
    node.await_stat("memory_bytes", 0);
    node.ok("spawn 1.wasm");
}
