//! The blobs of recent releases, by their hashes. The process has its own copy of each that it has seen, so it can go back
//! to a release whose files have changed, and can fill an archive that has lost them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::archive::{Archive, is_hash};
use super::history::{Hash, History, Index, Origin, Release};
use crate::manifest::{DataFolder, Manifest, Package};

/// A larger blob goes to a temporary file, if there is a place for one.
const MAX_BYTES_IN_MEMORY: usize = 256 << 10;

enum Blob {
    Memory(Arc<[u8]>),
    File(File, usize),
}

pub struct Shelf {
    blobs: Mutex<BTreeMap<Hash, Blob>>,
    pub archive: Option<Archive>,
}

impl Shelf {
    pub fn new(archive: Option<Archive>) -> Self {
        Self { blobs: Mutex::default(), archive }
    }

    pub fn put(&self, bytes: Arc<[u8]>) -> Hash {
        let hash = hex::encode(Sha256::digest(&bytes));
        self.blobs.lock().entry(hash.clone()).or_insert_with(|| {
            let spill = || tempfile::tempfile().and_then(|mut file| file.write_all(&bytes).map(|()| file)).ok();
            let file = (bytes.len() > MAX_BYTES_IN_MEMORY).then(spill).flatten();
            file.map_or(Blob::Memory(bytes.clone()), |file| Blob::File(file, bytes.len()))
        });
        hash
    }

    pub fn get(&self, hash: &str) -> Result<Arc<[u8]>> {
        match self.blobs.lock().get(hash) {
            Some(Blob::Memory(bytes)) => return Ok(bytes.clone()),
            Some(Blob::File(file, len)) => {
                let mut bytes = vec![0; *len];
                return Ok(file.read_exact_at(&mut bytes, 0).map(|()| bytes.into())?);
            }
            None => ensure!(is_hash(hash), "the release is malformed"),
        }
        let archived = self.archive.as_ref().map(|archive| archive.get(hash)).transpose()?.flatten();
        let found = archived.or_else(|| DataFolder::find_bundle(hash));
        let bytes = Arc::<[u8]>::from(
            found.with_context(|| format!("the part {hash:.12} of the release is not kept any more"))?,
        );
        ensure!(self.put(bytes.clone()) == hash, "the part {hash:.12} of the release is damaged");
        Ok(bytes)
    }

    /// Takes the parts of a package. `manifest` has its text.
    pub fn put_package(&self, manifest: &Manifest, package: Package, origin: Option<Origin>) -> Index {
        let modules = package.modules.into_iter().map(|(name, code)| (name, self.put(code))).collect();
        Index { manifest: manifest.split_text().1, modules, data: package.data.map(|data| self.put(data)), origin }
    }

    pub fn put_index(&self, index: &Index) -> Hash {
        self.put(serde_json::to_vec(index).expect("it is text and bytes").into())
    }

    pub fn index(&self, hash: &str) -> Result<Index> {
        let index: Index = serde_json::from_slice(&self.get(hash)?).context("the release is malformed")?;
        Ok(Index { origin: index.origin.filter(|_| !matches!(self.archive, Some(Archive::Cluster(..)))), ..index })
    }

    fn parts_of(&self, release: &Release) -> Result<Vec<Hash>> {
        let index = release.package.as_ref().map(|hash| self.index(hash)).transpose()?.unwrap_or_default();
        let patches = release.patches.iter().map(|patch| patch.code.clone());
        Ok(parts_of_index(&index).chain(patches).chain(release.package.clone()).collect())
    }

    /// Gives the archive all that it lacks of a release.
    pub fn upload(&self, release: &Release) -> Result<()> {
        let Some(archive) = &self.archive else { return Ok(()) };
        self.parts_of(release)?
            .iter()
            .try_for_each(|hash| if archive.has(hash)? { Ok(()) } else { archive.put(hash, self.get(hash)?) })
    }

    /// Drops the blobs that are neither in `history` nor in `path`. Returns the hashes of the others.
    pub fn tidy(&self, history: &History, path: Option<&Index>) -> Result<BTreeSet<Hash>> {
        let mut kept: BTreeSet<_> = path.into_iter().flat_map(parts_of_index).collect();
        kept.extend(self.parts_of(&history.current)?);
        // An earlier release may have been lost with its archive.
        kept.extend(history.earlier.iter().flat_map(|release| self.parts_of(release).unwrap_or_default()));
        self.blobs.lock().retain(|hash, _| kept.contains(hash));
        Ok(kept)
    }
}

fn parts_of_index(index: &Index) -> impl Iterator<Item = Hash> {
    index.modules.values().chain(&index.data).cloned()
}
