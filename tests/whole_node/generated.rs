//! Valid modules of arbitrary code, from `wasm-smith`, in a frame that keeps the contract.

use std::collections::HashMap;

use arbitrary::Unstructured;
use fastrand::Rng;
use wasm_smith::{Config, Module};
use wasmparser::{Parser, Payload};

use crate::wat::{self, Import};

/// The frame's own imports come first, so their indexes are 0 and 1.
const FRAME_IMPORTS: [&str; 2] = ["reply", "saved"];

/// The generated code has a function for each of these, which the frame calls from the callback of that name.
const CALLBACKS: [&str; 6] = ["init", "handle", "stop", "signal", "save", "restore"];

/// Returns the module as text. It answers each request with nothing, and can be upgraded.
pub fn module(rng: &mut Rng) -> String {
    loop {
        let config = config(rng);
        let noise: Vec<_> = std::iter::repeat_with(|| rng.u8(..)).take(16 << 10).collect();
        if let Ok(module) = Module::new(config, &mut Unstructured::new(&noise)) {
            return framed(&module.to_bytes());
        }
    }
}

fn config(rng: &mut Rng) -> Config {
    Config {
        module_shape: Some(::wat::parse_str(shape(rng)).unwrap()),
        disallow_traps: rng.u8(..4) > 0,
        allow_start_export: true,
        bulk_memory_enabled: rng.bool(),
        reference_types_enabled: rng.u8(..4) == 0,
        gc_enabled: false,
        exceptions_enabled: false,
        memory64_enabled: false,
        threads_enabled: false,
        max_memories: 0,
        max_table_elements: 1000,
        max_data_segments: 4,
        max_element_segments: 4,
        max_funcs: 20,
        max_instructions: rng.usize(1..300),
        ..Config::default()
    }
}

/// The imports and exports that the generated code gets.
fn shape(rng: &mut Rng) -> String {
    let imports = wat::imports();
    let own = FRAME_IMPORTS.map(|name| imports.iter().find(|import| import.name == name).unwrap());
    let others = rng.choose_multiple(&imports, 3);
    let import = |Import { interface, name, params, results, .. }: &Import| {
        format!(
            r#"(import "waspnest:actor/{interface}" "{name}" (func (param {}) (result {})))"#,
            params.join(" "),
            results.join(" ")
        )
    };
    let imports: String = own.into_iter().chain(others).map(import).collect();
    let exports = CALLBACKS.map(|name| format!(r#"(func (export "on-{name}") (param i32 i64))"#)).concat();
    format!(r#"(module {imports} (memory (export "memory") {}) {exports})"#, rng.u8(1..6))
}

fn framed(wasm: &[u8]) -> String {
    let sections = Parser::new(0).parse_all(wasm).map(Result::unwrap);
    let exports =
        sections.filter_map(|section| if let Payload::ExportSection(exports) = section { Some(exports) } else { None });
    let indexes: HashMap<_, _> =
        exports.flatten().map(Result::unwrap).map(|export| (export.name, export.index)).collect();
    let [init, handle, stop, signal, save, restore] =
        CALLBACKS.map(|name| format!("(call {} (i32.const 1024) (i64.const 1))", indexes[&*format!("on-{name}")]));
    // The host has no `externref`, and the generator cannot leave it out alone.
    let generated =
        wasmprinter::print_bytes(wasm).unwrap().replace("externref", "funcref").replace("null extern", "null func");
    format!(
        r#"{}
        (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
        (func (export "init") (param i32 i32 i32) {init})
        (func (export "handle") (param i32 i64 i64 i32 i32 i32) {handle}
            (if (i32.eq (local.get 0) (i32.const 2)) (then (drop (call 0 (local.get 2) (i32.const 0) (i32.const 0) (i32.const 0))))))
        (func (export "stop") {stop})
        (func (export "signal") (param i32) {signal})
        (func (export "save") {save} (drop (call 1 (i32.const 0) (i32.const 100))))
        (func (export "restore") (param i32 i32) {restore}))"#,
        generated.trim_end().strip_suffix(')').unwrap()
    )
}
