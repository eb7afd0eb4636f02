//! The host against `wit/`, and modules that do not keep to it.

use crate::setup::*;
use crate::wat;

#[test]
fn the_host_has_every_import_of_the_wit_with_its_signature() {
    let node = probes("");
    wat::spawn_puppet(&node, "all");
    let address = format!(":{:016x}", wat::pull(&node, "all", "actors.me", &[]));
    assert_eq!(node.actor("all")["address"], address);
}

#[test]
fn a_guest_made_with_stock_wit_bindgen_runs() {
    let module = format!("[module.shout]\nfile = '{}'\ngrants.variables = ['WORD']", guest("bindgen"));
    let node = prepare("", &module).with("WORD", "süß").run("");
    let address = node.ok("spawn shout 1 two --name shout");
    node.await_log(r#"[shout] [1,"two"] 1 (1, "no such actor: nobody")"#);
    assert_eq!(node.feed("call shout --raw", b"hello").text(), format!("HELLO {address}"));
    assert_eq!(node.feed("call shout --raw", b"?WORD").text(), "süß");
    node.ok("signal shout 3");
    node.ok("stop");
    node.await_log("[shout] signal 3");
    node.await_log("[shout] stop");
}

#[test]
fn a_bad_module_gets_an_error_that_names_the_file_and_the_fault() {
    let node = probes("a");
    let good = wat::module("", "");
    let counter = std::fs::read(guest("counter")).unwrap();
    let cases: [(&str, Vec<u8>, &str); 11] = [
        ("empty.wasm", vec![], "the file is empty"),
        ("short.wasm", counter[..counter.len() / 2].into(), "not a valid module"),
        ("component.wasm", b"\0asm\x0d\0\x01\0".into(), "it is a component"),
        ("noise.wasm", vec![0xff; 64], "neither binary nor valid text"),
        ("typo.wat", "(module (fnuc))".into(), "neither binary nor valid text"),
        ("bare.wat", "(module)".into(), "does not export the function `init`"),
        ("import.wat", good.replace("\"send\"", "\"sned\"").into(), "sned"),
        ("types.wat", good.replace("$actors.me (param )", "$actors.me (param i32)").into(), "actors::me"),
        ("export.wat", good.replace("(param $len i32)", "").into(), "`handle` must have the type"),
        ("memory.wat", good.replace("(export \"memory\")", "").into(), "does not export a memory"),
        ("two.wat", wat::module("(memory (export \"memory\") 1) (memory 1)", "").into(), "multiple memories"),
    ];
    for (file, contents, fault) in cases {
        node.write(file, contents);
        for command in ["spawn", "build", "run --control other"] {
            let error = node.error(&format!("{command} {file}"));
            assert_has(&error, file);
            assert_has(&error, fault);
            assert!(!error.contains("<anon>"), "{error}");
        }
    }
    assert_has(node.error("spawn absent.wasm"), "No such file");
    assert_eq!((node.call("a notes"), node.stat("actors")), (json!([]), 1));
}

#[test]
fn an_access_beyond_a_memory_traps_and_never_reaches_a_neighbour() {
    on_both_memories(|| prepare("", ""), "--workers 2", access_beyond_memories);
}

fn access_beyond_memories(node: &Node) {
    let fill = r#"(func (export "init") (param i32 i32 i32) (drop (memory.grow (i32.const 3)))
        (memory.fill (i32.const 0) (i32.const 7) (i32.const 262144)))"#;
    wat::spawn(node, "before", fill, &wat::reply(262_136, 8));
    for (limits, size) in [("1", 65_536), ("1 1", 65_536), ("1 2", 65_536), ("0 0", 0), ("4", 262_144)] {
        for address in [size - 7, size, 262_144, 524_288, -8] {
            for access in [
                "(drop (i64.load ADDRESS))",
                "(i64.store ADDRESS (i64.const 0))",
                "(i64.store offset=4294967280 ADDRESS (i64.const 0))",
                "(memory.fill ADDRESS (i32.const 0) (i32.const 8))",
            ] {
                // The address comes from a global, so the compiler cannot settle the check.
                let definitions = format!(
                    r#"(memory (export "memory") {limits}) (global $at (mut i32) (i32.const {address}))
                    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 0))
                    (func $touch {}) (start $touch)"#,
                    access.replace("ADDRESS", "(global.get $at)")
                );
                node.write("wild.wat", wat::module(&definitions, ""));
                assert_has(node.error("spawn wild.wat"), "trapped: out of bounds memory access");
            }
        }
        // The slot that the wild ones use now has a neighbour on each side.
        if limits == "1" {
            wat::spawn(node, "gap", "", "");
            wat::spawn(node, "after", fill, &wat::reply(0, 8));
            node.ok("kill gap");
        }
    }
    assert_eq!(["before", "after"].map(|name| wat::call(node, name, &[])[0]), [0x0707_0707_0707_0707; 2]);
}

#[test]
fn a_compiled_module_is_cached_and_a_damaged_entry_is_compiled_again() {
    let cache = place();
    let run = || place().with("XDG_CACHE_HOME", cache.path("").display()).run("@/actors/mirror");
    run();
    let entry = cache.path("waspnest/modules").read_dir().unwrap().next().unwrap().unwrap().path();
    let (whole, written) = (std::fs::read(&entry).unwrap(), entry.metadata().unwrap().modified().unwrap());
    run();
    assert_eq!(entry.metadata().unwrap().modified().unwrap(), written);
    std::fs::write(&entry, [&whole[..whole.len() / 2], &vec![0; whole.len() / 2]].concat()).unwrap();
    assert_eq!(run().feed("call mirror --raw", b"whole").text(), "whole");
    assert!(std::fs::read(&entry).unwrap() == whole);
}

#[test]
fn an_import_that_is_exported_as_a_callback_ends_only_its_actor() {
    let node = probes("a");
    node.write("bare.wat", wat::module(r#"(export "init" (func $system.variable))"#, ""));
    assert_has(node.error("spawn bare.wat"), "exports an import");
    assert_eq!(node.call("a notes"), json!([]));
}

#[test]
fn a_description_of_methods_cannot_hurt_the_node() {
    let node = probes("");
    let kind = "Option<".repeat(100_000) + &">".repeat(100_000);
    let section =
        format!(r#"(@custom "waspnest.methods" {:?})"#, json!({"name": "m", "args": [["a", kind]]}).to_string());
    wat::spawn(&node, "deep", &section, "");
    node.ok("send deep m 1");
    assert_has(node.error("send deep n"), "the methods are: m");
}

#[test]
fn what_each_instance_has_a_copy_of_is_charged_and_bounded() {
    let node = probes("");
    let elements = |count| format!("(func $f) (elem func {})", "$f ".repeat(count));
    wat::spawn(&node, "wide", &elements(100_000), "");
    assert!(node.stat("memory_bytes") > 100_000 * 16);
    node.write("wider.wat", wat::module(&elements(250_000), ""));
    assert_has(node.error("spawn wider.wat"), "more than 250000");
}

#[test]
fn a_row_of_imports_with_no_loop_meets_the_time_limit() {
    let node = place();
    let send = "(drop (call $mail.send (i32.const 0) (call $actors.me) (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 4194304)))";
    node.write("row.wat", wat::module(r#"(memory (export "memory") 64)"#, &send.repeat(3000)));
    node.write("waspnest.toml", "[module.row]\nfile = 'row.wat'\nlimits.time = '1ms'\n[[actor]]\nname = 'row'");
    assert_has(node.run("").error("call row any"), "over the limit `time`");
}
