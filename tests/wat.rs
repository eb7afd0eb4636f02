//! Guests in WebAssembly text, for what the SDK would never do.

use std::fmt::Write;

use wit_parser::abi::{AbiVariant, WasmType};
use wit_parser::{Resolve, Type};

use crate::setup::*;

/// A function that `wit/` says the host has, with the core types of its parameters and results.
pub struct Import {
    pub interface: String,
    pub name: String,
    /// What each parameter is in WIT: `target`, `socket`, `bytes` for a string or list, or another word.
    pub kinds: Vec<String>,
    pub params: Vec<&'static str>,
    pub results: Vec<&'static str>,
}

pub fn imports() -> Vec<Import> {
    let mut resolve = Resolve::new();
    resolve.push_source("actor.wit", include_str!("../wit/actor.wit")).unwrap();
    let core = |types: &[WasmType]| {
        types
            .iter()
            .map(|ty| match ty {
                WasmType::I64 | WasmType::PointerOrI64 => "i64",
                WasmType::F64 => "f64",
                _ => "i32",
            })
            .collect()
    };
    let functions =
        resolve.interfaces.iter().flat_map(|(_, interface)| interface.functions.values().map(move |f| (interface, f)));
    functions
        .map(|(interface, function)| {
            let signature = resolve.wasm_signature(AbiVariant::GuestImport, function);
            let (params, results) = (core(&signature.params), core(&signature.results));
            let kind = |param: &wit_parser::Param| match param.ty {
                Type::Id(id) => resolve.types[id].name.clone().unwrap_or("bytes".into()),
                Type::String => "bytes".into(),
                _ => param.name.clone(),
            };
            let kinds = function.params.iter().map(kind).collect();
            Import { interface: interface.name.clone().unwrap(), name: function.name.clone(), kinds, params, results }
        })
        .collect()
}

/// A module that has every import, as `$interface.name`. Bodies are written at 1024. `handle` runs for
/// each envelope, and sees its fields as locals.
pub fn module(definitions: &str, handle: &str) -> String {
    let mut text = String::from("(module\n");
    for Import { interface, name, params, results, .. } in imports() {
        let (params, results) = (params.join(" "), results.join(" "));
        let function = format!("(func ${interface}.{name} (param {params}) (result {results}))");
        writeln!(text, r#"(import "waspnest:actor/{interface}" "{name}" {function})"#).unwrap();
    }
    let defaults = [
        ("(memory (export", r#"(memory (export "memory") 1)"#),
        ("\"cabi_realloc\"", r#"(func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))"#),
        ("\"init\"", r#"(func (export "init") (param i32 i32 i32))"#),
    ];
    text.extend(defaults.iter().filter(|(mark, _)| !definitions.contains(mark)).map(|(_, default)| *default));
    format!(
        r#"{text} {definitions} (func (export "handle") (param $kind i32) (param $source i64) (param $id i64)
        (param $format i32) (param $body i32) (param $len i32) {handle}))"#
    )
}

/// Answers a request with `len` bytes from `start`.
pub fn reply(start: u32, len: u32) -> String {
    format!("(drop (call $mail.reply (local.get $id) (i32.const 0) (i32.const {start}) (i32.const {len})))")
}

/// Starts a module under `name`.
pub fn spawn(node: &Node, name: &str, definitions: &str, handle: &str) {
    node.write(&format!("{name}.wat"), module(definitions, handle));
    node.ok(&format!("spawn {name}.wat --name {name}"));
}

pub fn begin_call(node: &Node, name: &str, numbers: &[i64]) -> Pending {
    let body: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    node.feed(&format!("call {name} --raw"), &body)
}

/// Calls with these numbers as the body, and returns the numbers of the reply.
#[track_caller]
pub fn call(node: &Node, name: &str, numbers: &[i64]) -> Vec<i64> {
    let reply = begin_call(node, name, numbers).bytes();
    reply.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes)).collect()
}

/// A guest that calls the import whose index is the first number of a request, with the rest
/// as its arguments, and answers with the result.
pub fn puppet(definitions: &str) -> String {
    let mut handle = String::from("(if (i32.ne (local.get $kind) (i32.const 2)) (then (return)))");
    for (index, Import { interface, name, params, results, .. }) in imports().into_iter().enumerate() {
        let args: String =
            (1..).zip(params).map(|(n, ty)| format!("({ty}.load (i32.const {}))", 1024 + 8 * n)).collect();
        let call = format!("(call ${interface}.{name} {args})");
        let act = results.first().map_or(call.clone(), |ty| format!("({ty}.store (i32.const 0) {call})"));
        write!(handle, "(if (i32.eq (i32.load (i32.const 1024)) (i32.const {index})) (then (i64.store (i32.const 0) (i64.const 0)) {act}))").unwrap();
    }
    module(definitions, &(handle + &reply(0, 8)))
}

pub fn spawn_puppet(node: &Node, name: &str) {
    node.write("puppet.wat", puppet(""));
    node.ok(&format!("spawn puppet.wat --name {name}"));
}

pub fn begin_pull(node: &Node, puppet: &str, import: &str, args: &[i64]) -> Pending {
    begin_call(node, puppet, &[&[index_of(import)], args].concat())
}

/// Has a puppet call `interface.name`.
#[track_caller]
pub fn pull(node: &Node, puppet: &str, import: &str, args: &[i64]) -> i64 {
    call(node, puppet, &[&[index_of(import)], args].concat())[0]
}

pub fn index_of(import: &str) -> i64 {
    imports().iter().position(|known| format!("{}.{}", known.interface, known.name) == import).unwrap() as i64
}
