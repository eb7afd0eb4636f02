//! The checkpoint file: a magic line, the version as a little-endian `u32`, a [`Cut`] in postcard, and the
//! SHA-256 of all that. It knows nothing of a running node.

pub mod records;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use self::records::Cut;

const MAGIC: &[u8] = b"waspnest checkpoint\n";
const VERSION: u32 = 2;

/// Replaces the file only once the new one is whole and on the disk. Returns its size.
pub fn write(cut: &Cut, path: &Path) -> Result<usize> {
    let mut bytes =
        postcard::to_extend(&(cut, &cut.more), [MAGIC, &VERSION.to_le_bytes()].concat()).map_err(anyhow::Error::msg)?;
    bytes.extend(Sha256::digest(&bytes));
    let path = &fs::canonicalize(path).unwrap_or(path.into());
    let partial = path.with_added_extension("partial");
    let replace = || {
        if let Ok(found) = fs::metadata(path) {
            let mut start = Vec::new();
            let is_ours = found.is_file()
                && File::open(path)?
                    .take(MAGIC.len() as u64)
                    .read_to_end(&mut start)
                    .map(|_| MAGIC.starts_with(&start))?;
            if !is_ours {
                return Err(io::Error::other("what is there is not a checkpoint"));
            }
        }
        _ = fs::remove_file(&partial);
        // It has all that the actors know.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial)?;
        file.write_all(&bytes).and_then(|()| file.sync_all())?;
        fs::rename(&partial, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    let replaced = replace().inspect_err(|_| _ = fs::remove_file(&partial));
    replaced.map(|()| bytes.len()).with_context(|| format!("cannot write {}", path.display()))
}

pub fn read(path: &Path) -> Result<Cut> {
    let bytes = fs::read(path)?;
    let rest = bytes.strip_prefix(MAGIC).context("it is not a checkpoint")?;
    let (version, rest) = rest.split_first_chunk().context("it is cut short")?;
    let version = u32::from_le_bytes(*version);
    ensure!(version <= VERSION, "it has version {version}, and this waspnest reads up to {VERSION}: use a newer one");
    let (body, sum) = rest.split_last_chunk::<32>().context("it is cut short")?;
    ensure!(
        Sha256::digest(&bytes[..bytes.len() - sum.len()]) == *sum,
        "it is damaged or cut short: its checksum is wrong"
    );
    let cut = match version {
        ..=1 => postcard::from_bytes(body),
        _ => postcard::from_bytes(body).map(|(cut, more)| Cut { more, ..cut }),
    };
    cut.map_err(anyhow::Error::msg).context("it is malformed")
}
