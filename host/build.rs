//! Lists the SDK's source for `waspnest new`, which writes it into each project.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn list(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => list(&path, found)?,
            path if path.ends_with("tests.rs") => {}
            path if path.extension().is_some_and(|ending| ending == "rs" || ending == "toml") => found.push(path),
            _ => {}
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let (sdk, mut files) = (fs::canonicalize("../guest-sdk")?, Vec::new());
    println!("cargo::rerun-if-changed={}", sdk.display());
    list(&sdk, &mut files)?;
    files.sort();
    let row = |path: &PathBuf| format!("({:?}, include_str!({path:?})),", path.strip_prefix(&sdk).unwrap_or(path));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("sdk.rs"), format!("&[{}]", files.iter().map(row).collect::<String>()))
}
