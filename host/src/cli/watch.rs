//! `run --watch`: builds and upgrades when a source changes. It polls modification times, which also works on shared
//! folders, where the kernel reports no changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::admin;
use crate::log::Level;
use crate::manifest::Manifest;
use crate::node::{Node, thread};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(5);

type Times = BTreeMap<PathBuf, SystemTime>;

pub struct Watch {
    /// Module files, and folders of Rust source.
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

impl Watch {
    /// Call this before the first build, so that no change is missed.
    pub fn new(application: &Path, manifest: &Manifest) -> Self {
        let modules = manifest.module.values().filter_map(|entry| entry.source.clone().or_else(|| entry.file.clone()));
        let mut watch = Self { roots: modules.chain([application.into()]).collect(), times: Times::new() };
        watch.has_changed();
        watch
    }

    fn has_changed(&mut self) -> bool {
        let mut times = Times::new();
        self.roots.iter().for_each(|root| add_times(root, &mut times));
        std::mem::replace(&mut self.times, times) != self.times
    }

    pub fn start(mut self, mut manifest: Manifest, node: &'static Node) -> std::io::Result<()> {
        let watch = move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                if self.has_changed() {
                    rebuild_and_upgrade(&mut manifest, node);
                }
            }
        };
        thread("watch", watch)
    }
}

fn rebuild_and_upgrade(manifest: &mut Manifest, node: &Node) {
    if let Err(error) = manifest.build_crates() {
        return node.log(Level::Error, format_args!("the old code goes on: {error:#}"));
    }
    for module in manifest.module.keys() {
        match admin::reload(node.runtime, module, UPGRADE_TIMEOUT) {
            Ok(admin::Upgraded::Actors(0)) => {}
            Ok(count) => node.log(Level::Info, format_args!("module {module}: {count} upgraded")),
            Err(error) => node.log(Level::Error, format_args!("module {module}: {error:#}")),
        }
    }
}
