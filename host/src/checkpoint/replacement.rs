//! Replaces a checkpoint only once the new one is whole and on the disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::MAGIC;

/// The kernel follows no more links than this either.
const MAX_LINKS: usize = 40;

/// A new file beside the checkpoint. It is removed if this is dropped before [`commit`](Self::commit).
pub struct Replacement {
    target: PathBuf,
    partial: PathBuf,
}

impl Replacement {
    pub fn begin(path: &Path) -> io::Result<(Self, File)> {
        let target = follow_links(path)?;
        if let Ok(found) = fs::metadata(&target)
            && !(found.is_file() && starts_like_a_checkpoint(&target)?)
        {
            return Err(io::Error::other("what is there is not a checkpoint"));
        }
        let partial = target.with_added_extension("partial");
        _ = fs::remove_file(&partial);
        // The file has all that the actors know, so only its owner may read it.
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial)?;
        Ok((Self { target, partial }, file))
    }

    pub fn commit(self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        fs::rename(&self.partial, &self.target)?;
        File::open(self.target.with_file_name("."))?.sync_all()
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.partial);
    }
}

/// Whether a node must go on from `path`. A link to a file that is yet to be written does not count. A link into a
/// folder that is missing does, since that may be a volume that is not mounted, and starting afresh would lose its state.
pub fn exists(path: &Path) -> bool {
    let is_absent = |target: PathBuf| {
        target.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) && target.with_file_name(".").is_dir()
    };
    !follow_links(path).is_ok_and(is_absent)
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn starts_like_a_checkpoint(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(MAGIC.starts_with(&start))
}
