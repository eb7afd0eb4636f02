//! Turns a module's file into native code, in a child process with limits on its memory and time.
//!
//! A few kilobytes of WebAssembly can make a compiler take gigabytes, and a thread cannot be stopped halfway. So the
//! node starts its own executable again, which parses, validates, rewrites and compiles the module. Whatever goes wrong
//! there ends only that process.
//!
//! The executable may be a program that embeds the library, whose `main` knows nothing of this. So the child's work
//! starts from a constructor, before `main`.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};
use wasmtime::Engine;

use super::arena::Arena;
use super::blob::Blob;
use super::engine::{self, Layout};
use super::prepare::{Facts, prepare};
use crate::actor::failure::Failure;
use crate::actor::limits::{Size, Time};
use crate::clock::SECOND;
use crate::system;

const EXECUTABLE: &str = "/proc/self/exe";

/// This variable holds the child's [`Job`], as JSON. The module's file comes on standard input.
const JOB_VARIABLE: &str = "WASPNEST_COMPILER_JOB";

/// The child ends its standard error with one of these verdicts. An exit status would not do, because it is lost in a
/// program that ignores SIGCHLD. The child's standard output is the artifact, or the cause of a refusal.
const COMPILED: &str = "waspnest-compiler: compiled";
const REFUSED: &str = "waspnest-compiler: refused";
const OUT_OF_MEMORY: &str = "waspnest-compiler: out of memory";
const OUT_OF_TIME: &str = "waspnest-compiler: out of time";

#[derive(Clone, Copy)]
pub struct CompileLimits {
    pub memory: Size,
    /// Processor time, which is rounded up to whole seconds.
    pub time: Time,
    pub is_for_tenant: bool,
}

impl CompileLimits {
    fn refusal(self, key: &str, value: impl std::fmt::Display) -> Failure {
        Failure::limit(&format!("{}.{key}", if self.is_for_tenant { "budgets" } else { "node" }), value)
    }
}

#[derive(Serialize, Deserialize)]
struct Job {
    /// The module's path, for errors in WebAssembly text.
    file: String,
    stack: usize,
    layout: Layout,
    max_bytes: Option<u64>,
    max_seconds: Option<u64>,
}

/// A module's [`Facts`] in postcard, and then its native code.
pub struct Artifact(pub Blob);

impl Artifact {
    pub fn parts(&self) -> Result<(Facts, &[u8])> {
        postcard::take_from_bytes(&self.0).map_err(|error| anyhow!("the compiler's output is malformed: {error}"))
    }
}

/// Compiles a module in binary or text.
pub fn compile(
    file: &Path,
    source: &[u8],
    stack: usize,
    layout: Layout,
    limits: Option<CompileLimits>,
) -> Result<Artifact> {
    // Where a control group runs out of memory, the kernel may kill all of its processes.
    let free = system::free_in_container().map(|free| free / 4 * 3);
    let scarce = free.filter(|&free| limits.is_some_and(|limits| free < limits.memory.0));
    let job = Job {
        file: file.display().to_string(),
        stack,
        layout,
        max_bytes: limits.map(|limits| scarce.unwrap_or(limits.memory.0) as u64),
        max_seconds: limits.map(|limits| limits.time.0.div_ceil(SECOND)),
    };
    if !can_start_child() {
        return job.compile(source).map(|artifact| Artifact(artifact.into()));
    }
    let Ended { status, output, stderr_text } = run_child(&job, source).context("cannot run the compiler process")?;
    let is_out_of_memory = stderr_text.ends_with(OUT_OF_MEMORY);
    match (limits, scarce) {
        _ if stderr_text.ends_with(COMPILED) => Ok(Artifact(output.into())),
        _ if stderr_text.ends_with(REFUSED) => bail!("{}", String::from_utf8_lossy(&output)),
        (_, Some(free)) if is_out_of_memory => {
            bail!("compiling it takes too much memory: the node's container can spare only {}", Size(free))
        }
        (Some(limits), _) if is_out_of_memory => {
            bail!("compiling it takes too much memory: {}", limits.refusal("compile_memory", limits.memory))
        }
        (Some(limits), _) if stderr_text.ends_with(OUT_OF_TIME) => {
            bail!("compiling it takes too long: {}", limits.refusal("compile_time", limits.time))
        }
        _ if status.is_some_and(|status| status.signal() == Some(Signal::KILL.as_raw())) => {
            bail!("the compiler was killed, most likely because the system is out of memory")
        }
        _ => {
            let status = status.map_or("no status".into(), |status| status.to_string());
            bail!("the compiler crashed on it ({status}) {:.500}", stderr_text.trim())
        }
    }
}

/// The exit status and output of a child that has ended.
struct Ended {
    status: Option<ExitStatus>,
    output: Vec<u8>,
    stderr_text: String,
}

fn run_child(job: &Job, source: &[u8]) -> io::Result<Ended> {
    let (mut errors, child_errors) = io::pipe()?;
    let listener = std::thread::Builder::new().name("compiler".into()).spawn(move || {
        let mut bytes = Vec::new();
        _ = errors.read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    })?;
    let mut child = Command::new(EXECUTABLE)
        .arg0("waspnest-compiler")
        .env(JOB_VARIABLE, serde_json::to_string(job)?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(child_errors)
        .spawn()?;
    // The child reads all of its input before it writes. If it ends early, its standard error says why.
    _ = child.stdin.take().map(|mut input| input.write_all(source));
    let mut output = Vec::new();
    let read = child.stdout.take().map(|mut pipe| pipe.read_to_end(&mut output));
    let status = child.wait().ok();
    read.transpose()?;
    Ok(Ended { status, output, stderr_text: listener.join().unwrap_or_default() })
}

/// Whether starting the executable would run [`serve_job`]. It would not if this code is in a shared library.
fn can_start_child() -> bool {
    let object_of = |address: usize| {
        // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only looks the address up.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(std::ptr::without_provenance(address), &raw mut found);
            found.dli_fbase
        }
    };
    // SAFETY: this only reads what the kernel has passed to the process.
    let entry_point = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    object_of(entry_point) == object_of(CONSTRUCTOR as usize) && Path::new(EXECUTABLE).exists()
}

// SAFETY: the section holds pointers to C functions, which the C library calls before `main`.
#[unsafe(link_section = ".init_array.00101")]
#[used]
static CONSTRUCTOR: extern "C" fn() = serve_job;

/// In a compiler process, does the job and exits. In any other process it returns at once.
extern "C" fn serve_job() {
    let Ok(job) = std::env::var(JOB_VARIABLE) else { return };
    let compile = || {
        let job: Job = serde_json::from_str(&job)?;
        job.confine().context("cannot limit the compiler process")?;
        let mut source = Vec::new();
        io::stdin().read_to_end(&mut source)?;
        job.compile(&source)
    };
    let (verdict, output) = match compile() {
        Ok(artifact) => (COMPILED, artifact),
        Err(error) if is_out_of_memory(&error) => (OUT_OF_MEMORY, Vec::new()),
        Err(error) => (REFUSED, format!("{:.4000}", format!("{error:#}")).into_bytes()),
    };
    let written = io::stdout().write_all(&output).and_then(|()| io::stdout().flush());
    exit_with(if written.is_ok() { verdict } else { "it cannot write its output" });
}

/// Ends the child. This is safe to call from a signal handler.
fn exit_with(stderr_text: &str) -> ! {
    // SAFETY: the pointer and the length are those of one string.
    unsafe { libc::write(libc::STDERR_FILENO, stderr_text.as_ptr().cast(), stderr_text.len()) };
    signal_hook::low_level::exit(0)
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<wasmtime::OutOfMemory>()
            || cause.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::OutOfMemory)
    })
}

impl Job {
    fn confine(&self) -> io::Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // If the system runs out of memory first, the kernel should pick this process and not the node.
        _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // The standard library aborts when an allocation fails. A panic must not look like that.
        std::panic::set_hook(Box::new(|panic| exit_with(&panic.to_string())));
        // SAFETY: the handlers only write to a descriptor and exit. The set is initialised before it is read.
        unsafe {
            signal_hook::low_level::register(libc::SIGXCPU, || exit_with(OUT_OF_TIME))?;
            signal_hook::low_level::register(libc::SIGABRT, || exit_with(OUT_OF_MEMORY))?;
            let mut none = std::mem::MaybeUninit::uninit();
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
        }
        for (resource, limit) in [(Resource::Data, self.max_bytes), (Resource::Cpu, self.max_seconds)] {
            let inherited = process::getrlimit(resource);
            let current = inherited.current.into_iter().chain(limit).min();
            process::setrlimit(resource, Rlimit { current, ..inherited })?;
        }
        Ok(())
    }

    /// Returns the bytes of an [`Artifact`].
    fn compile(&self, source: &[u8]) -> Result<Vec<u8>> {
        ensure!(!source.is_empty(), "the file is empty");
        let wasm = wat::Parser::new().parse_bytes(Some(Path::new(&self.file)), source);
        let wasm = wasm.map_err(|error| anyhow!("it is neither binary nor valid text: {error}"))?;
        ensure!(
            !wasmparser::Parser::is_component(&wasm),
            "it is a component, and waspnest runs core modules: build for wasm32-unknown-unknown"
        );
        let engine = Engine::new(&engine::config(self.stack, self.layout, Arena::default()))?;
        wasmtime::Module::validate(&engine, &wasm).map_err(anyhow::Error::from).context("it is not a valid module")?;
        let (wasm, facts) = prepare(&wasm)?;
        let code = engine.precompile_module(&wasm)?;
        Ok([postcard::to_allocvec(&facts).map_err(anyhow::Error::msg)?, code].concat())
    }
}
