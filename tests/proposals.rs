//! Each WebAssembly proposal that a guest may use works with hibernation and preemption. All others are refused.

use crate::setup::*;
use crate::wat;

/// A proposal's name in the docs, and a function `$step` that uses it to return how often it has run.
const ACCEPTED: [(&str, &str); 13] = [
    (
        "floats",
        "(global $n (mut f64) (f64.const 0)) (func $step (result i32)
        (global.set $n (f64.add (global.get $n) (f64.const 1))) (i32.trunc_f64_s (global.get $n)))",
    ),
    (
        "mutable-global",
        r#"(global $n (export "n") (mut i32) (i32.const 0))
        (func $step (result i32) (global.set $n (i32.add (global.get $n) (i32.const 1))) (global.get $n))"#,
    ),
    ("sign-extension-ops", "(func $step (result i32) (i32.extend8_s (call $count)))"),
    ("nontrapping-float-to-int", "(func $step (result i32) (i32.trunc_sat_f32_s (f32.convert_i32_s (call $count))))"),
    (
        "multi-value",
        "(func $two (result i32 i32) (call $count) (i32.const 0)) (func $step (result i32) (call $two) (block (param i32 i32) (result i32) i32.add))",
    ),
    (
        "bulk-memory",
        r#"(data $zeros "\00\00\00\00") (func $step (result i32)
        (memory.copy (i32.const 64) (i32.const 32) (i32.const 4)) (memory.init $zeros (i32.const 32) (i32.const 0) (i32.const 4))
        (i32.store (i32.const 32) (i32.add (i32.load (i32.const 64)) (i32.const 1))) (i32.load (i32.const 32)))"#,
    ),
    (
        "reference-types",
        "(table 1 funcref) (table $second funcref (elem $count)) (global $f funcref (ref.func $count))
        (func $step (result i32) (drop (table.get $second (i32.const 0))) (call_indirect $second (result i32) (i32.const 0)))",
    ),
    (
        "simd",
        "(global $v (mut v128) (v128.const i32x4 0 0 0 0)) (func $step (result i32)
        (global.set $v (i32x4.add (global.get $v) (v128.const i32x4 4 3 2 1))) (i32x4.extract_lane 3 (global.get $v)))",
    ),
    (
        "relaxed-simd",
        "(func $step (result i32) (i32x4.extract_lane 0 (i32x4.relaxed_trunc_f32x4_s (f32x4.splat (f32.convert_i32_s (call $count))))))",
    ),
    ("tail-call", "(func $step (result i32) (return_call $count))"),
    (
        "extended-const",
        r#"(data (i32.add (i32.const 30) (i32.const 2)) "\01") (func $step (result i32) (i32.load (i32.const 32))
        (i32.store (i32.const 32) (i32.add (i32.load (i32.const 32)) (i32.const 1))))"#,
    ),
    (
        "function-references",
        "(type $t (func (result i32))) (global $f (ref $t) (ref.func $count)) (func $step (result i32) (call_ref $t (global.get $f)))",
    ),
    (
        "gc",
        "(rec (type $t (sub (func (result i32))))) (func $typed (type $t) (call $count)) (elem declare func $typed)
        (func $step (result i32) (call_ref $t (ref.cast (ref $t) (ref.func $typed))))",
    ),
];

const COUNT: &str = "(func $count (result i32) (i32.store (i32.const 16) (i32.add (i32.load (i32.const 16)) (i32.const 1))) (i32.load (i32.const 16)))";

/// Modules have 20 ms for a callback. They run from the manifest, because the CLI cannot give a file limits.
fn node_with(modules: &[String]) -> Node {
    let entry = |n| format!("[module.m{n}]\nfile = 'm{n}.wat'\nlimits.time = '20ms'\n[[actor]]\nname = 'm{n}'\n");
    let node = prepare("", &(0..modules.len()).map(entry).collect::<String>());
    modules.iter().enumerate().for_each(|(n, text)| node.write(&format!("m{n}.wat"), text));
    node.run("--hibernate-after 0s")
}

#[test]
fn each_accepted_proposal_keeps_its_state_through_hibernation_and_meets_the_time_limit() {
    let handle =
        format!("(loop (i32.store (i32.const 0) (call $step)) (br_if 0 (local.get $len))) {}", wat::reply(0, 8));
    let node = node_with(&ACCEPTED.map(|(_, step)| wat::module(&format!("{COUNT} {step}"), &handle)));
    for (n, (proposal, _)) in ACCEPTED.iter().enumerate() {
        assert_has(include_str!("../docs/other-languages.md"), &format!("`{proposal}`"));
        for count in 1..=3 {
            node.await_actor(&format!("m{n}"), "state", json!("hibernated"));
            assert_eq!(wat::call(&node, &format!("m{n}"), &[]), [count], "{proposal}");
        }
        assert_has(wat::begin_call(&node, &format!("m{n}"), &[1]).error(), "over the limit `time`");
    }
}

/// None of these has a loop, and each would run for a good part of a second or longer.
#[test]
fn no_way_to_run_without_a_loop_escapes_the_time_limit() {
    let work = "(f64.store (i32.const 0) (f64.sqrt (f64.load (i32.const 0))))".repeat(4000);
    let recursion = |hop: &str| {
        let definitions = format!(
            "(type $t (func (param i32))) (table funcref (elem $deep)) (func $hop (param i32) {hop})
            (func $deep (param i32) (if (local.get 0) (then (call $hop (i32.sub (local.get 0) (i32.const 1))))) {work})"
        );
        (definitions, "(call $deep (i32.const 5000))".to_string())
    };
    let cases = [
        recursion("(return_call $deep (local.get 0))"),
        recursion("(return_call_indirect (type $t) (local.get 0) (i32.const 0))"),
        recursion("(return_call_ref $t (local.get 0) (ref.func $deep))"),
        recursion("(call_indirect (type $t) (local.get 0) (i32.const 0))"),
        recursion("(call_ref $t (local.get 0) (ref.func $deep))"),
        ("(func $ping (return_call $pong)) (func $pong (return_call $ping))".into(), "(call $ping)".into()),
        (
            r#"(memory (export "memory") 512)"#.into(),
            "(memory.fill (i32.const 0) (i32.const 1) (i32.const 33554432))".repeat(300),
        ),
        (
            r#"(memory (export "memory") 512)"#.into(),
            "(memory.copy (i32.const 0) (i32.const 1) (i32.const 33554431))".repeat(300),
        ),
        ("(table 100000 funcref)".into(), "(table.copy (i32.const 0) (i32.const 1) (i32.const 99999))".repeat(1000)),
    ];
    let node = node_with(
        &cases.each_ref().map(|(definitions, handle)| wat::module(definitions, &(handle.clone() + &wat::reply(0, 0)))),
    );
    for n in 0..cases.len() {
        assert_has(wat::begin_call(&node, &format!("m{n}"), &[]).error(), "over the limit `time`");
    }
}

#[test]
fn state_that_no_snapshot_reaches_keeps_its_actor_awake() {
    let cases = [
        ("(global (mut funcref) (ref.null func))", ""),
        ("(type $t (func)) (global (mut (ref null $t)) (ref.null $t))", ""),
        ("(table 1 funcref)", "(table.set (i32.const 0) (ref.null func))"),
        ("(table 1 funcref)", "(table.fill (i32.const 0) (ref.null func) (i32.const 1))"),
        ("(table 1 funcref) (elem $e func)", "(table.init $e (i32.const 0) (i32.const 0) (i32.const 0))"),
        ("(elem $e func)", "(elem.drop $e)"),
        (r#"(data $d "x")"#, "(data.drop $d)"),
    ];
    let node = node_with(
        &cases.map(|(definitions, handle)| wat::module(definitions, &(handle.to_string() + &wat::reply(0, 0)))),
    );
    (0..cases.len()).for_each(|n| _ = wat::call(&node, &format!("m{n}"), &[]));
    assert_eq!((node.stat("actors"), node.stat("hibernated")), (cases.len() as u64, 0));
}

#[test]
fn every_other_proposal_is_refused() {
    let node = probes("");
    for definitions in [
        r#"(memory (export "memory") 1 1 shared)"#,
        r#"(memory (export "memory") i64 1)"#,
        r#"(memory (export "memory") 1) (memory 1)"#,
        r#"(memory (export "memory") 1 (pagesize 1))"#,
        "(table i64 1 funcref)",
        "(func (drop (i32.atomic.load (i32.const 0))))",
        "(tag)",
        "(func (try_table))",
        "(func try catch_all end)",
        "(global externref (ref.null extern))",
        "(type (struct))",
        "(type (array i8))",
        "(global anyref (ref.i31 (i32.const 1)))",
        "(type $t (func)) (type (cont $t))",
        "(func (i64.mul_wide_u (i64.const 1) (i64.const 1)) drop drop)",
    ] {
        node.write("new.wat", wat::module(definitions, ""));
        assert_has(node.error("spawn new.wat"), "not a valid module");
    }
}
