//! Keeps compiled modules between runs. The cache only saves time: whatever is wrong with it, the
//! module is compiled again.
//!
//! An entry is native code, so it is read only from a folder that no other user can write to.

#![allow(unsafe_code)]

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use wasmtime::{Engine, Module};

/// The oldest entries go when all together pass this size.
const KEPT_BYTES: u64 = 256 << 20;

pub fn hex(hash: &[u8]) -> String {
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn compile(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Module> {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let key = Sha256::new().chain_update(settings.finish().to_le_bytes()).chain_update(wasm);
    let file = folder().map(|folder| folder.join(hex(&key.clone().finalize())));
    if let Some(module) = file.as_deref().and_then(|file| read(engine, file, key.clone())) {
        return Ok(module);
    }
    let module = Module::from_binary(engine, wasm)?;
    _ = file.map(|file| write(&module, &file, key));
    Ok(module)
}

fn folder() -> Option<PathBuf> {
    let folder = crate::cache::folder()?.join("modules");
    let found =
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| fs::metadata(&folder)).ok()?;
    (found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0).then_some(folder)
}

/// An entry is a hash of its key and its code, and then the code.
fn read(engine: &Engine, file: &Path, key: Sha256) -> Option<Module> {
    let entry = fs::read(file).ok()?;
    let (_, code) = entry.split_first_chunk::<32>().filter(|(sum, code)| key.chain_update(code).finalize() == **sum)?;
    // SAFETY: only this user can write the file, and the hash shows that it is what `write` made for
    // this module and these settings.
    unsafe { Module::deserialize(engine, code) }.ok()
}

/// An entry that is half written fails its hash, so this need not be atomic.
fn write(module: &Module, file: &Path, key: Sha256) -> Result<()> {
    let code = module.serialize()?;
    fs::write(file, [&key.chain_update(&code).finalize()[..], &code].concat())?;
    let entries = fs::read_dir(file.with_file_name(""))?.flatten();
    let mut entries: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    entries.sort_by_key(|(found, _)| std::cmp::Reverse(found.mtime()));
    let mut total = 0;
    for (found, path) in entries {
        total += found.len();
        if total > KEPT_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
