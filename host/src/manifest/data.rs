//! A package's data: the folders that its `read` grants name.
//!
//! A bundle is a map in CBOR from each relative path to its file's bytes, or to null for a folder. A node unpacks it into the
//! cache, where the kernel confines reads as in any other folder.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_bytes::ByteBuf;
use sha2::{Digest, Sha256};

use super::package::check_size;
use crate::actor::grants::plain;

const MAX_FILES: usize = 100_000;
const MAX_PATH_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 4096;

/// In an unpacked folder: the bundle itself, and the files.
const BUNDLE: &str = "bundle";
const FILES: &str = "files";

type Files = BTreeMap<PathBuf, Option<ByteBuf>>;

fn is_below(path: &Path) -> bool {
    path.components().next().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Bundles the relative ones among `folders`, which start from `base`.
pub(super) fn bundle<'a>(base: &Path, folders: impl Iterator<Item = &'a PathBuf>) -> Result<Option<Arc<[u8]>>> {
    let mut walk = Walk { base, files: Files::new(), bytes: 0 };
    for folder in folders.filter(|folder| folder.is_relative()) {
        let pack = |walk: &mut Walk<'_>| {
            ensure!(
                is_below(plain(folder)),
                "data goes in a folder below the manifest's, or else needs an absolute path"
            );
            walk.add(plain(folder), &base.join(folder).canonicalize()?)
        };
        pack(&mut walk).with_context(|| format!("cannot pack the folder `{}`", folder.display()))?;
    }
    Ok((!walk.files.is_empty()).then(|| cbor4ii::serde::to_vec(Vec::new(), &walk.files)).transpose()?.map(Arc::from))
}

struct Walk<'a> {
    base: &'a Path,
    files: Files,
    bytes: u64,
}

impl Walk<'_> {
    /// Leaves out what no guest could read: links that lead out of `root`, and files that are not regular.
    fn add(&mut self, path: &Path, root: &Path) -> Result<()> {
        let Some(real) = self.base.join(path).canonicalize().ok().filter(|real| real.starts_with(root)) else {
            return Ok(());
        };
        if self.files.contains_key(path) {
            return Ok(());
        }
        ensure!(path.to_str().is_some(), "the name of {} is not UTF-8", path.display());
        ensure!(self.files.len() < MAX_FILES, "a package can have at most {MAX_FILES} files");
        if real.is_file() {
            self.bytes += real.metadata()?.len();
            check_size(self.bytes)?;
            let bytes = fs::read(real).with_context(|| format!("cannot read {}", path.display()))?;
            self.files.insert(path.into(), Some(bytes.into()));
        } else if real.is_dir() {
            let is_this_one = |outer: &Path| self.base.join(outer).canonicalize().is_ok_and(|outer| outer == real);
            ensure!(
                !path.ancestors().skip(1).any(is_this_one),
                "{} is a link to a folder that it is in",
                path.display()
            );
            self.files.insert(path.into(), None);
            fs::read_dir(real)?.try_for_each(|entry| self.add(&path.join(entry?.file_name()), root))?;
        }
        Ok(())
    }
}

/// An unpacked bundle. No node removes it while one of these lives.
pub struct DataFolder {
    pub path: PathBuf,
    /// The SHA-256 of the bundle.
    pub hash: String,
    /// The bundle's file, with a shared lock on it.
    _lock: File,
}

impl DataFolder {
    pub(super) fn unpack(bundle: Arc<[u8]>) -> Result<Self> {
        let all = crate::cache::folder().context("set XDG_CACHE_HOME to a folder for the package's data")?.join("data");
        let unpack = || {
            fs::create_dir_all(&all)?;
            // Nodes that share a cache take turns here.
            let turn = File::open(&all)?;
            turn.lock()?;
            let hash = hex::encode(Sha256::digest(&bundle));
            let folder = all.join(&hash);
            if !folder.join(BUNDLE).exists() {
                remove_unused(&all)?;
                write(&bundle, &folder)?;
            }
            let lock = File::open(folder.join(BUNDLE))?;
            lock.lock_shared()?;
            anyhow::Ok(Self { path: folder.join(FILES), hash, _lock: lock })
        };
        unpack().with_context(|| format!("cannot unpack the package's data into {}", all.display()))
    }

    /// The bundle with this SHA-256, if the cache has it.
    pub fn find_bundle(hash: &str) -> Option<Vec<u8>> {
        fs::read(crate::cache::folder()?.join("data").join(hash).join(BUNDLE)).ok()
    }

    pub fn bundle(&self) -> Result<Arc<[u8]>> {
        Ok(fs::read(self.path.with_file_name(BUNDLE)).context("the package's data is gone from the cache")?.into())
    }
}

fn remove_unused(all: &Path) -> Result<()> {
    for entry in fs::read_dir(all)? {
        let folder = entry?.path();
        if File::open(folder.join(BUNDLE)).ok().is_none_or(|bundle| bundle.try_lock().is_ok()) {
            fs::remove_dir_all(folder)?;
        }
    }
    Ok(())
}

/// Also returns how many files and folders it unpacks to. The folders on the way to a listed one need not be listed.
fn decode(bundle: &[u8]) -> Result<(Files, usize)> {
    let files: Files = cbor4ii::serde::from_slice(bundle).ok().context("it is malformed")?;
    let is_fit = |path: &PathBuf| path.as_os_str().len() <= MAX_PATH_BYTES && is_below(path);
    ensure!(files.len() <= MAX_FILES && files.keys().all(is_fit), "it is malformed");
    let mut made = HashSet::from([Path::new("")]);
    for path in files.keys() {
        _ = path.ancestors().all(|path| made.insert(path));
        ensure!(made.len() <= 2 * MAX_FILES, "it has too many folders");
    }
    let count = made.len() - 1;
    Ok((files, count))
}

/// About what a bundle takes on the disk once it is unpacked, beyond its own length.
pub fn unpacking_overhead(bundle: &[u8]) -> Result<usize> {
    decode(bundle).map(|(_, count)| count * BLOCK_BYTES).context("cannot read the package's data")
}

/// The bundle's own file comes last, and marks the folder as complete.
fn write(bundle: &[u8], folder: &Path) -> Result<()> {
    let (files, _) = decode(bundle)?;
    std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(folder)?;
    for (path, bytes) in files {
        let path = folder.join(FILES).join(path);
        match bytes {
            Some(bytes) => fs::write(path, bytes)?,
            None => fs::create_dir_all(path)?,
        }
    }
    fs::write(folder.join("new"), bundle)?;
    rustix::fs::syncfs(File::open(folder)?)?;
    Ok(fs::rename(folder.join("new"), folder.join(BUNDLE))?)
}

#[test]
fn no_bundle_writes_outside_its_folder() {
    let place = tempfile::tempdir().unwrap();
    for path in ["../../outside", place.path().join("outside").to_str().unwrap(), ""] {
        let bundle = cbor4ii::serde::to_vec(Vec::new(), &Files::from([(path.into(), Some(vec![1].into()))])).unwrap();
        assert!(write(&bundle, &place.path().join("folder")).is_err(), "{path}");
    }
    assert_eq!(fs::read_dir(place.path()).unwrap().count(), 0);
}

#[test]
fn the_folders_on_the_way_to_a_listed_one_count_too() {
    let overhead = |count| {
        let files = Files::from_iter((0..count).map(|top| (format!("{top}{}", "/a".repeat(99)).into(), None)));
        unpacking_overhead(&cbor4ii::serde::to_vec(Vec::new(), &files).unwrap()).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(overhead(3), Ok(300 * BLOCK_BYTES));
    assert!(overhead(2001).unwrap_err().contains("too many folders"));
}
