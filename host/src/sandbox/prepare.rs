//! Reads what the host must know about a module, and rewrites it so that all of its state is in reach.
//!
//! The rewritten module exports its mutable globals. Its start function becomes an export too, so that
//! it runs once, under the actor's budget, and not each time that an instance is made.

use anyhow::{Result, ensure};
use wasm_encoder::{Encode, ExportKind, RawSection, SectionId};
use wasmparser::{ElementItems, KnownCustom, Name, Parser, Payload};

pub const START_EXPORT: &str = "waspnest:start";

/// Making an instance cannot be preempted, so its size is bounded.
const MOST_ITEMS: usize = 250_000;

const METHODS_BYTES: usize = 1 << 20;

pub fn global_export(index: u32) -> String {
    format!("waspnest:global:{index}")
}

#[derive(Default)]
pub struct Facts {
    pub mutable_globals: Vec<u32>,
    /// The global in which LLVM keeps the top of the stack that lies in linear memory.
    pub stack_pointer: Option<u32>,
    /// The SDK's description of its methods, a line of JSON for each.
    pub methods: String,
    /// What each instance has a copy of: imports, exports, globals, tables, segments and their elements.
    pub items: usize,
    start: Option<u32>,
}

/// `wasm` is a valid core module.
pub fn prepare(wasm: &[u8]) -> Result<(Vec<u8>, Facts)> {
    let facts = read(wasm)?;
    ensure!(
        facts.items <= MOST_ITEMS,
        "it has more than {MOST_ITEMS} imports, exports, globals, segments and elements"
    );
    ensure!(facts.methods.len() <= METHODS_BYTES, "its list of methods is over {METHODS_BYTES} bytes");
    let mut rewritten = wasm_encoder::Module::new();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::StartSection { .. } => {}
            Payload::ExportSection(exports) => {
                let globals =
                    facts.mutable_globals.iter().map(|&index| (global_export(index), ExportKind::Global, index));
                let added: Vec<_> =
                    globals.chain(facts.start.map(|index| (START_EXPORT.into(), ExportKind::Func, index))).collect();
                let mut data = Vec::new();
                (exports.count() as usize + added.len()).encode(&mut data);
                data.extend_from_slice(&wasm[exports.original_position()..exports.range().end]);
                for (name, kind, index) in added {
                    name.encode(&mut data);
                    kind.encode(&mut data);
                    index.encode(&mut data);
                }
                rewritten.section(&RawSection { id: SectionId::Export.into(), data: &data });
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    rewritten.section(&RawSection { id, data: &wasm[range] });
                }
            }
        }
    }
    Ok((rewritten.finish(), facts))
}

/// The linker defines only functions, so in a module that links, no global is imported.
fn read(wasm: &[u8]) -> Result<Facts> {
    let mut facts = Facts::default();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::StartSection { func, .. } => facts.start = Some(func),
            Payload::ImportSection(imports) => facts.items += imports.count() as usize,
            Payload::ExportSection(exports) => facts.items += exports.count() as usize,
            Payload::TableSection(tables) => facts.items += tables.count() as usize,
            Payload::DataSection(segments) => facts.items += segments.count() as usize,
            Payload::ElementSection(segments) => {
                for segment in segments {
                    facts.items += 1 + match segment?.items {
                        ElementItems::Functions(elements) => elements.count(),
                        ElementItems::Expressions(_, elements) => elements.count(),
                    } as usize;
                }
            }
            Payload::GlobalSection(globals) => {
                facts.items += globals.count() as usize;
                for (index, global) in (0..).zip(globals) {
                    facts.mutable_globals.extend(global?.ty.mutable.then_some(index));
                }
            }
            Payload::CustomSection(section) if section.name() == "waspnest.methods" => {
                facts.methods += &String::from_utf8_lossy(section.data());
            }
            Payload::CustomSection(section) => {
                let KnownCustom::Name(names) = section.as_known() else { continue };
                for name in names.into_iter().map_while(Result::ok) {
                    let Name::Global(globals) = name else { continue };
                    let named =
                        globals.into_iter().map_while(Result::ok).find(|global| global.name == "__stack_pointer");
                    facts.stack_pointer = named.map(|global| global.index);
                }
            }
            _ => {}
        }
    }
    Ok(facts)
}
