//! Finds, reads and checks a manifest. Every fault comes with its file and line.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{ActorEntry, Durability, MAX_WORKERS, Manifest, ModuleEntry, variables};
use crate::actor::grants::Granted;
use crate::actor::limits::{MAX_STACK, Size};
use crate::actor::name;
use crate::store;

const MIN_STACK: usize = 16 << 10;

/// The store of a manifest that names none, in the manifest's folder.
const DEFAULT_STORE: &str = "waspnest.db";

/// Stands for the store's URL in a checkpoint.
const OMITTED_URL: &str = "omitted://";

/// What is wrong, and at which byte of the file.
struct Fault(usize, String);

/// A value in the manifest with its span, which gives a fault its line.
#[derive(Clone, Copy)]
struct Location<'a>(&'a Spanned<DeValue<'a>>);

impl Location<'_> {
    /// The location of `key`, or of this table if the key is missing.
    fn at(self, key: &str) -> Self {
        self.0.get_ref().get(key).map_or(self, Self)
    }

    fn item(self, index: usize) -> Self {
        self.0.get_ref().get(index).map_or(self, Self)
    }

    fn ensure(self, holds: bool, fault: impl ToString) -> Result<(), Fault> {
        if holds { Ok(()) } else { Err(Fault(self.0.span().start, fault.to_string())) }
    }
}

pub fn is_module_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("wasm") || ending.eq_ignore_ascii_case("wat"))
}

pub fn module_name(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Manifest {
    /// `path` is a folder with a `waspnest.toml`, a manifest, or one module.
    pub fn open(path: &Path) -> Result<Self> {
        if is_module_file(path) && !path.is_dir() {
            let name = module_name(path);
            let module = [(name.clone(), ModuleEntry { file: Some(path.into()), ..ModuleEntry::default() })].into();
            let actor = vec![ActorEntry { name: Some(name.clone()), module: name, ..ActorEntry::default() }];
            return Ok(Self { module, actor, ..Self::default() });
        }
        let file = if path.is_dir() { path.join("waspnest.toml") } else { path.into() };
        let text =
            std::fs::read_to_string(&file).with_context(|| format!("cannot read the manifest {}", file.display()))?;
        Self::parse(&text, file.parent().unwrap_or(path)).map_err(|Fault(at, fault)| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            anyhow!("{}:{line}: {fault}", file.display())
        })
    }

    /// Makes a manifest from the settings in a checkpoint. That checkpoint may be an old one, so the settings for
    /// writing checkpoints are cleared, and the node does not overwrite the latest.
    pub fn of_checkpoint(settings: &str, folder: &Path, lists_singletons: bool) -> Result<Self> {
        let mut manifest = Self {
            folder: folder.into(),
            settings_text: settings.into(),
            may_lack_singletons: !lists_singletons,
            ..toml::from_str(settings)?
        };
        manifest.name_actors_modules();
        (manifest.node.checkpoint, manifest.node.checkpoint_every) = (None, None);
        Ok(manifest)
    }

    pub fn checkpoint(&self) -> Option<PathBuf> {
        self.node.checkpoint.as_ref().map(|file| self.folder.join(file))
    }

    /// Where durable actors are kept. A path in the environment starts from the current folder.
    pub fn store(&self) -> Result<store::Location> {
        match std::env::var_os("WASPNEST_STORE").filter(|value| !value.is_empty()) {
            Some(value) => {
                let text = value.to_str().context("WASPNEST_STORE is not UTF-8")?;
                store::Location::parse(text, Path::new("")).context("WASPNEST_STORE")
            }
            None if self.node.store == OMITTED_URL => Err(anyhow!(
                "a checkpoint does not keep the store's URL: set WASPNEST_STORE, or restore it with a PATH"
            )),
            None if self.node.store.is_empty() => store::Location::parse(DEFAULT_STORE, &self.folder),
            None => store::Location::parse(&self.node.store, &self.folder),
        }
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, Fault> {
        let table = DeTable::parse(text).map_err(|error| explain(&error))?;
        let mut root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        expand(&mut root)?;
        let mut manifest =
            Self::deserialize(toml::de::ValueDeserializer::from(root.clone())).map_err(|error| explain(&error))?;
        for entry in manifest.module.values_mut() {
            for path in [&mut entry.source, &mut entry.file].into_iter().flatten() {
                *path = folder.join(&path).components().collect();
            }
        }
        manifest.name_actors_modules();
        let mut settings = toml::Table::deserialize(toml::de::ValueDeserializer::from(root.clone()))
            .map_err(|error| explain(&error))?;
        settings.remove("module");
        if let Some(actors) = settings.get_mut("actor").and_then(toml::Value::as_array_mut) {
            actors.retain(|actor| actor.get("name").and_then(toml::Value::as_str).is_some_and(name::is_global));
        }
        settings.get_mut("cluster").and_then(toml::Value::as_table_mut).map(|cluster| cluster.remove("nats"));
        if let Some(url) = settings
            .get_mut("node")
            .and_then(|node| node.get_mut("store"))
            .filter(|_| manifest.node.store.contains("://"))
        {
            *url = OMITTED_URL.into();
        }
        (manifest.folder, manifest.settings_text) = (folder.into(), settings.to_string());
        manifest.check(Location(&root))?;
        Ok(manifest)
    }

    /// Gives each actor without a `module` the module that has the actor's name.
    fn name_actors_modules(&mut self) {
        for entry in self.actor.iter_mut().filter(|entry| entry.module.is_empty()) {
            entry.module = entry.name.as_deref().unwrap_or_default().trim_start_matches('@').into();
        }
    }

    fn check(&self, root: Location<'_>) -> Result<(), Fault> {
        let workers = self.node.workers.is_none_or(|workers| (1..=MAX_WORKERS).contains(&workers.0));
        root.at("node").at("workers").ensure(workers, format_args!("`workers` must be from 1 to {MAX_WORKERS}"))?;
        root.at("node").at("throughput").ensure(self.node.throughput.0 > 0, "`throughput` must be at least 1")?;
        let has_file = self.node.checkpoint.is_some() || self.node.checkpoint_every.is_none();
        root.at("node").at("checkpoint_every").ensure(has_file, "`checkpoint_every` needs a `checkpoint` file")?;
        let has_folder = self.checkpoint().is_none_or(|file| !file.is_dir() && file.with_file_name(".").is_dir());
        root.at("node").at("checkpoint").ensure(has_folder, "`checkpoint` must be a file in a folder that exists")?;
        if !self.node.store.is_empty() {
            store::Location::parse(&self.node.store, &self.folder)
                .map(drop)
                .or_else(|fault| root.at("node").at("store").ensure(false, fault))?;
        }
        root.at("node").at("active").ensure(self.node.active.0 > 0, "`active` must be at least 1")?;
        self.cluster.fault().map_or(Ok(()), |(key, fault)| root.at("cluster").at(key).ensure(false, fault))?;
        root.ensure(!self.module.is_empty(), "the manifest names no module: add a [module.NAME] table")?;
        for (name, entry) in &self.module {
            let location = root.at("module").at(name);
            location
                .ensure(entry.source.is_some() != entry.file.is_some(), "a module needs one of `crate` and `file`")?;
            let range = format_args!("`stack` must be from {} to {}", Size(MIN_STACK), Size(MAX_STACK));
            location.at("stack").ensure((MIN_STACK..=MAX_STACK).contains(&entry.stack().0), range)?;
            self.check_grants(&entry.grants, location.at("grants"))?;
            if entry.durable != Durability::No {
                let is_fit = name::check(name).is_ok() && !name::is_global(name) && !name.contains('/');
                location
                    .ensure(is_fit, "the name of a durable module has no `/`, and does not start with `@` or `:`")?;
                location
                    .at("grants")
                    .at("spawn")
                    .ensure(entry.grants.spawn.is_empty(), "a durable actor cannot spawn")?;
            }
        }
        let is_durable = |module: &str| self.module.get(module).is_some_and(|entry| entry.durable != Durability::No);
        let mut taken = HashSet::new();
        for (index, entry) in self.actor.iter().enumerate() {
            let location = root.at("actor").item(index);
            let known = self.module.keys().map(String::as_str);
            location.ensure(!entry.module.is_empty(), "an actor needs a `module`")?;
            location
                .at("module")
                .ensure(self.module.contains_key(&entry.module), unknown("module", &entry.module, known))?;
            let needless = format_args!(
                "`{0}` is durable, so it needs no [[actor]]: each {0}/KEY starts when it is used",
                entry.module
            );
            location.ensure(!is_durable(&entry.module), needless)?;
            location
                .at("expose")
                .ensure(entry.expose.is_none() || entry.name.is_some(), "an exposed actor needs a `name`")?;
            self.check_grants(&entry.grants, location.at("grants"))?;
            if let Some(name) = &entry.supervisor {
                let known = self.supervisor.keys().map(String::as_str);
                location
                    .at("supervisor")
                    .ensure(self.supervisor.contains_key(name), unknown("supervisor", name, known))?;
            }
            let Some(name) = &entry.name else { continue };
            name::check(name).or_else(|fault| location.at("name").ensure(false, fault))?;
            let is_key = name.split_once('/').is_some_and(|(module, _)| is_durable(module));
            location.at("name").ensure(!is_key, format_args!("the name `{name}` belongs to a durable module"))?;
            location.at("name").ensure(taken.insert(name), format_args!("two actors have the name `{name}`"))?;
        }
        for name in self.supervisor.keys() {
            let is_used = self.actor.iter().any(|entry| entry.supervisor.as_ref() == Some(name));
            root.at("supervisor").at(name).ensure(is_used, format_args!("no actor has `supervisor = \"{name}\"`"))?;
        }
        Ok(())
    }

    fn check_grants(&self, granted: &Granted, location: Location<'_>) -> Result<(), Fault> {
        for folder in &granted.read {
            let is_there = !folder.as_os_str().is_empty() && self.folder.join(folder).is_dir();
            location.at("read").ensure(is_there, format_args!("`{}` is not a folder", folder.display()))?;
        }
        granted.spawn.iter().filter(|pattern| !pattern.ends_with('*')).try_for_each(|module| {
            let known = self.module.keys().map(String::as_str);
            location.at("spawn").ensure(self.module.contains_key(module), unknown("module", module, known))
        })
    }
}

fn expand(value: &mut Spanned<DeValue<'_>>) -> Result<(), Fault> {
    let at = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => {
            *text = variables::expand(text, |name| std::env::var(name)).map_err(|fault| Fault(at, fault))?.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(expand),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand(value)),
        _ => Ok(()),
    }
}

/// Serde words an unknown key as "unknown field `a`, expected one of `b`, `c`".
fn explain(error: &toml::de::Error) -> Fault {
    let unknown_key = error.message().strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"));
    let text = match unknown_key {
        Some(("stack", known)) if known.contains("`table_elements`") => "`stack` goes right under [module.NAME]".into(),
        Some((key, known)) => unknown("key", key, known.split('`').skip(1).step_by(2)),
        // A URL can have a password in it.
        None => match error.message().rsplit_once(", expected") {
            Some((found, wanted)) if found.contains("://") => format!("found a URL, expected{wanted}"),
            _ => error.message().trim().into(),
        },
    };
    Fault(error.span().map_or(0, |span| span.start), text)
}

fn unknown<'a>(what: &str, found: &str, known: impl Iterator<Item = &'a str>) -> String {
    let likeness = |known: &str| strsim::jaro_winkler(&found.to_lowercase(), known);
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = nearest.map(|nearest| format!("; the nearest known {what} is `{nearest}`"));
    format!("unknown {what} `{found}`{}", hint.unwrap_or_default())
}
