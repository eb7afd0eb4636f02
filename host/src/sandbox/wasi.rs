//! As much of WASI preview 1 as a C library needs to print, tell the time, draw random numbers and exit.
//! Its other functions link, and say that they are not supported.

use wasmtime::{Caller, Linker, Module, Result, Val};

use super::guest::Guest;
use super::host::Host;
use super::linker::enter;
use crate::actor::failure::Reason;

const WASI: &str = "wasi_snapshot_preview1";

const BAD_DESCRIPTOR: i32 = 8;
const NOT_SUPPORTED: i32 = 58;

/// The most buffers and bytes that one write takes. The C library writes the rest with another call.
const PARTS: u32 = 16;
const BYTES: usize = 4096;

type Call<'a, H> = Caller<'a, Guest<H>>;

pub fn define<H: Host>(linker: &mut Linker<Guest<H>>, module: &Module) -> Result<()> {
    linker.allow_shadowing(true);
    for import in module.imports().filter(|import| import.module() == WASI) {
        let Some(function) = import.ty().func().cloned() else { continue };
        if function.results().map(|result| result.is_i32()).eq([true]) {
            linker.func_new(WASI, import.name(), function, |_, _, results| {
                results.fill(Val::I32(NOT_SUPPORTED));
                Ok(())
            })?;
        }
    }
    // The library exits if it cannot learn that it has no arguments, variables or folders.
    for (sizes, get) in [("args_sizes_get", "args_get"), ("environ_sizes_get", "environ_get")] {
        linker.func_wrap(WASI, get, |_: u32, _: u32| 0)?;
        linker.func_wrap(WASI, sizes, |mut caller: Call<'_, H>, count: u32, bytes: u32| {
            put(&mut caller, count, &[0; 4]).and_then(|_| put(&mut caller, bytes, &[0; 4]))
        })?;
    }
    linker
        .func_wrap(WASI, "fd_prestat_get", |_: u32, _: u32| BAD_DESCRIPTOR)?
        .func_wrap(WASI, "fd_write", write::<H>)?
        .func_wrap(WASI, "fd_fdstat_get", |mut caller: Call<'_, H>, descriptor: u32, result: u32| {
            // A character device that cannot seek is a terminal, to which the library writes each line at once.
            let terminal = [2_u64, 1 << 6, 0].map(u64::to_le_bytes);
            if descriptor <= 2 { put(&mut caller, result, terminal.as_flattened()) } else { Ok(BAD_DESCRIPTOR) }
        })?
        .func_wrap(WASI, "clock_res_get", |mut caller: Call<'_, H>, clock: u32, result: u32| {
            if clock <= 1 { put(&mut caller, result, &1_u64.to_le_bytes()) } else { Ok(NOT_SUPPORTED) }
        })?
        .func_wrap(WASI, "clock_time_get", |mut caller: Call<'_, H>, clock: u32, _precision: u64, result: u32| {
            let time = match clock {
                0 => caller.data().host.wall_time(),
                1 => caller.data().host.monotonic_time(),
                _ => return Ok(NOT_SUPPORTED),
            };
            put(&mut caller, result, &time.to_le_bytes())
        })?
        .func_wrap(WASI, "random_get", |mut caller: Call<'_, H>, start: u32, len: u32| {
            enter(&mut caller)?.0.bytes(start, len)?;
            for done in (0..len).step_by(8) {
                let bits = caller.data().host.random()?.to_le_bytes();
                put(&mut caller, start + done, &bits[..(len - done).min(8) as usize])?;
            }
            Ok(0)
        })?
        .func_wrap(WASI, "proc_exit", |status: i32| -> Result<()> {
            Err(if status == 0 {
                Reason::Exited.because("")
            } else {
                Reason::Failed.because(format!("exit status {status}"))
            }
            .into())
        })?;
    Ok(())
}

fn put<H: Host>(caller: &mut Call<'_, H>, start: u32, bytes: &[u8]) -> Result<i32> {
    enter(caller)?.0.write(start, bytes)?;
    Ok(0)
}

/// Standard output is logged as information, and standard error as warnings.
fn write<H: Host>(mut caller: Call<'_, H>, descriptor: u32, parts: u32, count: u32, written: u32) -> Result<i32> {
    let level = match descriptor {
        1 => 3,
        2 => 2,
        _ => return Ok(BAD_DESCRIPTOR),
    };
    let ((memory, guest), mut text) = (enter(&mut caller)?, Vec::new());
    for &part in memory.bytes(parts, count.min(PARTS) * 8)?.as_chunks().0 {
        let part = u64::from_le_bytes(part);
        text.extend(memory.bytes(part as u32, (part >> 32) as u32)?.iter().take(BYTES - text.len()));
    }
    String::from_utf8_lossy(&text).lines().filter(|line| !line.is_empty()).for_each(|line| guest.host.log(level, line));
    put(&mut caller, written, &(text.len() as u32).to_le_bytes())
}
