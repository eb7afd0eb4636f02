//! `run --watch`: builds and deploys when a source or the manifest changes. It polls modification times, which also works on shared
//! folders, where the kernel reports no changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::log::Level;
use crate::manifest::Manifest;
use crate::node::{Node, thread};
use crate::release;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

type Times = BTreeMap<PathBuf, SystemTime>;

pub struct Watch {
    /// The manifest, module files, and folders of Rust source.
    roots: Vec<PathBuf>,
    times: Times,
}

fn add_times(path: &Path, times: &mut Times) {
    let Ok(entries) = fs::read_dir(path) else {
        return times.extend(fs::metadata(path).and_then(|found| found.modified()).map(|time| (path.into(), time)));
    };
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if !name.starts_with('.')
            && if is_folder { name != "target" } else { name.ends_with(".rs") || name == "Cargo.toml" }
        {
            add_times(&entry.path(), times);
        }
    }
}

fn roots(application: &Path, manifest: &Manifest) -> Vec<PathBuf> {
    let modules = manifest.module.values().filter_map(|entry| entry.source.clone().or_else(|| entry.file.clone()));
    modules.chain([application.into(), application.join("waspnest.toml")]).collect()
}

impl Watch {
    /// Call this before the first build, so that no change is missed.
    pub fn new(application: &Path, manifest: &Manifest) -> Self {
        let mut watch = Self { roots: roots(application, manifest), times: Times::new() };
        watch.has_changed();
        watch
    }

    fn has_changed(&mut self) -> bool {
        let mut times = Times::new();
        self.roots.iter().for_each(|root| add_times(root, &mut times));
        std::mem::replace(&mut self.times, times) != self.times
    }

    pub fn start(mut self, application: PathBuf, node: &'static Node) -> std::io::Result<()> {
        let watch = move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                if self.has_changed() {
                    // An editor may be in the middle of a save.
                    std::thread::sleep(POLL_INTERVAL);
                    while self.has_changed() {
                        std::thread::sleep(POLL_INTERVAL);
                    }
                    if let Ok(manifest) = Manifest::open(&application) {
                        self = Self::new(&application, &manifest);
                    }
                    reload(node, &application);
                }
            }
        };
        thread("watch", watch)
    }
}

pub fn reload(node: &Node, application: &Path) {
    if let Err(error) = release::reload(&node.releases, application) {
        node.log(Level::Error, format_args!("the old code goes on: {error:#}"));
    }
}
