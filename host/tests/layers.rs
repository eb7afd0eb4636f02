//! Imports point one way. This reads the source, so it sees the paths that start with `crate::` or `super::`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// A module's own file, and the files in its folder.
fn files_of(module: &Path) -> Vec<PathBuf> {
    let inner = fs::read_dir(module).into_iter().flatten().map(|entry| entry.unwrap().path().with_extension(""));
    let mut files: Vec<_> = inner.flat_map(|inner| files_of(&inner)).collect();
    files.extend(Some(module.with_extension("rs")).filter(|file| file.exists()));
    files
}

/// The modules that a file names after `prefix`, outside its comments and its tests.
fn imports(file: &Path, prefix: &str) -> BTreeSet<String> {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
    let code = lines.collect::<String>();
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(|path| path.trim().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()).collect()
}

/// The modules that a file declares, in their order.
fn declared_in(file: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(SOURCE).join(file)).unwrap();
    let name = |line: &str| Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_string());
    text.lines().filter_map(name).collect()
}

#[test]
fn each_module_imports_only_those_that_follow_it_in_the_list() {
    let layers = declared_in("lib.rs");
    let (mut downward, mut upward) = (0, Vec::new());
    for (index, layer) in layers.iter().enumerate() {
        for file in files_of(&Path::new(SOURCE).join(layer)) {
            let imported = imports(&file, "crate::");
            downward += layers[index + 1..].iter().filter(|lower| imported.contains(*lower)).count();
            let higher = layers[..index].iter().filter(|higher| imported.contains(*higher));
            upward.extend(higher.map(|higher| format!("{} imports {higher}", file.display())));
        }
    }
    assert!(downward > 100 && upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_files_of_the_sandbox_form_no_cycle() {
    let imports_of = |name: String| {
        let imported = imports(&Path::new(SOURCE).join(format!("sandbox/{name}.rs")), "super::");
        (name, imported)
    };
    let mut left: BTreeMap<_, _> = declared_in("sandbox/mod.rs").into_iter().map(imports_of).collect();
    assert!(left["instance"].contains("module"));
    // A file that imports none of those that are left is in no cycle.
    while let Some((leaf, _)) = left.iter().find(|(_, imported)| !imported.iter().any(|name| left.contains_key(name))) {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "{left:#?}");
}
