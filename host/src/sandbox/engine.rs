//! Wasmtime's settings. The node and its compiler process both start from these, so code from one runs in the other.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wasmtime::{Config, WasmFeatures};

use super::arena::Arena;
use crate::actor::limits::MAX_STACK;

/// A module's `stack` is the one in its linear memory. Calls also use the thread's own stack, which costs an actor
/// nothing while it waits, so that one is larger.
const NATIVE_STACK_FACTOR: usize = 8;

const BACKTRACE_FRAMES: usize = 32;

/// An access whose constant offset is larger than this is still checked.
const GUARD_BYTES: u64 = 32 << 20;

/// The WebAssembly proposals that a guest may use. All others are off, whatever wasmtime's defaults become.
///
/// A proposal can bring a way to run without being preempted (see `checks.rs`), or state that a snapshot misses (see
/// `prepare.rs`). So each one here has a case in `tests/proposals.rs`, and a row in `docs/other-languages.md`.
const PROPOSALS: [WasmFeatures; 13] = [
    WasmFeatures::FLOATS,
    WasmFeatures::MUTABLE_GLOBAL,
    WasmFeatures::SIGN_EXTENSION,
    WasmFeatures::SATURATING_FLOAT_TO_INT,
    WasmFeatures::MULTI_VALUE,
    WasmFeatures::BULK_MEMORY,
    WasmFeatures::REFERENCE_TYPES,
    WasmFeatures::SIMD,
    WasmFeatures::RELAXED_SIMD,
    WasmFeatures::TAIL_CALL,
    WasmFeatures::EXTENDED_CONST,
    WasmFeatures::FUNCTION_REFERENCES,
    // Without `GC_TYPES`, this allows only subtypes and casts of functions. Nothing needs a collector.
    WasmFeatures::GC,
];

/// Where an instance's memory lies. Code is compiled for one layout.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Layout {
    /// In the arena, so that the code checks each access.
    Arena,
    /// Between guard pages that cover every address, so that the code needs no checks.
    Guarded,
    /// As `Guarded`, and the module's data is mapped copy-on-write. That takes a file descriptor for the module.
    Mapped,
}

/// Wasmtime sets the size of the stack and the layout for a whole engine, so each pair needs an engine of its own.
pub fn config(stack: usize, layout: Layout, arena: Arena) -> Config {
    let mut config = Config::new();
    match layout {
        Layout::Arena => config
            .with_host_memory(Arc::new(arena))
            .memory_reservation(0)
            .memory_guard_size(0)
            .guard_before_linear_memory(false)
            .memory_may_move(true),
        Layout::Guarded | Layout::Mapped => config
            .memory_reservation(1 << 32)
            .memory_guard_size(GUARD_BYTES)
            .guard_before_linear_memory(true)
            .memory_may_move(false),
    };
    config
        .wasm_features(WasmFeatures::all(), false)
        .wasm_features(PROPOSALS.into_iter().collect(), true)
        .memory_reservation_for_growth(0)
        .memory_init_cow(layout == Layout::Mapped)
        .epoch_interruption(true)
        .max_wasm_stack((stack * NATIVE_STACK_FACTOR).min(MAX_STACK))
        .async_stack_size(MAX_STACK)
        .generate_address_map(false)
        .wasm_backtrace_max_frames(NonZeroUsize::new(BACKTRACE_FRAMES));
    config
}
