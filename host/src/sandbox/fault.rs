//! Turns wasmtime's errors into reasons that a guest's author can act on.

use wasmtime::{Error, Trap, WasmBacktrace};

use crate::actor::failure::{Exit, Failure, Reason};
use crate::actor::limits::Size;

/// A function that calls no other does not store its stack pointer, so an overflow may leave it a
/// little above zero.
const LAST_FRAME: u32 = 4096;

/// The state of a guest that has trapped.
pub struct Scene {
    pub stack_pointer: Option<u32>,
    pub memory_size: usize,
    pub stack_limit: usize,
    pub refusal: Option<Failure>,
}

pub fn at_creation(error: &Error, refusal: Option<Failure>) -> Exit {
    match (error.downcast_ref::<Exit>(), refusal) {
        (Some(exit), _) => exit.clone(),
        (None, Some(refusal)) => too_large_to_start(&refusal),
        (None, None) if error.is::<Trap>() => Reason::Trapped.because(error.root_cause().to_string()),
        (None, None) => Reason::Limit.because(format!("the node cannot make its instance: {}", error.root_cause())),
    }
}

pub fn too_large_to_start(refusal: &Failure) -> Exit {
    Reason::Limit.because(format!("the module needs more to start: {refusal}"))
}

pub fn at_waking(cause: impl std::fmt::Display) -> Exit {
    Reason::Limit.because(format!("the node cannot wake it: {cause}"))
}

pub fn in_callback(error: &Error, scene: Scene) -> Exit {
    // Rust's stack lies at the bottom of linear memory, and wraps around when it overflows.
    let stack_is_spent = scene.stack_pointer.is_some_and(|top| top < LAST_FRAME || top as usize > scene.memory_size);
    let mut exit = match (error.downcast_ref::<Exit>(), error.downcast_ref::<Trap>(), scene.refusal) {
        (Some(exit), ..) => exit.clone(),
        (_, Some(&trap), _) if trap == Trap::StackOverflow || (trap == Trap::MemoryOutOfBounds && stack_is_spent) => {
            Reason::Limit.because(format!("stack overflow: {}", Failure::limit("stack", Size(scene.stack_limit))))
        }
        (_, Some(Trap::UnreachableCodeReached), Some(refusal)) => {
            Reason::Limit.because(format!("out of memory: {refusal}"))
        }
        _ => Reason::Trapped.because(error.root_cause().to_string().trim_start_matches("wasm trap: ")),
    };
    if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>().filter(|_| exit.reason != Reason::Exited) {
        exit.backtrace = backtrace.frames().iter().map(frame_name).collect();
        let raised = exit.backtrace.iter().rposition(|frame| frame.starts_with("core::panicking::"));
        exit.backtrace.drain(..raised.map_or(0, |frame| frame + 1));
    }
    exit
}

fn frame_name(frame: &wasmtime::FrameInfo) -> String {
    match frame.func_name() {
        Some(name) => {
            format!("{:.200}", format!("{:#}", rustc_demangle::demangle(&name[..name.floor_char_boundary(1024)])))
        }
        None => format!("function {}", frame.func_index()),
    }
}
