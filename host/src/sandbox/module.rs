//! A compiled module that has been checked against the contract and linked.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmtime::{Engine, ExternType, FuncType, InstancePre, ModuleExport, ValType};

use super::arena::Arena;
use super::compiled;
use super::host::Host;
use super::instance::Guest;
use super::prepare::{START_EXPORT, global_export, prepare};
use super::snapshot::Origin;

/// The most that the host keeps in an instance for one of [`Facts::items`](super::prepare::Facts).
const ITEM_BYTES: usize = 48;

/// A module with more mutable globals stays awake: setting them cannot be preempted.
const MOST_GLOBALS: usize = 4096;

pub struct Module<H: Host> {
    pub(super) linked: InstancePre<Guest<H>>,
    arena: Arena,
    pub(super) exports: Exports,
    pub(super) stack: usize,
    /// The lowest address that its data is put at.
    pub(super) first_data: Option<u32>,
    /// Taken from its first instance.
    pub(super) origin: OnceLock<Origin>,
    can_hibernate: bool,
    /// For checkpoints.
    source: Box<[u8]>,
    hash: String,
    methods: String,
    instance_bytes: usize,
}

pub(super) struct Exports {
    pub memory: ModuleExport,
    pub realloc: ModuleExport,
    pub init: ModuleExport,
    pub handle: ModuleExport,
    pub handle_batch: Option<ModuleExport>,
    pub start: Option<ModuleExport>,
    /// That of a WASI reactor.
    pub initialize: Option<ModuleExport>,
    pub stop: Option<ModuleExport>,
    pub signal: Option<ModuleExport>,
    pub save: Option<ModuleExport>,
    pub restore: Option<ModuleExport>,
    pub resume: Option<ModuleExport>,
    pub stack_pointer: Option<ModuleExport>,
    /// The mutable ones.
    pub globals: Vec<ModuleExport>,
}

impl<H: Host> Module<H> {
    pub(super) fn compile(
        engine: &Engine,
        arena: Arena,
        file: &Path,
        source: &[u8],
        hash: [u8; 32],
        stack: usize,
    ) -> Result<Self> {
        ensure!(!source.is_empty(), "the file is empty");
        let wasm = wat::Parser::new().parse_bytes(Some(file), source);
        let wasm = wasm.map_err(|error| anyhow!("it is neither binary nor valid text: {error}"))?;
        ensure!(
            !wasmparser::Parser::is_component(&wasm),
            "it is a component, and waspnest runs core modules: build for wasm32-unknown-unknown"
        );
        wasmtime::Module::validate(engine, &wasm).map_err(anyhow::Error::from).context("it is not a valid module")?;
        let (wasm, facts) = prepare(&wasm)?;
        let module = compiled::compile(engine, &wasm)?;
        let mut linker = super::linker::linker(engine)?;
        super::wasi::define(&mut linker, &module)?;
        let linked = linker.instantiate_pre(&module).map_err(anyhow::Error::from);
        let linked = linked.context("it imports something that is not in wit/actor.wit")?;

        let optional = |name, params: &[ValType], results: &[ValType]| {
            let wanted = FuncType::new(engine, params.to_vec(), results.to_vec());
            match module.get_export(name) {
                Some(ExternType::Func(found)) if found.matches(&wanted) => {}
                Some(_) => bail!("its export `{name}` must have the type {wanted}"),
                None => {}
            }
            Ok(module.get_export_index(name))
        };
        let required = |name, params: &[ValType], results: &[ValType]| {
            optional(name, params, results)?.with_context(|| format!("it does not export the function `{name}`"))
        };
        let memory = module.get_export("memory").filter(|export| export.memory().is_some());
        let global = |index| module.get_export_index(&global_export(index));
        use ValType::{I32, I64};
        let exports = Exports {
            init: required("init", &[I32, I32, I32], &[])?,
            handle: required("handle", &[I32, I64, I64, I32, I32, I32], &[])?,
            realloc: required("cabi_realloc", &[I32, I32, I32, I32], &[I32])?,
            memory: memory.and(module.get_export_index("memory")).context("it does not export a memory as `memory`")?,
            handle_batch: optional("handle-batch", &[I32], &[])?,
            start: optional(START_EXPORT, &[], &[])?,
            initialize: optional("_initialize", &[], &[])?,
            stop: optional("stop", &[], &[])?,
            signal: optional("signal", &[I32], &[])?,
            save: optional("save", &[], &[])?,
            restore: optional("restore", &[I32, I32], &[])?,
            resume: optional("resume", &[], &[])?,
            stack_pointer: facts.stack_pointer.and_then(global),
            globals: facts.mutable_globals.iter().copied().filter_map(global).collect(),
        };
        Ok(Self {
            linked,
            arena,
            exports,
            stack,
            first_data: facts.first_data,
            origin: OnceLock::new(),
            can_hibernate: !facts.has_other_state && facts.mutable_globals.len() <= MOST_GLOBALS,
            source: source.into(),
            hash: compiled::hex(&hash),
            methods: facts.methods,
            instance_bytes: facts.items * ITEM_BYTES,
        })
    }

    pub fn source(&self) -> &[u8] {
        &self.source
    }

    /// The SHA-256 of its file, in hexadecimal.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The guest's own description of its methods, which may be empty or false.
    pub fn methods(&self) -> &str {
        &self.methods
    }

    /// What each instance costs the host, apart from its memory and tables.
    pub fn instance_bytes(&self) -> usize {
        self.instance_bytes
    }

    /// Has memories prepared for more of its instances.
    pub fn expect_more(&self) {
        if let Some(origin) = self.origin.get() {
            self.arena.expect_more(origin.memory.span());
        }
    }

    pub fn can_hibernate(&self) -> bool {
        self.can_hibernate
    }

    pub fn has_signal(&self) -> bool {
        self.exports.signal.is_some()
    }

    pub fn stack(&self) -> usize {
        self.stack
    }

    pub fn has_save(&self) -> bool {
        self.exports.save.is_some()
    }

    pub fn has_restore(&self) -> bool {
        self.exports.restore.is_some()
    }

    pub fn has_stop(&self) -> bool {
        self.exports.stop.is_some()
    }
}
