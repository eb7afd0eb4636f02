//! A compiled module that has been checked against the contract and linked.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use wasmtime::{ExternType, FuncType, InstancePre, ModuleExport, ValType};

use super::arena::Arena;
use super::blob::Blob;
use super::difference::Pristine;
use super::guest::Guest;
use super::host::Host;
use super::prepare::{Facts, START_EXPORT, global_export};
use crate::actor::budget::{Budget, Charge};
use crate::actor::failure::Failure;

/// The most that the host keeps in an instance for one of [`Facts::items`].
const ITEM_BYTES: usize = 48;

/// A module with more mutable globals than this never hibernates, because setting them cannot be preempted.
const MAX_GLOBALS: usize = 4096;

/// Links compiled code to the imports of some [`Host`]. Modules do not name that type, so that the parts of the node
/// that only pass them around need not either.
pub(super) type Link = fn(&wasmtime::Module) -> Result<Box<dyn Any + Send + Sync>>;

pub(super) fn link<H: Host>(module: &wasmtime::Module) -> Result<Box<dyn Any + Send + Sync>> {
    let mut linker = super::linker::linker::<H>(module.engine())?;
    super::wasi::define(&mut linker, module)?;
    let linked = linker.instantiate_pre(module).map_err(anyhow::Error::from);
    Ok(Box::new(linked.context("it imports something that is not in wit/actor.wit")?))
}

pub struct Module {
    /// The result of [`link`].
    linked: Box<dyn Any + Send + Sync>,
    code_bytes: usize,
    arena: Arena,
    pub(super) exports: Exports,
    pub(super) stack: usize,
    /// The lowest address of the module's data.
    pub(super) first_data: Option<u32>,
    /// The baseline, which is taken from the module's first instance.
    pub(super) baseline: OnceLock<Baseline>,
    /// What the node's budget pays for the code. The modules that a node starts with are free, as its binary is.
    charge: Option<Charge>,
    can_hibernate: bool,
    /// The module's file, for checkpoints.
    source: Blob,
    hash: String,
    methods: String,
    instance_bytes: usize,
    initial_memory: usize,
}

/// The state that every new instance of a module has.
pub(super) struct Baseline {
    pub memory: Pristine,
    pub globals: Vec<u128>,
    _charge: Option<Charge>,
}

pub(super) struct Exports {
    pub memory: ModuleExport,
    pub realloc: ModuleExport,
    pub init: ModuleExport,
    pub handle: ModuleExport,
    pub handle_batch: Option<ModuleExport>,
    pub start: Option<ModuleExport>,
    /// The `_initialize` export of a WASI reactor.
    pub initialize: Option<ModuleExport>,
    pub stop: Option<ModuleExport>,
    pub signal: Option<ModuleExport>,
    pub save: Option<ModuleExport>,
    pub verify: Option<ModuleExport>,
    pub restore: Option<ModuleExport>,
    pub resume: Option<ModuleExport>,
    pub activate: Option<ModuleExport>,
    pub end_turn: Option<ModuleExport>,
    pub describe_shapes: Option<ModuleExport>,
    pub stack_pointer: Option<ModuleExport>,
    /// The mutable globals.
    pub globals: Vec<ModuleExport>,
}

impl Module {
    /// Checks compiled code against the contract, and links it.
    pub(super) fn new(
        module: &wasmtime::Module,
        link: Link,
        facts: Facts,
        arena: Arena,
        source: Blob,
        hash: [u8; 32],
        stack: usize,
    ) -> Result<Self> {
        let engine = module.engine();
        let linked = link(module)?;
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
        let initial_memory =
            memory.as_ref().and_then(ExternType::memory).map_or(0, |memory| memory.minimum() * memory.page_size())
                as usize;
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
            verify: optional("verify-state", &[I32, I32], &[])?,
            restore: optional("restore", &[I32, I32], &[])?,
            resume: optional("resume", &[], &[])?,
            activate: optional("activate-durable", &[I32, I32, I32], &[])?,
            end_turn: optional("end-turn", &[], &[])?,
            describe_shapes: optional("describe-shapes", &[], &[I32])?,
            stack_pointer: facts.stack_pointer.and_then(global),
            globals: facts.mutable_globals.iter().copied().filter_map(global).collect(),
        };
        Ok(Self {
            linked,
            code_bytes: module.image_range().end.addr() - module.image_range().start.addr(),
            arena,
            exports,
            stack,
            first_data: facts.first_data,
            baseline: OnceLock::new(),
            charge: None,
            can_hibernate: !facts.has_other_state && facts.mutable_globals.len() <= MAX_GLOBALS,
            source,
            hash: hex::encode(hash),
            methods: facts.methods,
            instance_bytes: facts.items * ITEM_BYTES,
            initial_memory,
        })
    }

    pub(super) fn linked<H: Host>(&self) -> &InstancePre<Guest<H>> {
        self.linked.downcast_ref().expect("a node has one type of host")
    }

    /// Charges the code to `budget`, for as long as anything uses the module.
    pub(super) fn charge_to(&mut self, budget: &Arc<Budget>) -> Result<(), Failure> {
        let bytes = self.source.len() + self.methods.len() + self.code_bytes;
        Charge::new(budget, bytes).map(|charge| self.charge = Some(charge))
    }

    pub(super) fn make_baseline(&self, memory: Pristine, globals: Vec<u128>) -> Baseline {
        // The first instance has just been allowed a memory of at least this size.
        let _charge = self.charge.as_ref().map(|charge| Charge::regardless(charge.budget(), memory.bytes()));
        Baseline { memory, globals, _charge }
    }

    pub fn is_charged(&self) -> bool {
        self.charge.is_some()
    }

    pub fn source(&self) -> &[u8] {
        &self.source
    }

    /// The SHA-256 of the module's file, in hexadecimal.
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

    /// The size of a new instance's memory.
    pub fn initial_memory(&self) -> usize {
        self.initial_memory
    }

    /// Asks the arena to prefault regions for more instances of this module.
    pub fn expect_more(&self) {
        if let Some(baseline) = self.baseline.get() {
            self.arena.expect_more(baseline.memory.span());
        }
    }

    pub fn can_hibernate(&self) -> bool {
        self.can_hibernate
    }

    /// Whether the module describes the shapes of its types, and so reads the formats that carry a shape.
    #[inline]
    pub fn has_shapes(&self) -> bool {
        self.exports.describe_shapes.is_some()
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

    pub fn has_verify(&self) -> bool {
        self.exports.verify.is_some()
    }

    pub fn has_restore(&self) -> bool {
        self.exports.restore.is_some()
    }

    pub fn check_durable(&self) -> Result<()> {
        self.exports
            .activate
            .map(drop)
            .context("its code has no `#[durable] impl Durable`, or export `activate-durable`")
    }

    pub fn has_stop(&self) -> bool {
        self.exports.stop.is_some()
    }
}
