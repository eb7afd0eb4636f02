//! Builds the modules that a manifest names as crates. Cargo shows its progress on standard error.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Manifest;

const TARGET: &str = "wasm32-unknown-unknown";

/// Guests have their own cargo profile, so that a workspace's release profile need not suit them.
const PROFILE: [&str; 4] = [
    "profile.actor.inherits='release'",
    "profile.actor.lto=true",
    "profile.actor.codegen-units=1",
    // serde_json prints floats with this crate, whose tables for speed would cost each actor 15 KiB.
    "profile.actor.package.zmij.opt-level='s'",
];

/// Makes `getrandom` use the SDK. Cargo adds the variable to `build.rustflags`, whether that is a string or a list.
const RANDOMNESS: &str = "--cfg=getrandom_backend=\"custom\"";

/// With this much more stack, the part that a small handler uses shares a page with the module's data.
const SHARED_STACK: usize = 2 << 10;

impl Manifest {
    /// Builds each module that is a crate, and sets its `file`.
    pub fn build_crates(&mut self) -> Result<()> {
        for (name, entry) in &mut self.module {
            if let Some(folder) = &entry.source {
                entry.file =
                    Some(build(folder, entry.stack().0).with_context(|| format!("cannot build the module {name}"))?);
            }
        }
        Ok(())
    }
}

fn build(folder: &Path, stack: usize) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    ensure!(folder.join("Cargo.toml").is_file(), "{} has no Cargo.toml", folder.display());
    let output = Command::new("cargo")
        .env("PATH", toolchain(folder)?)
        .current_dir(folder)
        .args(["rustc", "--lib", "--crate-type=cdylib", "--profile=actor", "--target", TARGET])
        .args(PROFILE.iter().flat_map(|setting| ["--config", setting]))
        .env("CARGO_BUILD_RUSTFLAGS", format!("{} {RANDOMNESS}", env::var("CARGO_BUILD_RUSTFLAGS").unwrap_or_default()))
        .envs(env::var("RUSTFLAGS").map(|flags| ("RUSTFLAGS", format!("{flags} {RANDOMNESS}"))))
        .args(["--message-format=json-render-diagnostics", "--"])
        .arg(format!("-Clink-arg=-zstack-size={}", stack.next_multiple_of(16) + SHARED_STACK))
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo failed, and says why above");
    let artifacts =
        output.stdout.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    files.rfind(|file| file.extension().is_some_and(|ending| ending == "wasm")).context("cargo made no .wasm")
}

/// A PATH whose Rust has the target: the user's, or one that `scripts/toolchain` has cached.
fn toolchain(folder: &Path) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();

    let cached = crate::cache::folder().and_then(|cache| cache.read_dir().ok()).into_iter().flatten().flatten();
    let cached = cached.filter(|entry| entry.file_name().to_string_lossy().starts_with("rust-"));
    let with_cached = |entry: std::fs::DirEntry| {
        env::join_paths([entry.path().join("bin")].into_iter().chain(env::split_paths(&path))).ok()
    };
    let has_target = |path: &OsString| {
        let mut rustc = Command::new("rustc");
        rustc.env("PATH", path).current_dir(folder).args(["--print=target-libdir", "--target", TARGET]);
        rustc.output().is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim_end()).is_dir())
    };
    let found = [path.clone()].into_iter().chain(cached.filter_map(with_cached)).find(has_target);
    found.with_context(|| format!("no Rust on PATH has the target {TARGET}: run `rustup target add {TARGET}`"))
}
